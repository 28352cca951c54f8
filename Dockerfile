FROM python:3.11-slim AS build
# On Linux, the PyTorch that pip finds brings gigabytes of CUDA, so conda-forge's CPU build goes in
# first. For workers with a GPU, leave that out: --build-arg CPU_TORCH=
ARG CPU_TORCH=pytorch==2.13.0[build=cpu_generic*]
COPY constraints.txt scripts/installer.py /source/
RUN pip install --no-cache-dir --constraint /source/constraints.txt py-rattler \
    && python /source/installer.py /opt/tidemem python=3.11 pip $CPU_TORCH
COPY . /source
RUN /opt/tidemem/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim
COPY --from=build /opt/tidemem /opt/tidemem
RUN useradd --create-home tidemem && install -d -o tidemem /data
USER tidemem
# /data holds caches only: the encoder, its embeddings and the compiled kernels.
ENV PATH=/opt/tidemem/bin:$PATH HF_HOME=/data/models NUMBA_CACHE_DIR=/data/kernels
EXPOSE 6066
ENTRYPOINT ["tidemem"]
CMD ["--help"]

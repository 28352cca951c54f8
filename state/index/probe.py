"""Which vector index this installation would use, and whether it works."""

from importlib import metadata

from tidemem.schemas.findings import Finding

_FAISS_PACKAGES = ("faiss-cpu", "faiss-gpu")
_DIMENSION = 32
_TORCH_CURE = "Reinstall torch, or set CUDA_VISIBLE_DEVICES to nothing, to search on the CPU."


def probe_index(*, has_cuda: bool) -> Finding:
    installed = {name: found for name in _FAISS_PACKAGES if (found := _version(name))}
    wanted = "faiss-gpu" if has_cuda else "faiss-cpu"
    cure = f"Run `pip uninstall faiss-cpu faiss-gpu`, then `pip install {wanted}`."
    if len(installed) > 1:
        return Finding("problem", f"faiss-cpu and faiss-gpu overwrite each other's files. {cure}")
    library, cures = "FAISS", {"FAISS": cure, "torch": _TORCH_CURE}
    try:
        # Imported here and in turn, so that a broken one is a finding under its own name.
        import faiss

        from tidemem.state.index.vector_index import VectorIndex, best_device
        from tidemem.state.vectors import id_vector, pack

        library = "torch"  # choosing a device may load it
        index = VectorIndex(_DIMENSION, device := best_device())
        library = "torch" if device.startswith("torch") else "FAISS"
        for key in "abc":
            index.put(key, pack(id_vector(key, _DIMENSION)))
        (hits,) = index.search(id_vector("b", _DIMENSION)[None], 1)
    except (ImportError, OSError, RuntimeError) as error:
        return Finding("problem", f"{library} does not run: {error}. {cures[library]}")
    if [hit.key for hit in hits] != ["b"]:
        return Finding("problem", f"{library} answered a test search wrongly. {cures[library]}")
    if device.startswith("torch"):
        return Finding("ok", f"{index.name}, as FAISS is built for CPUs; a test search passed.")
    return Finding("ok", f"{index.name} (FAISS {faiss.__version__}); a test search passed.")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None

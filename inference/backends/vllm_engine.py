"""A model run in this process by vLLM, on a GPU."""

import os
from collections.abc import Sequence
from typing import Any

from tidemem.inference.backends.in_process import InProcess, Tokenized, cannot_load
from tidemem.inference.lm import Prompt, Reply, logprobs_reply
from tidemem.schemas.errors import InputError

# vLLM reads these when it is imported. A value that the user has set stands.
_ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # an engine in a child process can outlive this one
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # standard output is for results
    "VLLM_NO_USAGE_STATS": "1",
}
# The default backend, `auto`, cannot forbid whitespace, which a model may pad with up to its cap.
_COMPACT_JSON = {"backend": "xgrammar", "disable_any_whitespace": True}


class Vllm(InProcess):
    """A model that vLLM runs in this process."""

    source, batch_size = "vllm", 256

    def __init__(self, model: str, gpu_share: float | None, context: int | None) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        try:
            from vllm import LLM
        except ImportError:
            raise InputError(
                "vLLM is not installed; install tidemem's `vllm` extra, or run `vllm serve` "
                "and give --lm its URL"
            ) from None
        sizes = {"gpu_memory_utilization": gpu_share, "max_model_len": context}
        try:
            self._engine = LLM(
                model=model,
                enable_prefix_caching=True,
                structured_outputs_config=_COMPACT_JSON,
                **{name: size for name, size in sizes.items() if size},
            )
            window = self._engine.model_config.max_model_len
            super().__init__(model, self._engine.get_tokenizer(), window)
        except Exception as error:  # vLLM, torch and the hub share no base class
            cure = "If it does not fit, set --lm-gpu-share or --lm-context."
            raise cannot_load(model, error, cure) from error

    def run(self, batch: Sequence[Tokenized]) -> list[Reply]:
        inputs, sampling, replies = [], [], []
        for prompt, context, endings in batch:
            for ending in endings or [[]]:
                inputs.append({"prompt_token_ids": context + ending})
                sampling.append(_sampling(prompt))
        done = iter(self._engine.generate(inputs, sampling, use_tqdm=False))
        for _, context, endings in batch:
            if endings:
                logprobs = [_logprobs(next(done), len(context)) for _ in endings]
                read = sum(len(context) + len(ending) for ending in endings)
                replies.append(logprobs_reply(logprobs, read, len(endings)))
            else:
                output = next(done).outputs[0]
                cut_off = output.finish_reason == "length"
                replies.append(Reply(output.text, cut_off, len(context), len(output.token_ids)))
        return replies


def _sampling(prompt: Prompt) -> Any:
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    if prompt.continuations:
        return SamplingParams(max_tokens=1, prompt_logprobs=0)
    return SamplingParams(
        temperature=prompt.temperature,
        seed=prompt.seed,
        max_tokens=prompt.max_tokens,
        structured_outputs=StructuredOutputsParams(json=prompt.schema),
    )


def _logprobs(request: Any, start: int) -> list[float]:
    """Return the log-probabilities of the prompt's tokens from `start` on."""
    tokens, entries = request.prompt_token_ids, request.prompt_logprobs
    return [float(entries[at][tokens[at]].logprob) for at in range(start, len(tokens))]

"""A model run in this process by vLLM, on a GPU."""

import os
import threading
from collections.abc import Generator, Sequence
from typing import Any

from tidemem.inference.backends.in_process import Tokenizer, cannot_load, name_of
from tidemem.inference.lm import Meter, Prompt, Reply, logprobs_reply
from tidemem.schemas.errors import InputError

_BATCH = 256
# vLLM reads these when it is imported. A value that the user has set stands.
_ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # an engine in a child process can outlive this one
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # standard output is for results
    "VLLM_NO_USAGE_STATS": "1",
}
# The default backend, `auto`, cannot forbid whitespace, which a model may pad with up to its cap.
_COMPACT_JSON = {"backend": "xgrammar", "disable_any_whitespace": True}


class Vllm:
    source = "vllm"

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
        self.name = name_of(model)
        self._busy = threading.Lock()
        sizes = {"gpu_memory_utilization": gpu_share, "max_model_len": context}
        try:
            self._engine = LLM(
                model=model,
                enable_prefix_caching=True,
                structured_outputs_config=_COMPACT_JSON,
                **{name: size for name, size in sizes.items() if size},
            )
            window = self._engine.model_config.max_model_len
            self._prompts = Tokenizer(self._engine.get_tokenizer(), window)
        except Exception as error:  # vLLM, torch and the hub share no base class
            cure = "If it does not fit, set --lm-gpu-share or --lm-context."
            raise cannot_load(model, error, cure) from error
        self.adjustments = self._prompts.adjustments

    def connect(self) -> None:
        """It was loaded when it was opened."""

    def complete(
        self, prompts: Sequence[Prompt], meters: Sequence[Meter]
    ) -> Generator[dict[int, Reply], None, None]:
        for first in range(0, len(prompts), _BATCH):
            batch = range(first, min(first + _BATCH, len(prompts)))
            with self._busy:
                found = {at: self._prompts.tokens_of(prompts[at]) for at in batch}
                replies = {at: entry for at, entry in found.items() if isinstance(entry, Reply)}
                runnable = {
                    at: entry
                    for at, entry in found.items()
                    if not isinstance(entry, Reply) and meters[at].charge()
                }
                replies |= self._run(prompts, runnable) if runnable else {}
            yield replies

    def _run(
        self, prompts: Sequence[Prompt], tokens: dict[int, tuple[list[int], list[list[int]]]]
    ) -> dict[int, Reply]:
        inputs, sampling = [], []
        for at, (context, endings) in tokens.items():
            for ending in endings or [[]]:
                inputs.append({"prompt_token_ids": context + ending})
                sampling.append(_sampling(prompts[at]))
        done = iter(self._engine.generate(inputs, sampling, use_tqdm=False))
        replies = {}
        for at, (context, endings) in tokens.items():
            if endings:
                logprobs = [_logprobs(next(done), len(context)) for _ in endings]
                read = sum(len(context) + len(ending) for ending in endings)
                replies[at] = logprobs_reply(logprobs, read, len(endings))
            else:
                output = next(done).outputs[0]
                cut_off = output.finish_reason == "length"
                replies[at] = Reply(output.text, cut_off, len(context), len(output.token_ids))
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
    """Of the prompt's tokens from `start` on."""
    tokens, entries = request.prompt_token_ids, request.prompt_logprobs
    return [float(entries[at][tokens[at]].logprob) for at in range(start, len(tokens))]

"""Reading several texts that share a start, a few tokens of each at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Protocol

import torch
import transformers
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from tidemem.inference.backends.shared_attention import KeysAndValues, Step, attend

_TOKENS_AT_ONCE = 512
_ATTENTION = "tidemem"


class Branches(Protocol):
    @property
    def stride(self) -> int:
        """The most tokens that a text can be given in one step, after its first."""

    def read(self, tokens: Mapping[int, Sequence[int]], last: int = 1) -> list[torch.Tensor]:
        """Continue those texts, and give each one's logits after its `last` tokens.

        The first step names every text, from 0. One that a step leaves out has ended.
        """


def prepare(model: Any) -> None:
    """Give the model our attention, if all that it carries from token to token is attended to."""
    kinds = {type(layer) for layer in DynamicCache(config=model.config).layers}
    if (
        kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
        and "chunked_attention"
        not in (getattr(model.config.get_text_config(), "layer_types", None) or ())
        and model.config._attn_implementation == "sdpa"
        and model.is_backend_compatible()
    ):
        transformers.AttentionInterface.register(_ATTENTION, attend)
        model.set_attn_implementation(_ATTENTION)


def read_start(model: Any, start: Sequence[int]) -> Callable[[], Branches]:
    """What gives, at each call, new texts that go on from those tokens."""
    if model.config._attn_implementation != _ATTENTION:
        return partial(_Padded, model, start)
    memory = KeysAndValues(model.config, model.device)
    if start:
        (reader := _Packed(model, memory)).read({0: start})
        memory = reader.memory.as_start()
    return partial(_Packed, model, memory)


class _Packed:
    """A step's tokens lie end to end, with no padding."""

    stride = 8  # a step's attention is padded to its longest text

    def __init__(self, model: Any, start: KeysAndValues) -> None:
        self._model, self.memory = model, start
        self._texts: list[int] = []  # by row of the memory

    def read(self, tokens: Mapping[int, Sequence[int]], last: int = 1) -> list[torch.Tensor]:
        if not self._texts:
            self._texts = list(tokens)
            self.memory = self.memory.with_rows(len(tokens), max(map(len, tokens.values())))
        elif 4 * len(tokens) <= 3 * len(self._texts):  # dropping rows copies the others
            kept = [row for row, text in enumerate(self._texts) if text in tokens]
            self._texts = [self._texts[row] for row in kept]
            self.memory.keep(kept)
        rows = [tokens.get(text, ()) for text in self._texts]
        flat = [token for row in rows for token in row]
        owners = [row for row, own in enumerate(rows) for _ in own]
        ends = accumulate(map(len, rows))
        counts = [min(last, len(own)) for own in rows]
        wanted = [at for end, n in zip(ends, counts, strict=True) for at in range(end - n, end)]
        parts = []
        for first in range(0, len(flat), _TOKENS_AT_ONCE):
            end = first + _TOKENS_AT_ONCE
            asked = [at - first for at in wanted if first <= at < end]
            parts.append(self._run(flat[first:end], self.memory.step(owners[first:end]), asked))
        logits = dict(zip(self._texts, torch.split(torch.cat(parts), counts), strict=True))
        return [logits[text] for text in tokens]

    def _run(self, tokens: list[int], step: Step, wanted: list[int]) -> torch.Tensor:
        device = self._model.device
        logits: torch.Tensor = self._model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=step.positions[None],
            use_cache=False,
            logits_to_keep=torch.tensor(wanted or [0], device=device),
            step=step,
        ).logits
        return logits[0, : len(wanted)]


class _Padded:
    """For any other model, such as a recurrent one: each text is read whole, padded on the left."""

    stride = 1

    def __init__(self, model: Any, start: Sequence[int]) -> None:
        self._model, self._start, self._texts = model, start, list[int]()
        self._cache: Any = None

    def read(self, tokens: Mapping[int, Sequence[int]], last: int = 1) -> list[torch.Tensor]:
        device, rows = self._model.device, list(tokens.values())
        if self._cache is None:
            rows = [[*self._start, *row] for row in rows]
            self._mask = torch.ones(len(rows), 0, dtype=torch.long, device=device)
        elif len(tokens) < len(self._texts):
            kept = torch.tensor([self._texts.index(text) for text in tokens], device=device)
            self._cache.reorder_cache(kept)
            self._mask = self._mask[kept]
        self._texts, width = list(tokens), max(map(len, rows))
        is_real = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
        self._mask = torch.cat((self._mask, torch.tensor(is_real, device=device)), 1)
        step = self._model(
            input_ids=torch.tensor([[0] * (width - len(r)) + [*r] for r in rows], device=device),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -width:],
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=last,
        )
        self._cache = step.past_key_values
        return [row[-len(own) :] for row, own in zip(step.logits, tokens.values(), strict=True)]

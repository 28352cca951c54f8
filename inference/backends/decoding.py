"""Running a transformers model a token at a time, over a batch whose rows end at any step."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

_SPARE_TOKENS = 16


class Decoding:
    """`logits` has a row for each prompt that is still being continued."""

    def __init__(self, model: Any, prompts: Sequence[list[int]]) -> None:
        self._model, width = model, max(map(len, prompts))
        self._mask = self._tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
        layers = DynamicCache(config=model.config).layers
        self._cache: Any = None
        tokens = [[0] * (width - len(prompt)) + prompt for prompt in prompts]
        # A recurrent layer's state cannot be laid beside another's, so such a model reads padding.
        if {type(layer) for layer in layers} <= {DynamicLayer, DynamicSlidingWindowLayer}:
            self._cache = self._read([prompt[:-1] for prompt in prompts])
            tokens = [prompt[-1:] for prompt in prompts]
        self.logits = self._step(self._tensor(tokens))

    def advance(self, tokens: dict[int, int]) -> list[int]:
        """Add a token to each of these rows, and drop the others. Return the rows' new order."""
        # The last rows fill the gaps, so that few keys and values move.
        last = [row for row in tokens if row >= len(tokens)]
        order = [row if row in tokens else last.pop() for row in range(len(tokens))]
        if len(order) < len(self._mask):
            self._cache.reorder_cache(self._tensor(order))
        added = self._tensor([[tokens[row]] for row in order])
        self._mask = torch.cat((self._mask[order], torch.ones_like(added)), 1)
        self.logits = self._step(added)
        return order

    def _read(self, prompts: Sequence[list[int]]) -> Cache:
        """Read what the prompts share once, and the rest of each alone, so with no padding."""
        columns = zip(*prompts, strict=False)
        shared = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
        start = self._continued([], prompts[0][:shared])
        layers: list[Any] = []
        for row, prompt in enumerate(prompts):
            states = self._continued(start, prompt[shared:])
            width = self._mask.shape[1] - 1
            layers = layers or [_Layer(len(prompts), width, state) for state in states]
            for layer, state in zip(layers, states, strict=True):
                layer.place(row, state)
        return Cache(layers=layers)

    def _continued(self, states: list[Any], tokens: list[int]) -> list[Any]:
        """Each layer's keys and values, after those tokens too."""
        if not tokens:
            return states
        cache = DynamicCache(states)
        self._model(input_ids=self._tensor([tokens]), past_key_values=cache, logits_to_keep=1)
        return [(keys, values) for keys, values, _ in cache]

    def _step(self, tokens: torch.Tensor) -> torch.Tensor:
        step = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = step.past_key_values
        logits: torch.Tensor = step.logits[:, -1].float().cpu()
        return logits

    def _tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self._model.device)


class _Layer(DynamicLayer):
    """Keys and values that grow in place, where transformers copies them all for each token."""

    def __init__(self, rows: int, width: int, like: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._stores = [t.new_zeros(rows, t.shape[1], width, t.shape[3]) for t in like]
        self._width, self.is_initialized = width, True

    def place(self, row: int, state: Sequence[torch.Tensor]) -> None:
        for store, part in zip(self._stores, state, strict=True):
            store[row, :, self._width - part.shape[2] :] = part[0]

    def get_seq_length(self) -> int:
        return self._width

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        """The spare room is attended to as well, and masked: a slice would have to be copied."""
        room = self._stores[0].shape[2]
        return room + _SPARE_TOKENS * (self._width == room), 0

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self._width == self._stores[0].shape[2]:
            spare = (0, 0, 0, _SPARE_TOKENS)
            self._stores = [torch.nn.functional.pad(store, spare) for store in self._stores]
        keys, values = self._stores
        keys[:, :, self._width], values[:, :, self._width] = (
            key_states[:, :, 0],
            value_states[:, :, 0],
        )
        self._width += 1
        return keys, values

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        """Only for an order in which each row stays, or comes from past the new end."""
        for row, source in enumerate(beam_idx.tolist()):
            for store in self._stores if row != source else ():
                store[row] = store[source]
        self._stores = [store[: len(beam_idx)] for store in self._stores]

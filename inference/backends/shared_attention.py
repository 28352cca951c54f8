"""Attention for texts that share a start, whose keys and values are kept and read only once.

On a CPU in bfloat16, these plain products are twice as fast as torch's fused kernel.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

_SPARE_TOKENS = 48  # that a row gains when it is full
_LONG_RUN = 32  # of one row's tokens in a step, from which it is worth attending to alone
_QUERIES_AT_ONCE = 128

_Pair = tuple[Tensor, Tensor]  # keys as [..., head, axis, token], and values with the token first


class KeysAndValues:
    """By layer: those of the start, and those of each row after it."""

    def __init__(self, config: Any, device: torch.device) -> None:
        layers = DynamicCache(config=config).layers
        self.windows: list[int | None] = [getattr(one, "sliding_window", None) for one in layers]
        self.device, self.start, self.shared = device, 0, dict[int, _Pair]()
        self.lengths, self.room, self._own = list[int](), 0, dict[int, _Pair]()

    def with_rows(self, count: int, room: int) -> Self:
        """The same start, and that many empty rows."""
        new = copy(self)
        new.lengths, new.room, new._own = [0] * count, room, {}
        return new

    def as_start(self) -> Self:
        """One whose start is the only row of this one."""
        new = self.with_rows(0, 0)
        (new.start,) = self.lengths
        new.shared = {layer: (keys[0], values[0]) for layer, (keys, values) in self._own.items()}
        return new

    def keep(self, rows: list[int]) -> None:
        self.lengths, kept = [self.lengths[row] for row in rows], self.tensor(rows)
        for layer, (keys, values) in self._own.items():
            self._own[layer] = (keys.index_select(0, kept), values.index_select(0, kept))

    def step(self, rows: Sequence[int]) -> "Step":
        """Add a token to each of these rows, which are in order and may repeat."""
        runs = {}
        for row, count in Counter(rows).items():
            runs[row] = range(self.lengths[row], self.lengths[row] + count)
            self.lengths[row] += count
        if max(self.lengths) > self.room:
            self.room = max(self.lengths) + _SPARE_TOKENS
        return Step(self, runs)

    def own(self, layer: int, key: Tensor, value: Tensor) -> _Pair:
        rows, heads = len(self.lengths), key.shape[1]
        keys, values = self._own.get(layer) or (
            key.new_zeros(rows, heads, key.shape[3], self.room),
            value.new_zeros(rows, heads, self.room, value.shape[3]),
        )
        if more := self.room - keys.shape[3]:
            pad = torch.nn.functional.pad
            keys, values = pad(keys, (0, more)), pad(values, (0, 0, 0, more))
        self._own[layer] = (keys, values)
        return keys, values

    def tensor(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(numbers, device=self.device)


class Step:
    """One forward pass: by row, the places that its tokens take."""

    def __init__(self, memory: KeysAndValues, runs: dict[int, range]) -> None:
        self.memory, self.runs, self.width = memory, runs, max(map(len, runs.values()))
        self.rows = memory.tensor([row for row, run in runs.items() for _ in run])
        self.places = memory.tensor([place for run in runs.values() for place in run])
        self.positions = memory.start + self.places
        self._biases: dict[int | None, Tensor] = {}

    @cached_property
    def columns(self) -> Tensor:
        return self.memory.tensor([at for run in self.runs.values() for at in range(len(run))])

    def bias(self, layer: int, like: Tensor) -> Tensor:
        """What hides from each token the positions that it may not see."""
        if (window := self.memory.windows[layer]) not in self._biases:
            seen = torch.arange(self.memory.start + self.memory.room, device=like.device)
            behind = self.positions[:, None, None] - seen
            is_hidden = (behind < 0) | (behind >= (window or len(seen)))
            self._biases[window] = like.new_zeros(behind.shape).masked_fill_(is_hidden, -torch.inf)
        return self._biases[window]


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: None, *, step: Step, **options: Any
) -> tuple[Tensor, None]:
    """As transformers calls it, with the step's tokens end to end in a batch of one."""
    layer, tokens = module.layer_idx, query.shape[2]
    keys, values = step.memory.own(layer, key, value)
    keys[step.rows, :, :, step.places] = key[0].transpose(0, 1)
    values[step.rows, :, step.places] = value[0].transpose(0, 1)
    # From here, [head of the keys, token, head of the query that reads them, axis].
    query = query[0] * (options.get("scaling") or query.shape[3] ** -0.5)
    query = query.unflatten(0, (key.shape[1], -1)).transpose(1, 2).contiguous()
    if step.width >= _LONG_RUN:
        mixed = torch.cat(list(_row_by_row(query, keys, values, step, layer)), 1)
    else:
        mixed = _all_rows_at_once(query, keys, values, step, layer)
    return mixed.transpose(0, 1).reshape(1, tokens, -1, mixed.shape[-1]), None


def _row_by_row(
    query: Tensor, keys: Tensor, values: Tensor, step: Step, layer: int
) -> Iterator[Tensor]:
    """In blocks of queries, each of which skips the keys after it."""
    memory, bias, done = step.memory, step.bias(layer, query), 0
    for row, run in step.runs.items():
        for first in range(0, len(run), _QUERIES_AT_ONCE):
            block = run[first : first + _QUERIES_AT_ONCE]
            tokens, done = slice(done, done + len(block)), done + len(block)
            seen = (keys[row, :, :, : block.stop], values[row, :, : block.stop])
            if shared := memory.shared.get(layer):
                seen = (torch.cat((shared[0], seen[0]), 2), torch.cat((shared[1], seen[1]), 1))
            scores = _product(query[:, tokens], seen[0])
            hidden = slice(0 if memory.windows[layer] else -len(block), None)
            scores[..., hidden] += bias[tokens, :, : memory.start + block.stop][..., hidden]
            yield _product(scores.softmax(-1), seen[1])


def _all_rows_at_once(
    query: Tensor, keys: Tensor, values: Tensor, step: Step, layer: int
) -> Tensor:
    """A row's spare room is attended to as well, and hidden: a slice would have to be copied."""
    span, start = slice(min(step.runs), max(step.runs) + 1), step.memory.start
    keys, values = keys[span], values[span]
    rows, heads = keys.shape[:2]
    cells = (step.rows - span.start) * heads + torch.arange(heads, device=keys.device)[:, None]
    cells = (cells * step.width + step.columns).flatten()

    def with_own(packed: Tensor, own: Tensor) -> Tensor:
        grid = packed.new_zeros(rows * heads * step.width, *packed.shape[2:])
        grid.index_copy_(0, cells, packed.flatten(0, 1))
        product = grid.view(rows, heads, -1, grid.shape[2]) @ own
        return product.view(*grid.shape[:2], -1).index_select(0, cells).view(*packed.shape[:3], -1)

    scores, shared = with_own(query, keys), step.memory.shared.get(layer)
    if shared:
        scores = torch.cat((_product(query, shared[0]), scores), -1)
    weights = scores.add_(step.bias(layer, query)).softmax(-1)
    mixed = with_own(weights[..., start:], values)
    return mixed + _product(weights[..., :start], shared[1]) if shared else mixed


def _product(packed: Tensor, by_head: Tensor) -> Tensor:
    return (packed.flatten(1, 2) @ by_head).view(*packed.shape[:3], -1)

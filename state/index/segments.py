"""Exact search, in segments of a fixed size.

A GPU's flat index cannot delete, and copies all that it holds at each addition. In segments, an
addition copies only the last, and tombstones are cleared a segment at a time.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from tidemem.state.index.gpu import GPU_MAX_K
from tidemem.state.index.slots import Searcher, Slots
from tidemem.state.index.store import Nearest, StoreState
from tidemem.state.vectors import Floats, pack, stack

_SEGMENT = 65_536


class Flat(Searcher, Protocol):
    def add(self, vectors: Floats) -> None: ...

    def vectors(self) -> Floats: ...


class _Segment(NamedTuple):
    slots: Slots
    flat: Flat


class Segments:
    """An exact index in segments, of which all but the last are full of vectors or tombstones."""

    def __init__(
        self, dimension: int, vectors: Mapping[str, bytes], new_flat: Callable[[int], Flat]
    ) -> None:
        self._dimension, self._vectors, self._new_flat = dimension, vectors, new_flat
        self._segments: list[_Segment] = []

    def add(self, keys: list[str]) -> None:
        self._rebuild([segment for segment in self._segments if segment.slots.is_worn()][:1])
        self._append(keys)

    def remove(self, key: str) -> None:
        for segment in self._segments:
            segment.slots.discard(key)

    def purge(self) -> None:
        self._rebuild([segment for segment in self._segments if segment.slots.dead])

    def nearest(self, queries: Floats, k: int) -> Nearest:
        parts, crowded = [], []
        for segment in self._segments:
            part, fetched = segment.slots.nearest(segment.flat, queries, k)
            parts.append(part)
            if fetched > max(GPU_MAX_K, 2 * k):  # as by the old versions of one busy note
                crowded.append(segment)
        self._rebuild(crowded)
        keys = np.hstack([part.keys for part in parts])
        similarities = np.hstack([part.similarities for part in parts])
        best = (np.arange(len(queries))[:, None], np.argsort(-similarities, kind="stable")[:, :k])
        return Nearest(keys[best], similarities[best])

    def layout(self) -> StoreState:
        keys = [key for segment in self._segments for key in segment.slots.by_slot()]
        return StoreState(keys, _SEGMENT, b"".join(pack(s.flat.vectors()) for s in self._segments))

    def restore(self, layout: StoreState) -> None:
        size, row_bytes = layout.designed_for, 2 * self._dimension
        for first in range(0, len(layout.keys), size):
            flat = self._new_flat(self._dimension)
            packed = layout.serialized[first * row_bytes : (first + size) * row_bytes]
            flat.add(stack([packed], self._dimension))
            self._segments.append(_Segment(Slots(layout.keys[first : first + size]), flat))

    def _rebuild(self, segments: list[_Segment]) -> None:
        self._segments = [segment for segment in self._segments if segment not in segments]
        keys = [key for segment in segments for key in segment.slots.live_keys()]
        self._append(keys)

    def _append(self, keys: list[str]) -> None:
        while keys:
            if not self._segments or len(self._segments[-1].slots) >= _SEGMENT:
                self._segments.append(_Segment(Slots(), self._new_flat(self._dimension)))
            slots, flat = self._segments[-1]
            room = _SEGMENT - len(slots)
            flat.add(stack([self._vectors[key] for key in keys[:room]], self._dimension))
            slots.add(keys[:room])
            keys = keys[room:]

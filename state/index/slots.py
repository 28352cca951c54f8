"""Keys for a searcher that numbers its vectors, and cannot delete one."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tidemem.state.arrays import grown
from tidemem.state.index.store import Nearest, nothing_found
from tidemem.state.vectors import Floats

_MAX_DEAD_SHARE = 1 / 3


class Searcher(Protocol):
    def search(self, queries: Floats, k: int, /) -> tuple[Floats, NDArray[Any]]:
        """Return similarities and slots as FAISS does: nearest first, and then -1."""


class Slots:
    """The key of each slot in an index. A removed key leaves a tombstone, which searches skip."""

    def __init__(self, keys: Sequence[str | None] = ()) -> None:
        self._used = len(keys)
        self._keys = np.array(keys, np.object_)
        self._live = np.array([key is not None for key in keys], np.bool_)
        self._slots = {key: slot for slot, key in enumerate(keys) if key is not None}

    def __len__(self) -> int:
        """Count the slots, tombstones included."""
        return self._used

    @property
    def dead(self) -> int:
        return self._used - len(self._slots)

    def by_slot(self) -> list[str | None]:
        return list(self._keys[: self._used])

    def live_keys(self) -> list[str]:
        return list(self._slots)

    def is_worn(self, coming: int = 0) -> bool:
        return self.dead > _MAX_DEAD_SHARE * (self._used + coming)

    def add(self, keys: list[str]) -> None:
        first, end = self._used, self._used + len(keys)
        self._keys, self._live, self._used = grown(self._keys, end), grown(self._live, end), end
        self._keys[first:end], self._live[first:end] = keys, True
        self._slots.update(zip(keys, range(first, end), strict=True))

    def discard(self, key: str) -> None:
        if (slot := self._slots.pop(key, None)) is not None:
            self._keys[slot], self._live[slot] = None, False

    def nearest(self, searcher: Searcher, queries: Floats, k: int) -> tuple[Nearest, int]:
        """Return each query's k nearest live slots, and the most that one had to fetch."""
        found = nothing_found(len(queries), k)
        starved, fetch = np.arange(len(queries)), min(2 * k, self._used)
        while True:
            similarities, slots = searcher.search(queries[starved], fetch)
            live = self._live[slots] & (slots >= 0)
            ranks = live.cumsum(axis=1)
            kept = (live & (ranks <= k)).nonzero()
            places = (starved[kept[0]], ranks[kept] - 1)
            found.keys[places] = self._keys[slots[kept]]
            found.similarities[places] = similarities[kept]
            # Tombstones crowded these out.
            starved = starved[(ranks[:, -1] < k) & (slots[:, -1] >= 0)]
            if fetch == self._used or not len(starved):
                return found, fetch
            fetch = min(4 * fetch, self._used)

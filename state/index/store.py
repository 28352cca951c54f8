"""What stands behind a `VectorIndex`."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tidemem.state.vectors import Floats


class Nearest(NamedTuple):
    """A row of k for each query, nearest first. A row with fewer ends in None and -inf."""

    keys: NDArray[np.object_]
    similarities: Floats


class StoreState(NamedTuple):
    """All that a store holds beyond its keys' vectors."""

    keys: list[str | None]  # None is a tombstone
    designed_for: int
    serialized: bytes


class VectorStore(Protocol):
    """A search structure for a `VectorIndex`.

    It is made with the index's packed vectors by key, which it reads and never changes.
    """

    def add(self, keys: list[str]) -> None:
        """Add the keys that it lacks, and do any upkeep. It is called before every search."""

    def remove(self, key: str) -> None:
        """Remove a key that it holds."""

    def purge(self) -> None:
        """Let go of removed vectors, and of whatever was computed from them."""

    def nearest(self, queries: Floats, k: int) -> Nearest: ...

    def layout(self) -> StoreState: ...

    def restore(self, layout: StoreState) -> None: ...


def nothing_found(queries: int, k: int) -> Nearest:
    return Nearest(np.full((queries, k), None), np.full((queries, k), -np.inf, np.float32))

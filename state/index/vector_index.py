"""Nearest-neighbour search, on a GPU where there is one."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, NamedTuple

import faiss

from tidemem.state.devices import torch_has_cuda
from tidemem.state.index.gpu import FaissGpuFlat, TorchFlat
from tidemem.state.index.inverted_lists import InvertedLists
from tidemem.state.index.segments import Segments
from tidemem.state.index.store import Nearest, StoreState, VectorStore, nothing_found
from tidemem.state.vectors import Floats

Device = Literal["cpu", "gpu", "torch-cuda", "torch-cpu"]  # the first two are FAISS's

_STORES: dict[str, Callable[[int, Mapping[str, bytes]], VectorStore]] = {
    "faiss-cpu": InvertedLists,
    "faiss-gpu": partial(Segments, new_flat=FaissGpuFlat),
    "torch-cuda": partial(Segments, new_flat=partial(TorchFlat, device="cuda")),
    "torch-cpu": partial(Segments, new_flat=partial(TorchFlat, device="cpu")),
}


class Hit(NamedTuple):
    key: str
    similarity: float


class IndexState(NamedTuple):
    """All that an index holds beyond its keys' vectors."""

    order: list[str]
    pending: list[str]
    keys: list[str | None]
    designed_for: int
    serialized: bytes
    name: str


def best_device() -> Device:
    if hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus():
        return "gpu"
    return "torch-cuda" if torch_has_cuda() else "cpu"


class VectorIndex:
    """Packed unit vectors by key.

    Additions reach the store at the next search: a view that is never searched builds nothing.
    """

    def __init__(self, dimension: int, device: Device) -> None:
        self._dimension = dimension
        self._vectors: dict[str, bytes] = {}
        self._pending: dict[str, None] = {}
        self.name = f"faiss-{device}" if device in ("cpu", "gpu") else device
        self._store = _STORES[self.name](dimension, self._vectors)

    def __len__(self) -> int:
        return len(self._vectors)

    def put(self, key: str, vector: bytes) -> None:
        if self._vectors.get(key) != vector:
            self.remove(key)
            self._vectors[key] = vector
            self._pending[key] = None

    def remove(self, key: str) -> None:
        vector = self._vectors.pop(key, None)
        if key in self._pending:
            del self._pending[key]
        elif vector is not None:
            self._store.remove(key)

    def purge(self) -> None:
        """Let go of removed vectors now, and of centroids that were computed from them."""
        self._store.purge()

    def search(self, queries: Floats, k: int) -> list[list[Hit]]:
        """Return up to k live hits for each query, nearest first."""
        keys, similarities = self.nearest(queries, k)
        return [
            [Hit(key, similarity) for key, similarity in zip(*row, strict=True) if key is not None]
            for row in zip(keys.tolist(), similarities.tolist(), strict=True)
        ]

    def nearest(self, queries: Floats, k: int) -> Nearest:
        """Return what `search` does as arrays, for large batches."""
        if not (self._vectors and len(queries) and k):
            return nothing_found(len(queries), k)
        pending, self._pending = list(self._pending), {}
        self._store.add(pending)
        return self._store.nearest(queries, k)

    def state(self) -> IndexState:
        return IndexState(
            list(self._vectors), list(self._pending), *self._store.layout(), self.name
        )

    def restore(self, state: IndexState) -> None:
        """Take up a saved state, once the vectors are put. One from another device is rebuilt."""
        self._vectors = {key: self._vectors[key] for key in state.order}
        self._store = _STORES[self.name](self._dimension, self._vectors)
        self._pending = dict.fromkeys(self._vectors)
        if state.name == self.name:
            self._pending = dict.fromkeys(state.pending)
            self._store.restore(StoreState(state.keys, state.designed_for, state.serialized))

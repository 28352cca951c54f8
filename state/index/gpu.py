"""Vectors on a GPU, searched exactly: by FAISS, or by torch where FAISS is built for CPUs."""

import threading
from functools import cache
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from tidemem.state.vectors import Floats

GPU_MAX_K = 2048  # FAISS selects no more on a GPU, so a larger k is answered on the CPU

_QUERIES_AT_ONCE = 1024  # bounds the matrix of similarities

# FAISS's GPU resources serve one thread at a time, even to read, and every view shares them.
# Re-entrant, as the collector may free an index in the middle of a call.
_turn = threading.RLock()


@cache
def _resources() -> Any:
    return faiss.StandardGpuResources()


class FaissGpuFlat:
    """An exact index on a GPU, by FAISS."""

    def __init__(self, dimension: int) -> None:
        with _turn:
            self._index: Any = faiss.GpuIndexFlatIP(_resources(), dimension)

    def __del__(self) -> None:
        with _turn:  # its memory goes back to the shared resources
            self._index = None

    def add(self, vectors: Floats) -> None:
        with _turn:
            self._index.add(vectors)

    def vectors(self) -> Floats:
        with _turn:
            return np.asarray(self._index.reconstruct_n(0, self._index.ntotal))

    def search(self, queries: Floats, k: int) -> tuple[Floats, NDArray[Any]]:
        if k > GPU_MAX_K:
            similarities, slots = faiss.knn(queries, self.vectors(), k, faiss.METRIC_INNER_PRODUCT)
        else:
            with _turn:
                similarities, slots = self._index.search(queries, k)
        return similarities, slots


class TorchFlat:
    """An exact index on any of torch's devices."""

    def __init__(self, dimension: int, device: str) -> None:
        import torch

        self._vectors = torch.empty((0, dimension), dtype=torch.float32, device=device)

    def add(self, vectors: Floats) -> None:
        import torch

        self._vectors = torch.cat([self._vectors, self._vectors.new_tensor(vectors)])

    def vectors(self) -> Floats:
        return self._vectors.cpu().numpy()

    def search(self, queries: Floats, k: int) -> tuple[Floats, NDArray[Any]]:
        tiles = self._vectors.new_tensor(queries).split(_QUERIES_AT_ONCE)  # type: ignore[no-untyped-call]
        best = [(tile @ self._vectors.T).topk(k) for tile in tiles]
        return (
            np.concatenate([tile.values.cpu().numpy() for tile in best]),
            np.concatenate([tile.indices.cpu().numpy() for tile in best]),
        )

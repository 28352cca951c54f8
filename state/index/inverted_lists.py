"""FAISS on a CPU: exact for a few thousand vectors, and inverted lists beyond that."""

import math
from collections.abc import Mapping
from typing import Any

import faiss
import numpy as np

from tidemem.state.index.slots import Slots
from tidemem.state.index.store import Layout, Nearest
from tidemem.state.vectors import Floats, stack, unit

_EXACT_UP_TO = 2048
_PROBES = 4
_TRAINING_PER_LIST = 40
_ADD_BATCH = 8192

# FAISS would compare up to 128,000 numbers' worth of queries one at a time, in thrice the time that
# BLAS takes. On the grid, the two give the same similarities.
faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 4096)


class InvertedLists:
    """Filled anew when a third of it is tombstones, and trained anew when it has doubled."""

    def __init__(self, dimension: int, vectors: Mapping[str, bytes]) -> None:
        self._dimension, self._vectors = dimension, vectors
        self._slots = Slots()
        self._index: Any = None
        self._designed_for = 0

    def add(self, keys: list[str]) -> None:
        outgrown = len(self._vectors) > 2 * self._designed_for
        if outgrown or self._slots.is_worn(len(keys)):
            if outgrown:
                self._index, self._designed_for = self._new_index(), len(self._vectors)
            self._index.reset()
            self._slots, keys = Slots(), list(self._vectors)
        for first in range(0, len(keys), _ADD_BATCH):
            self._index.add(self._stack(keys[first : first + _ADD_BATCH]))
        self._slots.add(keys)

    def remove(self, key: str, vector: bytes) -> None:
        self._slots.discard(key)

    def purge(self) -> None:
        self._slots, self._index, self._designed_for = Slots(), None, 0

    def nearest(self, queries: Floats, k: int) -> Nearest:
        return self._slots.nearest(self._index, queries, k)[0]

    def layout(self) -> Layout:
        serialized = b"" if self._index is None else faiss.serialize_index(self._index).tobytes()
        return Layout(self._slots.by_slot(), self._designed_for, serialized)

    def restore(self, layout: Layout) -> None:
        self._slots, self._designed_for = Slots(layout.keys), layout.designed_for
        if layout.serialized:
            self._index = faiss.deserialize_index(np.frombuffer(layout.serialized, np.uint8))

    def _new_index(self) -> Any:
        flat, keys = faiss.IndexFlatIP(self._dimension), list(self._vectors)
        if len(keys) <= _EXACT_UP_TO:
            return flat
        lists = min(round(2 * math.sqrt(len(keys))), len(keys) // _TRAINING_PER_LIST)
        sample = np.linspace(0, len(keys) - 1, lists * _TRAINING_PER_LIST).astype(int)
        kmeans = faiss.Kmeans(self._dimension, lists, niter=6, spherical=True, seed=0)
        kmeans.train(self._stack([keys[at] for at in sample]))
        centroids = unit(np.asarray(kmeans.centroids))
        flat.add(centroids)
        # float16 holds the grid exactly, at half the memory. The last argument: no residuals.
        half = faiss.ScalarQuantizer.QT_fp16
        index = faiss.IndexIVFScalarQuantizer(
            flat, self._dimension, lists, half, faiss.METRIC_INNER_PRODUCT, False
        )
        index.train(centroids)
        index.nprobe = _PROBES
        return index

    def _stack(self, keys: list[str]) -> Floats:
        return stack([self._vectors[key] for key in keys], self._dimension)

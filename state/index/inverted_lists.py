"""The CPU's store: FAISS, exact for a small index, and with inverted lists for a large one.

The lists hold 4-bit codes, which are quick to scan but rough. So they only choose a shortlist,
whose similarities are then computed exactly.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import faiss
import msgspec
import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.batching import batched
from tidemem.state.index.slots import Slots
from tidemem.state.index.store import Nearest, StoreState
from tidemem.state.vectors import Floats, pack, stack, unit

_EXACT_UP_TO = 8192  # where the two ways cost about the same
_TRAINING_PER_LIST = 40
_AT_ONCE = 2048

# Tuning aims above the promised recall of 0.95, as the index changes between tunings.
_TUNING_QUERIES, _TUNING_K = 256, 20
_SHARE_IN_PROBED_LISTS = 0.985
_TUNED_RECALL = 0.975
_RETUNED_AFTER_GROWTH = 1.1
_LEAST_SHORTLIST = 80
_LEAST_READ = 8192  # codes, for each query

# FAISS would compare up to 128,000 numbers' worth of queries one at a time, in thrice the time that
# BLAS takes. On the grid, the two give the same similarities.
faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 4096)


class _Tuning(NamedTuple):
    probes: int = 0
    widening: int = 0  # a shortlist is this many times its least length
    slots: int = 0  # how many there were at the time


class InvertedLists:
    """A FAISS index of vectors by key, which tunes itself to a recall.

    It is built anew when it has doubled, or when a third of it is tombstones.
    """

    def __init__(self, dimension: int, vectors: Mapping[str, bytes]) -> None:
        self._dimension, self._vectors = dimension, vectors
        self._slots, self._designed_for, self._tuning = Slots(), 0, _Tuning()
        self._exact: Any = faiss.IndexFlatIP(dimension)
        self._lists: Any = None

    def add(self, keys: list[str]) -> None:
        if len(self._vectors) > 2 * self._designed_for or self._slots.is_worn(len(keys)):
            self.purge()
            keys, self._designed_for = list(self._vectors), len(self._vectors)
            if len(keys) > _EXACT_UP_TO:
                count = min(round(math.sqrt(len(keys))), len(keys) // _TRAINING_PER_LIST)
                self._lists = _trained(self._sample(keys, count * _TRAINING_PER_LIST), count)
        for vectors in map(self._stack, batched(keys, _AT_ONCE)):
            self._exact.add(vectors)
            if self._lists is not None:
                self._lists.add(vectors)
        self._slots.add(keys)
        has_grown = len(self._slots) > _RETUNED_AFTER_GROWTH * self._tuning.slots
        if self._lists is not None and has_grown:
            self._tune()

    def remove(self, key: str) -> None:
        self._slots.discard(key)

    def purge(self) -> None:
        self._slots, self._designed_for, self._tuning = Slots(), 0, _Tuning()
        self._exact, self._lists = faiss.IndexFlatIP(self._dimension), None

    def nearest(self, queries: Floats, k: int) -> Nearest:
        return self._slots.nearest(self._exact if self._lists is None else self, queries, k)[0]

    def search(self, queries: Floats, k: int) -> tuple[Floats, NDArray[Any]]:
        """Return the k nearest slots that the lists find, tombstones included."""
        batches = batched(queries, _AT_ONCE)
        similarities, slots = zip(*(self._search(batch, k) for batch in batches), strict=True)
        return np.concatenate(similarities), np.concatenate(slots)

    def layout(self) -> StoreState:
        lists = b"" if self._lists is None else faiss.serialize_index(self._lists).tobytes()
        vectors = pack(self._exact.reconstruct_n(0, len(self._slots)))
        serialized = msgspec.msgpack.encode((vectors, lists, self._tuning))
        return StoreState(self._slots.by_slot(), self._designed_for, serialized)

    def restore(self, layout: StoreState) -> None:
        vectors, lists, self._tuning = msgspec.msgpack.decode(
            layout.serialized, type=tuple[bytes, bytes, _Tuning]
        )
        self._slots, self._designed_for = Slots(layout.keys), layout.designed_for
        self._exact.add(stack([vectors], self._dimension))
        if lists:
            self._lists = faiss.deserialize_index(np.frombuffer(lists, np.uint8))

    def _search(self, queries: Floats, k: int) -> tuple[Floats, NDArray[Any]]:
        queries = np.ascontiguousarray(queries, np.float32)
        length = self._tuning.widening * max(2 * k, _LEAST_SHORTLIST)
        # An instruction is unlike any vector that tuning saw, so a small index is read widely.
        least_read = max(_LEAST_READ, 2 * length)
        enough = math.ceil(least_read * self._lists.nlist / len(self._slots))
        probes = faiss.SearchParametersIVF()
        probes.nprobe = min(max(self._tuning.probes, enough), self._lists.nlist)
        _, slots = self._lists.search(queries, length, params=probes)
        similarities, at = np.empty(slots.shape, np.float32), faiss.swig_ptr
        self._exact.compute_distance_subset(
            len(queries), at(queries), length, at(similarities), at(slots)
        )
        similarities[slots < 0] = -np.inf
        best = np.arange(len(queries))[:, None], np.lexsort((slots, -similarities))[:, :k]
        return similarities[best], slots[best]

    def _tune(self) -> None:
        """Set the probes and the shortlist by how well its own vectors find their neighbours."""
        keys, k = list(self._vectors), min(_TUNING_K + 1, len(self._slots))
        newest = keys[-(len(self._slots) - self._tuning.slots) :]  # training may not have seen them
        queries = np.concatenate([self._sample(of, _TUNING_QUERIES // 2) for of in (keys, newest)])
        best, neighbors = (found[:, 1:] for found in self._exact.search(queries, k))  # not itself
        centroids = self._lists.quantizer
        homes = centroids.assign(self._exact.reconstruct_batch(neighbors.ravel()), 1)
        _, nearest_first = centroids.search(queries, centroids.ntotal)
        ranks = np.take_along_axis(nearest_first.argsort(), homes.reshape(neighbors.shape), axis=1)
        probes = 1 + math.ceil(np.quantile(ranks, _SHARE_IN_PROBED_LISTS))
        for widening in (1, 2, 4, 8, 16, 32):
            self._tuning = _Tuning(probes, widening, len(self._slots))
            if np.mean(self.search(queries, k)[0][:, 1:] >= best[:, -1:]) >= _TUNED_RECALL:
                break

    def _sample(self, keys: list[str], count: int) -> Floats:
        return self._stack([keys[at] for at in np.linspace(0, len(keys) - 1, count).astype(int)])

    def _stack(self, keys: list[str]) -> Floats:
        return stack([self._vectors[key] for key in keys], self._dimension)


def _trained(sample: Floats, count: int) -> Any:
    """Return a trained, empty index. Its centroids are on the grid, so no batch alters a search."""
    dimension = sample.shape[1]
    kmeans = faiss.Kmeans(
        dimension, count, niter=6, spherical=True, seed=0, min_points_per_centroid=1
    )
    kmeans.train(sample)
    centroids = faiss.IndexFlatIP(dimension)
    centroids.add(unit(np.asarray(kmeans.centroids)))
    codes = dimension if dimension % 2 else dimension // 2
    # Between near vectors, codes blur a distance less than they do a product.
    lists: Any = faiss.IndexIVFPQFastScan(centroids, dimension, count, codes, 4, faiss.METRIC_L2)
    lists.by_residual = False
    lists.pq.cp.niter, lists.pq.cp.min_points_per_centroid = 8, 1
    lists.pq.cp.max_points_per_centroid = 128
    lists.train(sample)
    snapped = stack([pack(faiss.vector_to_array(lists.pq.centroids))], dimension)
    faiss.copy_array_to_vector(snapped.ravel(), lists.pq.centroids)
    return lists

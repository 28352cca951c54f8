"""Approximate search for a large index, in cells that split as they fill.

FAISS's inverted lists must be trained and filled anew as the data grows, which at a million
vectors stops a worker for long. Here every change is local, and removal leaves no tombstone. All
sums are exact, so the batch does not change an answer.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from tidemem.state.arrays import grown
from tidemem.state.index.cell_scan import NO_SCORE, Longs, Rows, Scores, scan, zero_rows
from tidemem.state.index.store import Layout, Nearest, nothing_found
from tidemem.state.vectors import Floats, pack, stack, unit

_SPLIT_ABOVE = 384
_MERGE_BELOW = 24
_PROBE_POWER = 2 / 3  # holds recall@20 above 0.95 from 200,000 notes to a million
_SPLIT_ROUNDS = 4
_AT_ONCE = 1024
_STRIDE = 1 << 32  # a place is a cell's number times this, plus a row
_SCORE_OF_ONE = 1 << 22


class _Cell:
    def __init__(self, dimension: int) -> None:
        self.vectors: list[bytes] = []
        self.rows = zero_rows(0, dimension)  # the same, with spare rows
        self.changes = 0  # since its centroid was computed


class Cells:
    """A vector is held once, however many keys have it: a popular item begins many notes."""

    def __init__(self, dimension: int, vectors: Mapping[str, bytes]) -> None:
        self._dimension, self._vectors = dimension, vectors
        self._cells = [_Cell(dimension)]
        self._centroids = np.zeros((1, dimension), np.float32)
        self._places: dict[bytes, int] = {}
        self._holders: dict[bytes, str | dict[str, None]] = {}
        self._changed: set[int] = set()

    def add(self, keys: list[str]) -> None:
        new = [self._vectors[key] for key in keys if self._hold(key)]
        self._tidy()
        first = 0
        while first < len(new):
            # Few enough that no cell is swamped before it can split.
            step = min(_SPLIT_ABOVE // 8 * len(self._cells) + 1, _AT_ONCE)
            self._settle(new[first : first + step])
            self._tidy()
            first += step

    def remove(self, key: str, vector: bytes) -> None:
        if isinstance(holders := self._holders[vector], dict) and len(holders) > 1:
            del holders[key]
            return
        del self._holders[vector]
        number, row = divmod(self._places.pop(vector), _STRIDE)
        cell = self._cells[number]
        last = cell.vectors.pop()
        if row < (size := len(cell.vectors)):
            cell.vectors[row], cell.rows[row] = last, cell.rows[size]
            self._places[last] = number * _STRIDE + row
        cell.rows[size] = 0
        cell.changes += 1
        self._changed.add(number)

    def purge(self) -> None:
        for number, cell in enumerate(self._cells):
            if cell.changes:
                self._centre(number)

    def nearest(self, queries: Floats, k: int) -> Nearest:
        found = nothing_found(len(queries), k)
        for first in range(0, len(queries), _AT_ONCE):
            scores, places = self._search(queries[first : first + _AT_ONCE], k)
            for query, row in enumerate(zip(scores.tolist(), places.tolist(), strict=True), first):
                keys, similarities = zip(*itertools.islice(self._hits(*row), k), strict=True)
                found.keys[query, : len(keys)] = keys
                found.similarities[query, : len(keys)] = similarities
        return found

    def layout(self) -> Layout:
        keys = [key for cell in self._cells for held in cell.vectors for key in self._keys(held)]
        counts = [(len(cell.vectors), cell.changes) for cell in self._cells]
        rest = (counts, sorted(self._changed), pack(self._centroids[: len(counts)]))
        return Layout([*keys], 0, msgspec.msgpack.encode(rest))

    def restore(self, layout: Layout) -> None:
        counts, changed, centroids = msgspec.msgpack.decode(layout.serialized)
        distinct = (
            self._vectors[key] for key in layout.keys if key is not None and self._hold(key)
        )
        remaining = iter(list(distinct))
        self._cells = [_Cell(self._dimension) for _ in counts]
        for number, (size, changes) in enumerate(counts):
            self._append(number, list(itertools.islice(remaining, size)))
            self._cells[number].changes = changes
        self._centroids, self._changed = stack([centroids], self._dimension), set(changed)

    def _hold(self, key: str) -> bool:
        """True if its vector is new."""
        vector = self._vectors[key]
        holders = self._holders.get(vector)
        if isinstance(holders, dict):
            holders[key] = None
        else:
            self._holders[vector] = key if holders is None else dict.fromkeys((holders, key))
        return holders is None

    def _keys(self, vector: bytes) -> Iterator[str]:
        holders = self._holders[vector]
        return iter(holders if isinstance(holders, dict) else (holders,))

    def _hits(self, scores: list[int], places: list[int]) -> Iterator[tuple[str, float]]:
        for score, place in zip(scores, places, strict=True):
            if score != NO_SCORE:
                for key in self._keys(self._cells[place // _STRIDE].vectors[place % _STRIDE]):
                    yield key, score / _SCORE_OF_ONE

    def _search(self, queries: Floats, k: int) -> tuple[Scores, Longs]:
        count = len(self._cells)
        probes = min(math.ceil(max(count**_PROBE_POWER, k / _MERGE_BELOW)), count)
        closeness = queries @ self._centroids[:count].T
        probed = np.argpartition(closeness, count - probes)[:, count - probes :].ravel()
        integers = zero_rows(len(queries), self._dimension)
        integers[:, : self._dimension] = _integers(pack(queries), self._dimension)
        scores = np.full((len(queries), k), NO_SCORE, np.int32)
        places = np.zeros((len(queries), k), np.int64)
        for number, at in _groups(probed):
            cell = self._cells[number]
            rows = cell.rows[: len(cell.vectors)]
            scan(rows, number * _STRIDE, integers, at // probes, scores, places)
        return scores, places

    def _settle(self, vectors: list[bytes]) -> None:
        closeness = stack(vectors, self._dimension) @ self._centroids[: len(self._cells)].T
        for number, at in _groups(closeness.argmax(axis=1)):
            self._append(number, [vectors[one] for one in at.tolist()])

    def _append(self, number: int, vectors: list[bytes]) -> None:
        cell = self._cells[number]
        first, end = len(cell.vectors), len(cell.vectors) + len(vectors)
        if end > len(cell.rows):
            held, cell.rows = cell.rows[:first], zero_rows(end + end // 4, self._dimension)
            cell.rows[:first] = held
        cell.rows[first:end, : self._dimension] = _integers(b"".join(vectors), self._dimension)
        cell.vectors += vectors
        cell.changes += len(vectors)
        self._places.update(zip(vectors, itertools.count(number * _STRIDE + first)))
        self._changed.add(number)

    def _tidy(self) -> None:
        # From the last, because dissolving a cell gives its number to the last.
        changed, self._changed = sorted(self._changed, reverse=True), set()
        for number in changed:
            cell = self._cells[number]
            if len(cell.vectors) > _SPLIT_ABOVE:
                self._split(number)
            elif len(cell.vectors) < _MERGE_BELOW and len(self._cells) > 1:
                self._dissolve(number)
            elif 4 * cell.changes > len(cell.vectors):
                self._centre(number)

    def _centre(self, number: int) -> None:
        cell = self._cells[number]
        total = cell.rows[: len(cell.vectors), : self._dimension].sum(axis=0, dtype=np.int32)
        self._centroids[number], cell.changes = unit(total.astype(np.float32)), 0

    def _split(self, number: int) -> None:
        """Two-means, held to equal halves."""
        vectors = self._cells[number].vectors
        floats = stack(vectors, self._dimension)
        order, half = np.arange(len(vectors)), len(vectors) // 2
        for _ in range(_SPLIT_ROUNDS):
            a, b = unit(floats[order[:half]].sum(0)), unit(floats[order[half:]].sum(0))
            order = np.argsort(floats @ a - floats @ b, kind="stable")
        self._cells[number] = _Cell(self._dimension)
        self._cells.append(_Cell(self._dimension))
        self._centroids = grown(self._centroids, len(self._cells))
        for own, part in ((number, order[:half]), (len(self._cells) - 1, order[half:])):
            self._append(own, [vectors[at] for at in part.tolist()])
            self._centre(own)

    def _dissolve(self, number: int) -> None:
        vectors, last = self._cells[number].vectors, self._cells.pop()
        end = len(self._cells)
        if number < end:
            self._cells[number], self._centroids[number] = last, self._centroids[end]
            self._places.update(zip(last.vectors, itertools.count(number * _STRIDE)))
            self._changed.add(number)
        self._centroids[end] = 0
        self._changed.discard(end)
        self._settle(vectors)


def _integers(packed: bytes, dimension: int) -> Rows:
    return np.frombuffer(packed, "<i2").reshape(-1, dimension)


def _groups(numbers: Longs) -> Iterator[tuple[int, Longs]]:
    """Each number that occurs, in rising order, with where it does."""
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    spans = itertools.pairwise([*starts.tolist(), len(order)])
    for number, (start, end) in zip(distinct.tolist(), spans, strict=True):
        yield number, order[start:end]

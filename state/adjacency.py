"""Each node's edges in time order, in flat arrays that compiled code can walk."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.state.arrays import Ints, Times, grown


class Edges(NamedTuple):
    """Node n's edges lie at `start[n]` to `start[n] + size[n]` of `targets` and `times`."""

    start: NDArray[np.int64]
    size: Ints
    targets: Ints
    times: Times


class Adjacency:
    """Edges of equal time are ordered by a key of their own, so arrival order leaves no trace."""

    def __init__(self) -> None:
        self.edges = Edges(
            np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0)
        )
        self._keys = np.zeros(0, np.uint32)
        self._room: list[int] = []
        self._used = 0

    def reserve(self, nodes: int) -> None:
        if nodes > len(self._room):
            self._room += [0] * (nodes - len(self._room))
            start, size, targets, times = self.edges
            self.edges = Edges(grown(start, nodes), grown(size, nodes), targets, times)

    def of(self, node: int) -> tuple[Ints, Times]:
        span = self._span(node)
        return self.edges.targets[span], self.edges.times[span]

    def add(self, node: int, target: int, time: float, key: int) -> None:
        if self.edges.size[node] == self._room[node]:
            self._relocate(node)
        start, size, targets, times = self.edges
        _insert(start, size, targets, times, self._keys, node, target, time, key)

    def remove(self, node: int, target: int, time: float, key: int) -> None:
        span = self._span(node)
        targets, times, keys = self.edges.targets[span], self.edges.times[span], self._keys[span]
        at = np.flatnonzero((targets == target) & (times == time) & (keys == key))[0]
        for column in (targets, times, keys):
            column[at:-1] = column[at + 1 :]
        self.edges.size[node] -= 1

    def _span(self, node: int) -> slice:
        first = int(self.edges.start[node])
        return slice(first, first + int(self.edges.size[node]))

    def _relocate(self, node: int) -> None:
        old, first = self._span(node), self._used
        self._room[node] = max(4, 2 * self._room[node])
        self._used += self._room[node]
        start, size, targets, times = self.edges
        self.edges = Edges(start, size, grown(targets, self._used), grown(times, self._used))
        self._keys = grown(self._keys, self._used)
        for column in (self.edges.targets, self.edges.times, self._keys):
            column[first : first + size[node]] = column[old]
        start[node] = first


@njit(cache=True)
def _insert(
    start: NDArray[np.int64],
    size: Ints,
    targets: Ints,
    times: Times,
    keys: NDArray[np.uint32],
    node: int,
    target: int,
    time: float,
    key: int,
) -> None:
    at = start[node] + size[node]
    while at > start[node] and (times[at - 1], np.int64(keys[at - 1])) > (time, key):
        targets[at], times[at], keys[at] = targets[at - 1], times[at - 1], keys[at - 1]
        at -= 1
    targets[at], times[at], keys[at] = target, time, key
    size[node] += 1


@njit(cache=True, inline="always")
def first_from(edges: Edges, node: int, time: float) -> int:
    """Where the node's edges at or after `time` begin."""
    low = int(edges.start[node])
    high = low + int(edges.size[node])
    while low < high:
        middle = (low + high) // 2
        if edges.times[middle] < time:
            low = middle + 1
        else:
            high = middle
    return low


@njit(cache=True, inline="always")
def around(edges: Edges, node: int, time: float, cap: int) -> tuple[int, int]:
    """The span of at most `cap` edges about `time`: what makes a hot node cost no more."""
    first = int(edges.start[node])
    end = first + int(edges.size[node])
    if end - first > cap:
        end = min(end, max(first_from(edges, node, time) + cap // 2, first + cap))
        first = end - cap
    return first, end


@njit(cache=True)
def counts_between(edges: Edges, nodes: int, since: float, until: float) -> Ints:
    counts = np.empty(nodes, np.int32)
    for node in range(nodes):
        counts[node] = first_from(edges, node, until) - first_from(edges, node, since)
    return counts

"""Each node's edges in time order, in flat arrays that compiled code can walk."""

import bisect
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.tables import Event
from tidemem.state.arrays import Ints, Records, grown
from tidemem.state.kernels import kernel

EDGE = np.dtype([("time", "f8"), ("key", "u4"), ("target", "i4")])


class Edges(NamedTuple):
    """An `Adjacency` as compiled code takes it.

    Node n's edges are `rows[start[n] : start[n] + size[n]]`.
    """

    start: NDArray[np.int64]
    size: Ints
    rows: Records


class Adjacency:
    """Adjacency lists in time order, which grow in place.

    Edges of equal time are ordered by a key of their own, so arrival order leaves no trace. An edge
    is a tuple of `dtype`, which begins as `EDGE` does.
    """

    def __init__(self, dtype: np.dtype[np.void] = EDGE) -> None:
        self.edges = Edges(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, dtype))
        self._room = np.zeros(0, np.int32)
        self._used = self._cleared = 0

    @classmethod
    def of_edges(cls, nodes: Ints, edges: Records, count: int) -> "Adjacency":
        """Return the lists of `count` nodes, in which `edges[i]` belongs to `nodes[i]`."""
        adjacency, size = cls(), np.bincount(nodes, minlength=count).astype(np.int32)
        rows = edges[np.lexsort((edges["target"], edges["key"], edges["time"], nodes))]
        adjacency.edges = Edges(np.cumsum(size, dtype=np.int64) - size, size, rows)
        adjacency._room, adjacency._used = size.copy(), len(rows)
        return adjacency

    def reserve(self, nodes: int) -> None:
        if nodes > len(self._room):
            self._room = grown(self._room, nodes)
            start, size, rows = self.edges
            self.edges = Edges(grown(start, nodes), grown(size, nodes), rows)

    def of(self, node: int) -> Records:
        start, size, rows = self.edges
        first = start.item(node)
        return rows[first : first + size.item(node)]

    def add(self, node: int, edge: tuple[Any, ...]) -> None:
        if (count := self.edges.size.item(node)) == self._room.item(node):
            self._relocate(node, 2 * count + 4)
        start, size, rows = self.edges
        first = start.item(node)
        at = end = first + count
        if count and rows.item(end - 1) > edge:
            at = bisect.bisect(range(end), edge, first, key=rows.item)
            rows[at + 1 : end + 1] = rows[at:end]
        rows[at], size[node] = edge, count + 1

    def remove(self, node: int, edge: tuple[float, int, int]) -> None:
        """Remove the node's edge that has this time, key and target."""
        rows = self.of(node)
        at = bisect.bisect_left(range(len(rows)), edge, key=rows.item)
        if at == len(rows) or rows.item(at)[:3] != edge:
            raise KeyError("the node has no such edge")
        rows[at:-1] = rows[at + 1 :]
        rows[-1] = 0
        self.edges.size[node] -= 1

    def clear(self, node: int) -> None:
        self.of(node)[:] = 0
        self._cleared += self._room.item(node)
        self.edges.size[node] = self._room[node] = 0
        if self._cleared > max(self._used // 4, len(self._room)):
            self._repack()

    def _repack(self) -> None:
        start, size, rows = self.edges
        packed = np.cumsum(size, dtype=np.int64) - size
        self._used, self._cleared, self._room = int(size.sum()), 0, size.copy()
        places = np.arange(self._used) + np.repeat(start - packed, size)
        self.edges = Edges(packed, size, rows[places])

    def _relocate(self, node: int, room: int) -> None:
        """Move a full node to the end. The gaps that doubling leaves are less than what it uses."""
        start, size, rows = self.edges
        self.edges = Edges(start, size, rows := grown(rows, self._used + room))
        old = self.of(node)
        rows[self._used : self._used + len(old)] = old
        old[:] = 0  # an erasure must leave no copy
        start[node], self._room[node] = self._used, room
        self._used += room


def edge_key(event: Event) -> int:
    """Return a key that orders the edges of one moment."""
    return stable_hash(event.user_id, event.event_id) >> 32


@kernel
def first_from(edges: Edges, node: int, time: float) -> int:
    """Return where the node's edges at or after `time` begin."""
    low = int(edges.start[node])
    high = low + int(edges.size[node])
    while low < high:
        middle = (low + high) // 2
        if edges.rows[middle]["time"] < time:
            low = middle + 1
        else:
            high = middle
    return low

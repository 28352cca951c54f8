"""Each user's events in time order, and the neighbours that they keep."""

import numpy as np

from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.tables import Event
from tidemem.state.adjacency import EDGE, Adjacency, edge_key
from tidemem.state.arrays import Numbering, Records, grown
from tidemem.state.shared.item_rows import VISITOR_ITEMS

NOBODY = -1

# `kind` is a number of `Users.kinds`, and `counted` says that the shared state has the event.
STEP = np.dtype([*EDGE.descr, ("rating", "f4"), ("kind", "i4"), ("counted", "?")], align=True)
# A user or an item. `features` and `score` are as of the user's latest event.
NEIGHBOR = np.dtype(
    [
        ("node", "i8"),  # an item's number, or a `user_key`
        ("is_user", "?"),
        ("score", "f4"),
        ("features", "f4", 5),
        ("time", "f8"),  # of a user's latest event, or of when this user had an item
        ("items", "i4", VISITOR_ITEMS),  # a user's latest, ending in NOBODY
    ],
    align=True,
)


def user_key(user_id: str) -> int:
    return stable_hash(user_id) >> 1


class Users:
    """The users' histories and neighbours, as arrays by user number."""

    def __init__(self) -> None:
        self.numbers = Numbering()
        self.keys = np.zeros(0, np.int64)
        self.names: dict[int, str] = {}  # by key: these users, and any that item rows name
        self.kinds = Numbering()
        self.histories = Adjacency(STEP)
        self.neighbors = np.zeros((0, 0), NEIGHBOR)  # a row for each user, the best first
        self.neighbor_counts = np.zeros(0, np.int32)

    def add(self, user_id: str) -> int:
        if (user := self.numbers.find(user_id)) is None:
            user = self.numbers.add(user_id)
            self.histories.reserve(user + 1)
            self.keys = grown(self.keys, user + 1)
            self.keys[user] = key = user_key(user_id)
            self.names[key] = user_id
        return user

    def unload(self, user_id: str) -> None:
        """Give the user's room to the next."""
        if self.numbers.find(user_id) is not None:
            self.clear(user_id)
            self.numbers.recycle(user_id)

    def clear(self, user_id: str) -> None:
        """Drop the user's steps and neighbours. Their name stays, for those who keep them."""
        self.histories.clear(user := self.add(user_id))
        self.neighbor_counts[user : user + 1] = self.neighbors[user : user + 1] = 0

    def with_steps_before(self, time: float) -> list[str]:
        start, size, rows = self.histories.edges
        users = np.flatnonzero(size)
        return [self.numbers.ids[user] for user in users[rows["time"][start[users]] < time]]

    def history(self, user_id: str) -> Records:
        user = self.numbers.find(user_id)
        return np.zeros(0, STEP) if user is None else self.histories.of(user)

    def step(self, event: Event, item: int) -> tuple[float, int, int, float, int, bool]:
        kind = self.kinds.add(event.kind or "")
        return (event.timestamp, edge_key(event), item, event.rating or 0.0, kind, False)

    def uncount(self) -> list[tuple[float, int, int, int]]:
        """Mark every step as not counted, and return the time, key, item and user of each."""
        self.histories.edges.rows["counted"] = False
        users = range(len(self.numbers))
        steps = ((user, step) for user in users for step in self.histories.of(user).tolist())
        return [(time, key, item, user) for user, (time, key, item, *_) in steps]

    def reserve_neighbors(self, kept: int) -> None:
        if self.neighbors.shape[1] != kept:
            self.forget_neighbors(kept)
        self.neighbors = grown(self.neighbors, len(self.numbers))
        self.neighbor_counts = grown(self.neighbor_counts, len(self.numbers))

    def forget_neighbors(self, kept: int = 0) -> None:
        self.neighbors = np.zeros((0, kept), NEIGHBOR)
        self.neighbor_counts = np.zeros(0, np.int32)

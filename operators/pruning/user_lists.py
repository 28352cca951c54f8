"""Each user's neighbours: their own items and the users they meet there, pruned by the rules."""

from typing import NamedTuple

import numpy as np

from tidemem.operators.likeness import EQUALLY, Blends, blend, collect_categories, cosine, jaccard
from tidemem.operators.pruning.rules import (
    CO_INTERACTIONS,
    EDGE_WEIGHT,
    FEATURES,
    MEMORY_SIMILARITY,
    METADATA_OVERLAP,
    RECENCY_DAYS,
    Ruleset,
    Scores,
    prune,
    score,
)
from tidemem.schemas.settings import DAY
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel
from tidemem.state.owned.users import NEIGHBOR, NOBODY
from tidemem.state.shared.catalogue import MAX_CATEGORIES, ItemMetadata
from tidemem.state.shared.item_rows import VISITOR_ITEMS, VISITORS, ItemRows

PROFILE_ITEMS = 3  # a user's categories and text are those of this many latest items


class NeighborPool(NamedTuple):
    """Room for one user's neighbours before pruning: their items, and then other users."""

    neighbors: Records
    features: Scores  # a row each
    scores: Scores
    order: Ints
    labels: Ints
    blends: Blends

    @classmethod
    def for_up_to(cls, size: int, dimension: int) -> "NeighborPool":
        return cls(
            np.zeros(size, NEIGHBOR),
            np.zeros((size, len(FEATURES))),
            np.zeros(size),
            np.zeros(size, np.int32),
            np.zeros((2, PROFILE_ITEMS * MAX_CATEGORIES), np.int32),
            Blends.of(dimension),
        )


@kernel
def sign_in(user: int, time: float, latest: Ints, item: int, rows: ItemRows) -> None:
    """Record the user and their latest items among the item's visitors, for others to find."""
    counters, visitors = rows.counters[item], rows.visitors[item]
    place = oldest = -1
    for at in range(counters["visitors"]):
        if visitors[at]["user"] == user:
            place = at
        if oldest < 0 or visitors[at]["time"] < visitors[oldest]["time"]:
            oldest = at
    if place < 0:
        place = counters["visitors"] if counters["visitors"] < VISITORS else oldest
        counters["visitors"] = max(counters["visitors"], place + 1)
    visitor = visitors[place]
    visitor["user"], visitor["time"] = user, time
    for at in range(VISITOR_ITEMS):
        visitor["items"][at] = latest[at]


@kernel
def fill_pool(
    pool: NeighborPool,
    user: int,
    history: Record,
    kept: Records,
    met_at: int,
    rows: ItemRows,
    slots: Ints,
) -> int:
    """Pool the user's latest items, the users that they keep, and those of the `met_at` latest.

    Return how many there are. Their likeness to the user is left to `compare`.
    """
    count, neighbors, features = history["count"], pool.neighbors, pool.features
    items, size = history["items"][:count], count
    for at in range(count):
        neighbor = neighbors[at]
        neighbor["node"], neighbor["is_user"] = items[at], False
        neighbor["time"], neighbor["items"][:] = history["times"][at], NOBODY
        features[at, EDGE_WEIGHT] = history["strengths"][at] * (count - at) / count
        features[at, CO_INTERACTIONS] = 0
        slots[items[at]] = at + 1
    features[count:, CO_INTERACTIONS] = 1
    for neighbor in kept:
        if neighbor["is_user"]:
            neighbors[size] = neighbor
            features[size, CO_INTERACTIONS] = neighbor["features"][CO_INTERACTIONS]
            size += 1
    for item in items[:met_at]:
        for visitor in rows.visitors[item, : rows.counters[item]["visitors"]]:
            if visitor["user"] != user:
                size = _meet(visitor, neighbors, count, size)
    for at in range(count, size):
        shared = 0
        for item in neighbors[at]["items"]:
            if item != NOBODY and slots[item]:
                shared += 1
                features[slots[item] - 1, CO_INTERACTIONS] += 1
        features[at, CO_INTERACTIONS] = max(features[at, CO_INTERACTIONS], shared)
        features[at, EDGE_WEIGHT] = min(features[at, CO_INTERACTIONS] / max(count, 1), 1.0)
    for item in items:
        slots[item] = 0
    return int(size)


@kernel
def _meet(visitor: Record, neighbors: Records, first: int, size: int) -> int:
    """Add the visitor to the pool or bring them up to date, and return the pool's size."""
    place = first
    while place < size and neighbors[place]["node"] != visitor["user"]:
        place += 1
    neighbor = neighbors[place]
    if place == size or visitor["time"] >= neighbor["time"]:
        neighbor["node"], neighbor["is_user"] = visitor["user"], True
        neighbor["time"] = visitor["time"]
        for at in range(VISITOR_ITEMS):
            neighbor["items"][at] = visitor["items"][at]
    return max(size, place + 1)


@kernel
def compare(pool: NeighborPool, size: int, history: Record, metadata: ItemMetadata) -> None:
    """Fill in each neighbour's recency, and its likeness to the user."""
    profile = history["items"][: min(history["count"], PROFILE_ITEMS)]
    (total, own_text, _) = pool.blends
    ours = pool.labels[0, : collect_categories(metadata.categories, profile, pool.labels[0])]
    blend(metadata.texts, profile, EQUALLY, total, own_text)
    for at in range(size):
        neighbor, features = pool.neighbors[at], pool.features[at]
        features[RECENCY_DAYS] = abs(history["now"] - neighbor["time"]) / DAY
        if neighbor["is_user"]:
            latest = neighbor["items"][:PROFILE_ITEMS]
            theirs = pool.labels[
                1, : collect_categories(metadata.categories, latest, pool.labels[1])
            ]
            alike = known = 0.0
            for item in latest:
                if item != NOBODY:
                    alike, known = alike + float(cosine(metadata.texts, item, own_text)), known + 1
            features[METADATA_OVERLAP] = jaccard(ours, theirs)
            features[MEMORY_SIMILARITY] = alike / max(known, 1)
        else:
            features[METADATA_OVERLAP] = jaccard(ours, metadata.categories[neighbor["node"]])
            features[MEMORY_SIMILARITY] = cosine(metadata.texts, neighbor["node"], own_text)


@kernel
def keep_best(
    pool: NeighborPool, size: int, history: Record, ruleset: Ruleset, kept: Records
) -> int:
    """Write the neighbours that the rules keep, the best first, and return how many."""
    for at in range(size):
        is_user, periods_per_day = at >= history["count"], DAY / history["period"]
        pool.scores[at] = score(pool.features[at], is_user, ruleset.rules, periods_per_day)
    count = prune(pool.scores[:size], history["count"], ruleset, pool.order)
    for place, at in enumerate(pool.order[:count]):
        kept[place] = pool.neighbors[at]
        kept[place]["score"] = pool.scores[at]
        for column in range(len(FEATURES)):
            kept[place]["features"][column] = pool.features[at, column]
    return count

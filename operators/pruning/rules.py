"""Neighbour pruning: MemRec's curation, with all five features computed."""

import operator
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.operators.pruning.overlap import category_jaccard
from tidemem.operators.retrieval.history import LATEST_ITEMS, NOBODY, History
from tidemem.schemas.rules import Feature, Rules, Term
from tidemem.schemas.settings import DAY
from tidemem.state.adjacency import Edges, around
from tidemem.state.arrays import Ints, Times
from tidemem.state.vectors import Floats, unit
from tidemem.state.view import View

POOL_USERS = 50
PROFILE_ITEMS = 3  # a user's categories are those of this many latest items
_USERS_PER_ITEM = 128
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

Scores = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Neighbors:
    """Users and items side by side: `nodes` holds a user number where `is_user`."""

    nodes: Ints
    is_user: NDArray[np.bool_]
    features: dict[Feature, Scores]

    def take(self, positions: NDArray[np.intp]) -> "Neighbors":
        features = {name: values[positions] for name, values in self.features.items()}
        return Neighbors(self.nodes[positions], self.is_user[positions], features)


def prune(pool: Neighbors, rules: Rules) -> tuple[Neighbors, Scores]:
    """Keep the k neighbours that the rules score highest, after meeting both minimums."""
    scores = score(pool, rules)
    order = np.argsort(-scores, kind="stable")
    is_user = pool.is_user[order]
    reserved = np.where(
        is_user, np.cumsum(is_user) <= rules.min_users, np.cumsum(~is_user) <= rules.min_items
    )
    kept = order[reserved | (np.cumsum(~reserved) <= rules.k - reserved.sum())]
    return pool.take(kept), scores[kept]


def score(pool: Neighbors, rules: Rules) -> Scores:
    """Start from the edge weight and apply each rule in turn."""
    features = pool.features
    scores = features["edge_weight"]
    for rule in rules.rules:
        applies = pool.is_user == (rule.only == "users") if rule.only else np.True_
        for feature, comparison, threshold in rule.when:
            applies = applies & _COMPARISONS[comparison](features[feature], threshold)
        changed = scores
        if rule.multiply is not None:
            changed = changed * _value(rule.multiply, features)
        if rule.decay_per_day is not None:
            changed = changed * np.exp(-rule.decay_per_day * features["recency_days"])
        if rule.add is not None:
            changed = changed + _value(rule.add, features)
        scores = np.where(applies, changed, scores)
    return scores


def _value(term: Term, features: dict[Feature, Scores]) -> Scores | float:
    if not isinstance(term, dict):
        return term
    return sum(w if name == "constant" else w * features[name] for name, w in term.items())


def neighbor_pool(history: History, view: View) -> Neighbors:
    """The user's latest items, and the users who share most of them."""
    graph, items, now = view.graph, history.items, history.now
    users = _sharers(graph.users_of.edges, len(graph.users), history.user, items, now)
    shared, sharers, last_active, latest = _compare(
        graph.items_of.edges, len(view.catalogue), users, items, now
    )

    categories, profile = view.catalogue.categories, items[:PROFILE_ITEMS]
    own = memory_vector(history, view)
    by_kind: dict[Feature, tuple[NDArray[np.number], NDArray[np.number]]] = {
        "edge_weight": (
            np.arange(len(items), 0, -1) / max(len(items), 1),
            shared / max(len(items), 1),
        ),
        "recency_days": ((now - history.times) / DAY, np.abs(now - last_active) / DAY),
        "co_interactions": (sharers, shared),
        "metadata_overlap": (
            category_jaccard(categories, profile, items.reshape(-1, 1)),
            category_jaccard(categories, profile, latest),
        ),
        "memory_similarity": (
            view.memory.item_vectors()[items] @ own,
            view.memory.user_vectors()[users] @ own,
        ),
    }
    return Neighbors(
        np.concatenate((items, users)),
        np.arange(len(items) + len(users)) >= len(items),
        {name: np.concatenate(pair, dtype=np.float64) for name, pair in by_kind.items()},
    )


def memory_vector(history: History, view: View) -> Floats:
    """The user's notes in sum or, before their first note, their items in sum."""
    if history.user != NOBODY and (own := view.memory.user_vectors()[history.user]).any():
        return np.asarray(own)
    return unit(view.catalogue.vectors[history.items].sum(axis=0))


@njit(cache=True)
def _sharers(users_of: Edges, user_count: int, user: int, items: Ints, now: float) -> Ints:
    """Among users who share equally many items, those met through newer edges come first."""
    slots = np.zeros(user_count, np.int32)
    met = np.empty(len(items) * _USERS_PER_ITEM, np.int32)
    shared, last_item = np.zeros_like(met), np.full_like(met, -1)
    count = 0
    for item in items:
        first, end = around(users_of, item, now, _USERS_PER_ITEM)
        for edge in range(end - 1, first - 1, -1):
            other = users_of.targets[edge]
            if other == user:
                continue
            if slots[other] == 0:
                met[count] = other
                count += 1
                slots[other] = count
            if last_item[slots[other] - 1] != item:
                last_item[slots[other] - 1] = item
                shared[slots[other] - 1] += 1
    return met[np.argsort(-shared[:count], kind="mergesort")[:POOL_USERS]]


@njit(cache=True)
def _compare(
    items_of: Edges, item_count: int, users: Ints, items: Ints, now: float
) -> tuple[Ints, Ints, Times, Ints]:
    """Shared items by user, sharing users by item, and each user's latest time and items."""
    slots = np.zeros(item_count, np.int32)
    for slot in range(len(items)):
        slots[items[slot]] = slot + 1
    shared, sharers = np.zeros(len(users), np.int32), np.zeros(len(items), np.int32)
    last_user = np.full(len(items), -1, np.int32)
    last_active = np.empty(len(users))
    latest = np.full((len(users), PROFILE_ITEMS), -1, np.int32)
    for row in range(len(users)):
        first, end = around(items_of, users[row], now, 4 * LATEST_ITEMS)
        last_active[row] = items_of.times[end - 1]
        for back in range(min(PROFILE_ITEMS, end - first)):
            latest[row, back] = items_of.targets[end - 1 - back]
        for edge in range(first, end):
            slot = slots[items_of.targets[edge]] - 1
            if slot >= 0 and last_user[slot] != row:
                last_user[slot] = row
                shared[row] += 1
                sharers[slot] += 1
    return shared, sharers, last_active, latest

"""Gather what memory holds on a user: pruned neighbours, linked notes, and where they lead."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidemem.operators import walk
from tidemem.operators.follow import Origin, follow, origins
from tidemem.operators.history import History
from tidemem.operators.prune import Neighbors, Scores, neighbor_pool, prune
from tidemem.operators.walk import Signal, Tally
from tidemem.schemas.rules import Rules
from tidemem.schemas.tables import Note, Relation, user_owner
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats
from tidemem.state.view import View


def _quotas(by_signal: dict[Signal, int]) -> Ints:
    return np.array([by_signal.get(signal, 0) for signal in Signal], np.int32)


_TWO_HOP_SEEDS = _quotas({Signal.CO_RECENT: 24})
_CANDIDATES_BY_SIGNAL = _quotas(
    {
        Signal.CO_RECENT: 60,
        Signal.CO_WALK: 40,
        Signal.CO_CLOSE: 40,
        Signal.CO_NEXT: 30,
        Signal.CO_COHORT: 60,
        Signal.SIMILAR_USERS: 30,
        Signal.PRUNED_USERS_LATELY: 30,
        Signal.TWO_HOPS: 60,
        Signal.TWO_HOPS_LATELY: 60,
        Signal.VIA_SIMILAR_ITEMS: 20,
        Signal.LINKED_USERS: 15,
        Signal.LINKED_AUDIENCES: 20,
        Signal.LINKED_ITEMS: 40,
    }
)
_CANDIDATES_BY_TREND_DAYS = {3: 30, 30: 50, 365: 30}


@dataclass(frozen=True, slots=True)
class Context:
    history: History
    interests: tuple[Note, ...]
    neighbors: Neighbors
    neighbor_scores: Scores
    origins: list[Origin]
    tally: Tally
    barred: NDArray[np.bool_]  # by item: had already, or not available


def gather(history: History, view: View, rules: Rules) -> Context:
    users_of, items_of = view.graph.users_of.edges, view.graph.items_of.edges
    user, now = history.user, history.now
    barred = view.catalogue.withdrawn[: len(view.catalogue)].copy()
    barred[history.had] = True
    tally = walk.new_tally(len(view.catalogue))

    def through_users(signal: Signal, users: Ints, weights: Floats) -> None:
        walk.add_items_of(tally, items_of, users, weights, now, signal.value)

    def through_items(signal: Signal, items: Ints, weights: Floats) -> None:
        through_users(
            signal, *walk.users_of_items(users_of, len(view.graph.users), user, items, weights, now)
        )

    walk.add_co_occurrence(
        tally, users_of, items_of, user, history.items, history.times, history.recency, now
    )
    seeds, sums = walk.best(tally, _TWO_HOP_SEEDS, barred)
    through_items(Signal.TWO_HOPS, seeds[sums > 0], _shares(sums[sums > 0]))

    pool = neighbor_pool(history, view)
    shared = pool.features["co_interactions"][pool.is_user]
    through_users(Signal.SIMILAR_USERS, pool.nodes[pool.is_user], _shares(shared**3))
    neighbors, scores = prune(pool, rules)
    is_user = neighbors.is_user
    through_users(Signal.PRUNED_USERS, neighbors.nodes[is_user], _shares(scores[is_user]))
    through_items(Signal.PRUNED_ITEMS, neighbors.nodes[~is_user], _shares(scores[~is_user]))

    interests = view.memory.of(user_owner(history.user_id))
    starts = list(origins(interests, history, view))
    ends = follow(starts, view)
    through_users(Signal.LINKED_USERS, *ends[Relation.SHARED_INTEREST])
    walk.add_items(tally, *ends[Relation.LEADS_TO], Signal.LINKED_AUDIENCES.value)
    similar, weights = ends[Relation.SIMILAR_ITEM]
    walk.add_items(tally, similar, weights, Signal.LINKED_ITEMS.value)
    through_items(Signal.VIA_SIMILAR_ITEMS, similar, _shares(weights))

    return Context(history, interests, neighbors, scores, starts, tally, barred)


def candidates(context: Context, view: View) -> NDArray[np.bool_]:
    """Mark a few hundred items worth scoring: the best by each signal, and what is trending."""
    marked = np.zeros_like(context.barred)
    items, sums = walk.best(context.tally, _CANDIDATES_BY_SIGNAL, context.barred)
    marked[items[sums > 0]] = True
    for days, count in _CANDIDATES_BY_TREND_DAYS.items():
        trending = view.graph.trending(context.history.now, days)
        marked[trending[~context.barred[trending]][:count]] = True
    return marked


def _shares(weights: Floats | Scores) -> Floats:
    positive = np.maximum(weights, 0)
    return np.asarray(positive / max(positive.sum(), 1e-12), np.float32)

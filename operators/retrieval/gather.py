"""Gather what memory holds on a user: pruned neighbours, linked notes, and where they lead."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.linking.follow import Origin, follow, origins
from tidemem.operators.pruning.rules import Neighbors, Scores, neighbor_pool, prune
from tidemem.operators.retrieval import walk
from tidemem.operators.retrieval.communities import community_of, popular_in
from tidemem.operators.retrieval.history import History
from tidemem.operators.retrieval.keywords import sharing_rare_words, words_in
from tidemem.operators.retrieval.walk import Signal, Tally
from tidemem.schemas.methods import Part
from tidemem.schemas.rules import Rules
from tidemem.schemas.tables import Note, Relation, user_owner
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats
from tidemem.state.view import View

Parts = frozenset[Part]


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
    }
)
_CANDIDATES_BY_PART: dict[Part, Ints] = {
    "keywords": _quotas({Signal.KEYWORDS_RARE: 50}),
    "links": _quotas({Signal.VIA_SIMILAR_ITEMS: 20, Signal.LINKED_ITEMS: 40}),
    "interest-links": _quotas({Signal.LINKED_USERS: 15, Signal.LINKED_AUDIENCES: 20}),
}
_CANDIDATES_BY_COMMUNITY = 70
_CANDIDATES_BY_TREND_DAYS = {3: 30, 30: 50, 365: 30}
_WORDED_ITEMS = 6


@dataclass(frozen=True, slots=True)
class Context:
    history: History
    parts: Parts
    interests: tuple[Note, ...]
    neighbors: Neighbors
    neighbor_scores: Scores
    origins: list[Origin]
    community: Floats | None
    tally: Tally
    barred: NDArray[np.bool_]  # by item: had already, or not available


def gather(history: History, view: View, rules: Rules, parts: Parts) -> Context:
    users_of, items_of = view.graph.users_of.edges, view.graph.items_of.edges
    user, now = history.user, history.now
    barred = view.catalogue.withdrawn[: len(view.catalogue)].copy()
    barred[history.ever] = True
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
    starts = list(origins(interests, history, view, parts))
    ends = follow(starts, view)
    if "interest-links" in parts:
        through_users(Signal.LINKED_USERS, *ends[Relation.SHARED_INTEREST])
        walk.add_items(tally, *ends[Relation.LEADS_TO], Signal.LINKED_AUDIENCES.value)
    if "links" in parts:
        similar, weights = ends[Relation.SIMILAR_ITEM]
        walk.add_items(tally, similar, weights, Signal.LINKED_ITEMS.value)
        through_items(Signal.VIA_SIMILAR_ITEMS, similar, _shares(weights))
    if "keywords" in parts:
        words = words_in(view.memory.keywords())
        own = words.of_item[history.items[:_WORDED_ITEMS]]
        sharing = sharing_rare_words(words, own, history.recency[:_WORDED_ITEMS])
        walk.add_items(tally, *sharing, Signal.KEYWORDS_RARE.value)
    community = community_of(history, view) if "communities" in parts else None

    return Context(history, parts, interests, neighbors, scores, starts, community, tally, barred)


def candidates(context: Context, view: View) -> NDArray[np.bool_]:
    """Mark a few hundred items worth scoring: the best by each signal, and what is trending."""
    marked = np.zeros_like(context.barred)
    items, sums = walk.best(context.tally, _candidate_quotas(context.parts), context.barred)
    marked[items[sums > 0]] = True
    if context.community is not None:
        now, count = context.history.now, _CANDIDATES_BY_COMMUNITY
        marked[popular_in(context.community, now, view, context.barred, count)] = True
    for days, count in _CANDIDATES_BY_TREND_DAYS.items():
        trending = view.graph.trending(context.history.now, days)
        marked[trending[~context.barred[trending]][:count]] = True
    return marked


@cache
def _candidate_quotas(parts: Parts) -> Ints:
    own = (quotas for part, quotas in _CANDIDATES_BY_PART.items() if part in parts)
    return sum(own, _CANDIDATES_BY_SIGNAL)


def _shares(weights: Floats | Scores) -> Floats:
    positive = np.maximum(weights, 0)
    return np.asarray(positive / max(positive.sum(), 1e-12), np.float32)

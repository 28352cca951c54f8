"""Gather what memory holds on a user: pruned neighbours, linked notes, and where they lead."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidemem.operators import walk
from tidemem.operators.history import History
from tidemem.operators.prune import Neighbors, Scores, neighbor_pool, prune
from tidemem.operators.walk import Signal, Tally
from tidemem.schemas.rules import Rules
from tidemem.schemas.settings import DAY
from tidemem.schemas.tables import Note, Relation, about_note_id, owner_id, user_owner
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats
from tidemem.state.view import View

FOLLOWED_NOTES = 4  # of the user's latest interests, and of their latest items' about notes
_NOTE_DECAY = 0.7
_TWO_HOP_SEEDS = 30

_CANDIDATES_BY_SIGNAL = {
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
_CANDIDATES_BY_TREND_DAYS = {3: 30, 30: 50, 365: 30}


@dataclass(frozen=True, slots=True)
class Path:
    """A link followed from one of the user's interests, or from one of their items."""

    origin: Note
    relation: Relation
    target: Note
    weight: float


@dataclass(frozen=True, slots=True)
class Context:
    history: History
    recency: Floats  # a weight for each of `history.items`
    interests: tuple[Note, ...]
    neighbors: Neighbors
    neighbor_scores: Scores
    paths: list[Path]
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
        through_users(signal, *walk.users_of_items(users_of, user, items, weights, now))

    recency = _recency(history)
    walk.add_co_occurrence(
        tally, users_of, items_of, user, history.items, history.times, recency, now
    )
    seeds, sums = walk.best(tally, Signal.CO_RECENT.value, _TWO_HOP_SEEDS, barred)
    through_items(Signal.TWO_HOPS, seeds, _shares(sums))

    pool = neighbor_pool(history, view)
    shared = pool.features["co_interactions"][pool.is_user]
    through_users(Signal.SIMILAR_USERS, pool.nodes[pool.is_user], _shares(shared**3))
    neighbors, scores = prune(pool, rules)
    is_user = neighbors.is_user
    through_users(Signal.PRUNED_USERS, neighbors.nodes[is_user], _shares(scores[is_user]))
    through_items(Signal.PRUNED_ITEMS, neighbors.nodes[~is_user], _shares(scores[~is_user]))

    interests = view.memory.of(user_owner(history.user_id))
    paths = _follow_links(interests, history, recency, view)
    through_users(Signal.LINKED_USERS, *_ends(paths, Relation.SHARED_INTEREST, view))
    walk.add_items(tally, *_ends(paths, Relation.LEADS_TO, view), Signal.LINKED_AUDIENCES.value)
    similar, weights = _ends(paths, Relation.SIMILAR_ITEM, view)
    walk.add_items(tally, similar, weights, Signal.LINKED_ITEMS.value)
    through_items(Signal.VIA_SIMILAR_ITEMS, similar, _shares(weights))

    return Context(history, recency, interests, neighbors, scores, paths, tally, barred)


def candidates(context: Context, view: View) -> Ints:
    """A few hundred items worth scoring: the best by each signal, and what is trending."""
    found = [
        walk.best(context.tally, signal.value, count, context.barred)[0]
        for signal, count in _CANDIDATES_BY_SIGNAL.items()
    ]
    for days, count in _CANDIDATES_BY_TREND_DAYS.items():
        trending = view.graph.trending(context.history.now, days)
        found.append(trending[~context.barred[trending]][:count])
    return np.unique(np.concatenate(found))


def _recency(history: History) -> Floats:
    """1 for the items of the last visit, falling with the visits and the days since."""
    times = history.times
    visits_back = np.cumsum(np.diff(times, prepend=times[:1]) < 0)
    days_back = (times[:1] - times) / DAY
    return np.asarray((0.8**visits_back + 14 / (14 + days_back)) / 2, np.float32)


def _follow_links(
    interests: tuple[Note, ...], history: History, recency: Floats, view: View
) -> list[Path]:
    notes, ids = view.memory.notes, view.catalogue.numbers.ids
    origins = [(note, _NOTE_DECAY**age) for age, note in enumerate(interests[:FOLLOWED_NOTES])]
    for item, weight in zip(history.items[:FOLLOWED_NOTES], recency.tolist(), strict=False):
        if about := notes.get(about_note_id(ids[item])):
            origins.append((about, weight))
    return [
        Path(origin, link.relation, target, weight * link.similarity**2)
        for origin, weight in origins
        for link in origin.links
        if (target := notes.get(link.note_id))  # it may have been retired since
    ]


def _ends(paths: list[Path], relation: Relation, view: View) -> tuple[Ints, Floats]:
    """The users or items that own the notes at the far end of one kind of link."""
    numbers = view.graph.users if relation == Relation.SHARED_INTEREST else view.catalogue.numbers
    chosen = [path for path in paths if path.relation == relation]
    return (
        np.array([numbers.find(owner_id(path.target.owner)) for path in chosen], np.int32),
        np.array([path.weight for path in chosen], np.float32),
    )


def _shares(weights: Floats | Scores) -> Floats:
    positive = np.maximum(weights, 0)
    return np.asarray(positive / max(positive.sum(), 1e-12), np.float32)

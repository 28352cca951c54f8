"""Why an item was recommended: the signals that lifted its score, and the notes behind them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import compress

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.operators.linking.follow import link_weight
from tidemem.operators.notes.extractive import shorten
from tidemem.operators.ranking.features import feature_names
from tidemem.operators.ranking.rank import Ranking
from tidemem.operators.retrieval.gather import Context, Parts
from tidemem.schemas.tables import Link, Note, Relation
from tidemem.state.adjacency import Edges, around
from tidemem.state.arrays import Ints
from tidemem.state.vectors import stack
from tidemem.state.view import View

_RELEVANT_FROM = 0.45  # the cosine below which a likeness is not worth citing
_ANSWERS_FROM = 0.35  # the same for an instruction, which is shorter than an item's text
_FOLLOWED = (Relation.SHARED_INTEREST, Relation.LEADS_TO, Relation.SIMILAR_ITEM)
_CITED_PATHS = 3
_COMPARED_ITEMS = 10  # at most 16, as each has a bit
_LATEST_USERS = 256
_LATEST_ITEMS = 1000
_NAME_CHARACTERS = 50


class Cause(StrEnum):
    CO_OCCURRENCE = "co-occurrence"
    NEIGHBORS = "neighbors"
    COMMUNITY = "community"
    NOTES = "notes"
    TEXT = "text"
    TREND = "trend"


_PREFIXES = {
    Cause.CO_OCCURRENCE: ("co_", "two_hops"),
    Cause.NEIGHBORS: ("pruned_", "similar_users"),
    Cause.COMMUNITY: ("community_",),
    Cause.NOTES: ("linked_", "via_", "interest_", "audience_", "keywords_"),
    Cause.TEXT: ("text_", "same_"),
    Cause.TREND: ("events_", "since_"),
}


@cache
def _columns(parts: Parts) -> NDArray[np.bool_]:
    """The features of each cause, after a row with none."""
    groups = ((), *_PREFIXES.values())
    return np.array([[[name.startswith(own) for name in feature_names(parts)]] for own in groups])


@dataclass(frozen=True, slots=True)
class Path:
    origin: Note
    link: Link
    target: Note


@dataclass(frozen=True, slots=True)
class Support:
    reason: str  # fit to show to the user: it draws on no other user's notes
    lifts: dict[Cause, float]  # the score lost if those features were a typical item's
    interest: Note | None  # the user's note nearest to the item
    paths: list[Path]  # links that led to the item
    neighbors: list[int]  # the pruned users who had it

    @property
    def notes(self) -> list[Note]:
        ends = (note for path in self.paths for note in (path.origin, path.target))
        return list({note.id: note for note in (self.interest, *ends) if note}.values())


def supports(ranking: Ranking, view: View) -> list[Support]:
    """One for each ranked item."""
    if not len(ranking.items):
        return []
    context, items = ranking.context, ranking.items
    interests, neighbors = (
        _nearest_interests(items, context, view),
        _neighbors(items, context, view),
    )
    phrases = _phrases(items, interests, neighbors, context, view)
    paths = _paths(items, context, view)
    found = []
    for at, lifts in enumerate(_lifts(ranking)):
        causes = sorted(phrases[at], key=lifts.__getitem__, reverse=True)
        worded = [phrases[at][cause] for cause in causes if lifts[cause] > 0]
        if ranking.likeness[at] >= _ANSWERS_FROM:
            worded.insert(0, "matches your request")
        reason = "; ".join(worded[:2]) or "something new to try"
        reason = reason[0].upper() + reason[1:]
        found.append(Support(reason, lifts, interests[at], paths[at], neighbors[at]))
    return found


def _lifts(ranking: Ranking) -> list[dict[Cause, float]]:
    typical = np.sort(ranking.ordinary, axis=0)[len(ranking.ordinary) // 2]
    without = np.where(_columns(ranking.context.parts), typical, ranking.features)
    scores = np.stack([ranking.network.scores(rows) for rows in without])
    return [dict(zip(_PREFIXES, row, strict=True)) for row in (scores[0] - scores[1:]).T.tolist()]


def _phrases(
    items: Ints,
    interests: list[Note | None],
    neighbors: list[list[int]],
    context: Context,
    view: View,
) -> list[dict[Cause, str]]:
    """For each item, words for the causes that have something to point at."""
    catalogue, history = view.catalogue, context.history

    @cache
    def name(place: int) -> str:
        own_id = catalogue.numbers.ids[history.items[place]]
        return shorten(catalogue.item(own_id).name, _NAME_CHARACTERS)

    found: list[dict[Cause, str]] = [{} for _ in items]

    def word(cause: Cause, applies: NDArray[np.bool_], phrase: Callable[[int], str]) -> None:
        for at in np.flatnonzero(applies).tolist():
            found[at][cause] = phrase(at)

    if len(history.items):
        own, graph = history.items[:_COMPARED_ITEMS], view.graph
        shared = _shared_users(graph.users_of.edges, len(graph.users), history.user, items, own)
        most = (shared * history.recency[: len(own)]).argmax(axis=1).tolist()
        word(
            Cause.CO_OCCURRENCE,
            shared.max(axis=1) > 0,
            lambda at: f"chosen by people who chose {name(most[at])}",
        )
        alike = catalogue.vectors[items] @ catalogue.vectors[history.items].T
        nearest = alike.argmax(axis=1).tolist()
        word(
            Cause.TEXT,
            alike.max(axis=1) >= _RELEVANT_FROM,
            lambda at: f"similar to {name(nearest[at])}",
        )
    if context.community is not None:
        is_theirs = view.graph.communities()[items] @ context.community >= _RELEVANT_FROM
        word(Cause.COMMUNITY, is_theirs, lambda _: "chosen in your community")
    is_trending = (items[:, None] == view.graph.trending(history.now, 30)).any(axis=1)
    word(Cause.TREND, is_trending, lambda _: "popular lately")
    for phrases, interest, users in zip(found, interests, neighbors, strict=True):
        if users:
            phrases[Cause.NEIGHBORS] = "chosen by people with a history like yours"
        if interest and (topics := interest.tags or interest.keywords):
            phrases[Cause.NOTES] = f"fits your interest in {topics[0]}"
    return found


def _neighbors(items: Ints, context: Context, view: View) -> list[list[int]]:
    users = context.neighbors.nodes[context.neighbors.is_user]
    had = _had(view.graph.items_of.edges, users, items, _LATEST_ITEMS)
    return [list(compress(users.tolist(), row)) for row in had.T.tolist()]


def _nearest_interests(items: Ints, context: Context, view: View) -> list[Note | None]:
    """By what the item is and by what its audience came from, in equal parts."""
    if not context.interests:
        return [None] * len(items)
    vectors = stack([note.vector for note in context.interests], view.catalogue.dimension)
    alike = (view.catalogue.vectors[items] + view.memory.item_vectors()[items]) @ vectors.T / 2
    return [
        context.interests[at] if best >= _RELEVANT_FROM else None
        for at, best in zip(alike.argmax(axis=1).tolist(), alike.max(axis=1).tolist(), strict=True)
    ]


def _paths(items: Ints, context: Context, view: View) -> list[list[Path]]:
    """The strongest of the followed links that end at each item, or at a user who had it."""
    owners, notes = view.memory.owner_numbers, view.memory.notes
    followed = [
        (link_weight(weight, link), origin, link)
        for origin, weight in context.origins
        for link in origin.links
        if link.relation in _FOLLOWED and link.note_id in owners
    ]
    followed.sort(key=lambda way: -way[0])
    ends = np.array([owners[link.note_id] for _, _, link in followed], np.int32)
    is_user = np.array([link.relation == Relation.SHARED_INTEREST for _, _, link in followed], bool)
    reaches = items[:, None] == ends
    reaches[:, is_user] = _had(view.graph.users_of.edges, items, ends[is_user], _LATEST_USERS)
    return [
        [Path(origin, link, notes[link.note_id]) for _, origin, link in compress(followed, row)][
            :_CITED_PATHS
        ]
        for row in reaches.tolist()
    ]


@njit(cache=True)
def _had(edges: Edges, nodes: Ints, targets: Ints, latest: int) -> NDArray[np.bool_]:
    """For each node, which of the targets its latest edges lead to."""
    had = np.zeros((len(nodes), len(targets)), np.bool_)
    for row, node in enumerate(nodes):
        for edge in range(*around(edges, node, np.inf, latest)):
            for column in range(len(targets)):
                had[row, column] |= edges.targets[edge] == targets[column]
    return had


@njit(cache=True)
def _shared_users(users_of: Edges, user_count: int, user: int, items: Ints, own: Ints) -> Ints:
    """For each item, how many other users it shares with each of the user's own."""
    shared, own_had = np.zeros((len(items), len(own)), np.int32), np.zeros(user_count, np.uint16)
    for bit, item in enumerate(own):
        for edge in range(*around(users_of, item, np.inf, _LATEST_USERS)):
            own_had[users_of.targets[edge]] |= 1 << bit
    for row, item in enumerate(items):
        first, end = around(users_of, item, np.inf, _LATEST_USERS)
        others = users_of.targets[first:end]
        for other in np.unique(others[(own_had[others] > 0) & (others != user)]):
            for bit in range(len(own)):
                shared[row, bit] += own_had[other] >> bit & 1
    return shared

"""What the ranker knows of each candidate, scaled to lie near 0 to 1."""

import bisect
import math
from functools import cache
from itertools import accumulate, chain, pairwise

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.operators.pruning.overlap import category_jaccard
from tidemem.operators.pruning.rules import PROFILE_ITEMS, memory_vector
from tidemem.operators.retrieval.communities import HEAT_DAYS, SHARPNESS
from tidemem.operators.retrieval.gather import Context, Parts
from tidemem.operators.retrieval.keywords import cosines, words_in
from tidemem.operators.retrieval.walk import Signal
from tidemem.schemas.methods import Part
from tidemem.schemas.settings import DAY
from tidemem.state.adjacency import Edges, around, first_from
from tidemem.state.arrays import Ints, Times
from tidemem.state.vectors import Floats, stack, unit
from tidemem.state.view import View

_WINDOW_DAYS = (1.0, 3.0, 10.0, 30.0, 120.0)
_COMPARED_ITEMS = 12
_COMPARED_INTERESTS = 4
_SAMPLED_USERS = 8

_WALKS = tuple(signal.name.lower() for signal in Signal)
_ACTIVITY = (
    *(f"events_{days:.0f}d" for days in _WINDOW_DAYS),
    "events_ever",
    "since_last_event",
    "since_first_event",
    "users_activity",
)
_TEXT = (
    "text_last",
    "text_recent",
    "text_best",
    "text_best_recent",
    "same_brand",
    "same_brand_last",
    "same_categories",
    "described",
)
_NOTES = (
    "interest_best",
    "interest_latest",
    "interest_mean",
    "audience_last",
    "audience_mean",
)
_USER = (
    "history_length",
    "idle",
    "visit_size",
    "recent_events",
    "own_items_heat",
    "own_items_size",
    "interests",
)
_KEYWORDS = ("keywords_best", "keywords_best_recent", "keywords_recent", "keywords_interest")
_COMMUNITY = ("community_mean", "community_last", "community_best", "community_heat")
# Stored weights keep their own among these, in this order.
_GROUPS = (_WALKS, _ACTIVITY, _TEXT, _NOTES, _USER, _KEYWORDS, _COMMUNITY)
_FEATURES = tuple(chain(*_GROUPS))
_SPANS = [slice(*span) for span in pairwise(accumulate(map(len, _GROUPS), initial=0))]
_PREFIXES: dict[Part, tuple[str, ...]] = {
    "notes": ("interest", "audience_"),
    "keywords": ("keywords_",),
    "links": ("linked_items", "via_similar_items"),
    "interest-links": ("linked_users", "linked_audiences"),
    "communities": ("community_",),
}
_HEAT = _ACTIVITY.index(f"events_{HEAT_DAYS}d")
_LATELY, _EVER = _ACTIVITY.index("events_10d"), _ACTIVITY.index("events_ever")

# Sums span orders of magnitude, so the ranker reads log(1 + sum / floor).
_FLOORS = np.full(len(Signal), 0.03, np.float32)
_FLOORS[Signal.CO_WALK] = 0.001
_FLOORS[Signal.SIMILAR_USERS : Signal.VIA_SIMILAR_ITEMS_LATELY + 1] = 0.002


@cache
def feature_names(parts: Parts) -> tuple[str, ...]:
    unread = tuple(start for part, own in _PREFIXES.items() if part not in parts for start in own)
    return tuple(name for name in _FEATURES if not name.startswith(unread))


@cache
def parts_behind(names: tuple[str, ...]) -> Parts:
    return frozenset(p for p, own in _PREFIXES.items() if any(n.startswith(own) for n in names))


@cache
def _columns(parts: Parts) -> NDArray[np.intp]:
    return np.flatnonzero(np.isin(_FEATURES, feature_names(parts)))


def features(context: Context, items: Ints, view: View) -> Floats:
    """A row per item, with a column for each of the context's `feature_names`."""
    graph, tally, history = view.graph, context.tally, context.history
    rows = np.zeros((len(items), len(_FEATURES)), np.float32)
    walks, activity, text, notes, user, keywords, community = (rows[:, span] for span in _SPANS)
    walks[:] = np.log1p(tally.sums.take(tally.rows[items], axis=0) / _FLOORS) / 3
    activity[:] = _activity(graph.users_of.edges, graph.items_of.edges, items, history.now)
    text[:, -1] = view.catalogue.described[items]
    vectors = view.catalogue.vectors.take(items, axis=0)
    if "notes" in context.parts:
        _notes(notes, context, items, vectors, view)
    if len(history.items):
        _text(text, context, items, vectors, view)
        user[:] = _user(context, view)
        if "keywords" in context.parts:
            _keywords(keywords, context, items, view)
        if context.community is not None:
            own, heat = history.items[:_COMPARED_ITEMS], activity[:, _HEAT]
            _community(community, graph.communities(), context.community, own, items, heat)
    return rows.take(_columns(context.parts), axis=1)


@njit(cache=True)
def _activity(users_of: Edges, items_of: Edges, items: Ints, now: float) -> Floats:
    windows = len(_WINDOW_DAYS)
    columns = np.zeros((len(items), windows + 4), np.float32)
    for row in range(len(items)):
        item = items[row]
        if users_of.size[item] == 0:
            continue
        for column in range(windows):
            reach = _WINDOW_DAYS[column] * DAY
            until = first_from(users_of, item, now + reach)
            columns[row, column] = np.log1p(until - first_from(users_of, item, now - reach)) / 2
        columns[row, windows] = np.log1p(users_of.size[item]) / 3
        before = max(first_from(users_of, item, now) - 1, users_of.start[item])
        columns[row, windows + 1] = np.log1p(abs(now - users_of.times[before]) / DAY) / 4
        age = now - users_of.times[users_of.start[item]]
        columns[row, windows + 2] = np.log1p(max(age, 0.0) / DAY) / 5
        first, end = around(users_of, item, now, _SAMPLED_USERS)
        product = 1.0
        for edge in range(first, end):
            product *= items_of.size[users_of.targets[edge]]
        columns[row, windows + 3] = np.log(product) / (end - first) / 2
    return columns


def _text(columns: Floats, context: Context, items: Ints, vectors: Floats, view: View) -> None:
    catalogue, history = view.catalogue, context.history
    own = history.items[:_COMPARED_ITEMS]
    alike = vectors @ catalogue.vectors.take(own, axis=0).T
    _compare_text(columns, alike, catalogue.brands, own, history.times, history.recency, items)
    columns[:, -2] = category_jaccard(catalogue.categories, own[:PROFILE_ITEMS], items[:, None])


@njit(cache=True, error_model="numpy")
def _compare_text(
    columns: Floats,
    alike: Floats,
    brands: Ints,
    own: Ints,
    times: Times,
    recency: Floats,
    items: Ints,
) -> None:
    weight = recency[: len(own)].sum()
    for row, item in enumerate(items):
        last = best = best_recent = -np.inf
        total = same_brand = same_brand_last = 0.0
        for at in range(len(own)):
            cosine = alike[row, at]
            if times[at] == times[0]:
                last = max(last, cosine)
            total += cosine * recency[at]
            best, best_recent = max(best, cosine), max(best_recent, cosine**3 * recency[at])
            if brands[item] and brands[item] == brands[own[at]]:
                same_brand, same_brand_last = same_brand + 1, max(same_brand_last, recency[at])
        for column, value in enumerate((last, total / weight, best, best_recent)):
            columns[row, column] = 2 * value
        columns[row, 4], columns[row, 5] = np.log1p(same_brand), same_brand_last


def _notes(columns: Floats, context: Context, items: Ints, vectors: Floats, view: View) -> None:
    history, catalogue = context.history, view.catalogue
    own = memory_vector(history, view)
    if context.interests:
        alike = stack([note.vector for note in context.interests], catalogue.dimension) @ vectors.T
        columns[:, 0], columns[:, 1], columns[:, 2] = alike.max(axis=0), alike[0], vectors @ own
    last_visit = unit(catalogue.vectors[history.items[history.times == history.times[:1]]].sum(0))
    audiences = view.memory.item_vectors().take(items, axis=0)
    columns[:, 3], columns[:, 4] = audiences @ last_visit, audiences @ own
    columns *= 2


def _keywords(columns: Floats, context: Context, items: Ints, view: View) -> None:
    history, keywords = context.history, view.memory.keywords()
    own = history.items[:_COMPARED_ITEMS]
    interests = context.interests[:_COMPARED_INTERESTS] if "notes" in context.parts else ()
    notes = np.concatenate(
        (keywords.of_item[own], keywords.rows_of([n.keywords for n in interests]))
    )
    _compare_words(columns, cosines(words_in(keywords), notes, items), history.recency[: len(own)])


@njit(cache=True, error_model="numpy")
def _compare_words(columns: Floats, alike: Floats, recency: Floats) -> None:
    """`alike` has a column for each of the user's items, and then for each interest."""
    weight = recency.sum()
    for row in range(len(alike)):
        best = best_recent = total = interest = 0.0
        for at in range(len(recency)):
            recent = alike[row, at] * recency[at]
            best, best_recent = max(best, alike[row, at]), max(best_recent, recent)
            total += recent
        for at in range(len(recency), alike.shape[1]):
            interest = max(interest, alike[row, at])
        for column, value in enumerate((best, best_recent, total / weight, interest)):
            columns[row, column] = 2 * np.sqrt(value)


@njit(cache=True)
def _community(
    columns: Floats, directions: Floats, community: Floats, own: Ints, items: Ints, heat: Floats
) -> None:
    for row, item in enumerate(items):
        mean, best = _dot(directions[item], community), -1.0
        for other in own:
            best = max(best, _dot(directions[item], directions[other]))
        last = _dot(directions[item], directions[own[0]])
        hot = max(mean, 0.0) ** SHARPNESS * heat[row]
        for column, value in enumerate((mean, last, best, hot)):
            columns[row, column] = 2 * value


@njit(cache=True, fastmath={"reassoc"})  # the products are on a grid, and add exactly in any order
def _dot(first: Floats, second: Floats) -> float:
    total = np.float32(0)
    for axis in range(len(first)):
        total += first[axis] * second[axis]
    return np.float64(total)


def _user(context: Context, view: View) -> tuple[float, ...]:
    history, graph = context.history, view.graph
    days = ((history.now - history.times) / DAY).tolist()
    own = _activity(graph.users_of.edges, graph.items_of.edges, history.items[:5], history.times[0])
    means = own.sum(axis=0) / len(own)
    return (
        math.log1p(history.events) / 2,
        math.log1p(days[0]) / 3,
        math.log1p(days.count(days[0])) / 2,
        math.log1p(bisect.bisect(days, 30)) / 2,
        means[_LATELY],
        means[_EVER],
        len(context.interests) / 8,
    )

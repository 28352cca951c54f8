"""What the ranker knows of each candidate, scaled to lie near 0 to 1."""

import numpy as np
from numba import njit

from tidemem.operators.gather import Context
from tidemem.operators.overlap import category_jaccard
from tidemem.operators.prune import PROFILE_ITEMS, memory_vector
from tidemem.operators.walk import Signal
from tidemem.schemas.settings import DAY
from tidemem.state.adjacency import Edges, around, first_from
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats, stack, unit
from tidemem.state.view import View

_WINDOW_DAYS = (1.0, 3.0, 10.0, 30.0, 120.0)
_COMPARED_ITEMS = 12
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
FEATURES = _WALKS + _ACTIVITY + _TEXT + _NOTES + _USER

# Sums span orders of magnitude, so the ranker reads log(1 + sum / floor).
_FLOORS = np.full(len(Signal), 0.03, np.float32)
_FLOORS[Signal.CO_WALK] = 0.001
_FLOORS[Signal.SIMILAR_USERS : Signal.VIA_SIMILAR_ITEMS_LATELY + 1] = 0.002


def features(context: Context, items: Ints, view: View) -> Floats:
    """A row per item, with a column for each name in `FEATURES`."""
    graph, tally = view.graph, context.tally
    vectors = view.catalogue.vectors[items]
    user = _user(context, view)
    return np.concatenate(
        (
            np.log1p(tally.sums[tally.rows[items]] / _FLOORS) / 3,
            _activity(graph.users_of.edges, graph.items_of.edges, items, context.history.now),
            _text(context, items, vectors, view),
            _notes(context, items, vectors, view),
            np.broadcast_to(user, (len(items), len(user))),
        ),
        axis=1,
        dtype=np.float32,
    )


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


def _text(context: Context, items: Ints, vectors: Floats, view: View) -> Floats:
    catalogue, history = view.catalogue, context.history
    columns = np.zeros((len(_TEXT), len(items)), np.float32)
    columns[-1] = catalogue.described[items]
    if len(history.items):
        own, recency = history.items[:_COMPARED_ITEMS], history.recency[:_COMPARED_ITEMS, None]
        last_visit = history.times[:_COMPARED_ITEMS] == history.times[0]
        similarities = catalogue.vectors[own] @ vectors.T
        brands = catalogue.brands[items]
        same_brand = (catalogue.brands[own, None] == brands) & (brands > 0)
        columns[:-1] = (
            2 * similarities[last_visit].max(axis=0),
            2 * (similarities * recency).sum(axis=0) / recency.sum(),
            2 * similarities.max(axis=0),
            2 * (similarities**3 * recency).max(axis=0),
            np.log1p(same_brand.sum(axis=0)),
            (same_brand * recency).max(axis=0),
            category_jaccard(catalogue.categories, own[:PROFILE_ITEMS], items.reshape(-1, 1)),
        )
    return columns.T


def _notes(context: Context, items: Ints, vectors: Floats, view: View) -> Floats:
    history, catalogue = context.history, view.catalogue
    columns = np.zeros((len(_NOTES), len(items)), np.float32)
    own = memory_vector(history, view)
    if context.interests:
        interests = stack((note.vector for note in context.interests), catalogue.dimension)
        similarities = interests @ vectors.T
        columns[:3] = similarities.max(axis=0), similarities[0], vectors @ own
    last_visit = unit(catalogue.vectors[history.items[history.times == history.times[:1]]].sum(0))
    columns[3:] = np.stack((last_visit, own)) @ view.memory.item_vectors()[items].T
    return 2 * columns.T


def _user(context: Context, view: View) -> Floats:
    history, graph = context.history, view.graph
    if not len(history.items):
        return np.zeros(len(_USER), np.float32)
    days = (history.now - history.times) / DAY
    own = _activity(graph.users_of.edges, graph.items_of.edges, history.items[:5], history.times[0])
    return np.array(
        (
            np.log1p(len(history.had)) / 2,
            np.log1p(days[0]) / 3,
            np.log1p((days == days[0]).sum()) / 2,
            np.log1p((days <= 30).sum()) / 2,
            own[:, _ACTIVITY.index("events_10d")].mean(),
            own[:, _ACTIVITY.index("events_ever")].mean(),
            len(context.interests) / 8,
        ),
        np.float32,
    )

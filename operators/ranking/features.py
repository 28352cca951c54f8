"""What the ranker knows of each candidate."""

import numpy as np

from tidemem.operators.likeness import Blends
from tidemem.operators.ranking import activity, collaborative, content, notes, returning
from tidemem.operators.ranking.columns import CHEAP_COLUMNS, COLUMNS, FEATURES
from tidemem.operators.retrieval.candidates import Reads
from tidemem.operators.retrieval.contexts import UserContexts
from tidemem.state.arrays import Ints, Lists, Record, Records
from tidemem.state.kernels import clear, kernel, new_record, number
from tidemem.state.shared.clock import elapsed_at
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats

_PER_FLOOR = np.array([1 / feature.floor for feature in FEATURES], np.float32)
_PER_SPREAD = np.array([1 / feature.spread for feature in FEATURES], np.float32)
_LEAST = np.float32(0.25)  # of what a logarithm is taken of, as a cosine can be negative


def cheap_features(contexts: UserContexts, lists: Lists, shared: Items, reads: Reads) -> Floats:
    """Return the first `CHEAP_COLUMNS` of each listed item's features."""
    rows = np.empty((len(lists.items), CHEAP_COLUMNS), np.float32)
    _measure_cheap(rows, contexts, lists, shared, reads, *_rooms())
    return _scaled(rows)


def features(
    cheap: Floats,
    contexts: UserContexts,
    retrieved: Records,
    lists: Lists,
    shared: Items,
    reads: Reads,
) -> Floats:
    """Return all of each listed item's features. The columns of a part that is not read are 0."""
    rows = np.empty((len(lists.items), COLUMNS), np.float32)
    blends = Blends.of(shared.metadata.texts.codes.shape[1])
    _measure_rest(rows, contexts, retrieved, lists, shared, reads, *_rooms(), blends)
    _scaled(rows)[:, :CHEAP_COLUMNS] = cheap
    return rows


def _rooms() -> tuple[Record, Record]:
    return new_record(content.ROOM), new_record(notes.ROOM)


def _scaled(rows: Floats) -> Floats:
    np.log(rows, out=rows)  # NumPy's is vectorised, and Numba's is not
    _scale(rows)
    return rows


@kernel
def _measure_cheap(
    measures: Floats,
    contexts: UserContexts,
    lists: Lists,
    shared: Items,
    reads: Reads,
    room: Record,
    notes_room: Record,
) -> None:
    slots, item_rows = shared.scratch.slots, shared.rows
    for query in range(len(contexts.users)):
        first, end = lists.starts[query], lists.starts[query + 1]
        items = lists.items[first:end]
        rows = measures[first:end]
        history = contexts.histories[query]
        kept = contexts.neighbors[query, : contexts.neighbor_counts[query]]
        elapsed = elapsed_at(shared.clock[0], history["now"])
        rows[:] = 0

        if reads.collaborative:
            number(items, slots)
            collaborative.own_lists(rows, slots, history, kept, elapsed, item_rows)
            clear(items, slots)
        activity.of_items(rows, items, history, elapsed, item_rows.counters, shared.clock[0])
        if reads.notes:
            notes.by_mean_vector(rows, items, history, shared.concepts.vectors, notes_room)
        if reads.keywords:
            content.keywords(rows, items, history, shared.words, shared.scratch.word_slots, room)
        if reads.communities:
            collaborative.community(rows, items, history, item_rows.communities, room["community"])
        _finish(rows, items, contexts, query, shared.concepts.of_item)


@kernel
def _measure_rest(
    measures: Floats,
    contexts: UserContexts,
    retrieved: Records,
    lists: Lists,
    shared: Items,
    reads: Reads,
    room: Record,
    notes_room: Record,
    blends: Blends,
) -> None:
    slots, item_rows, concepts = shared.scratch.slots, shared.rows, shared.concepts
    for query in range(len(contexts.users)):
        first, end = lists.starts[query], lists.starts[query + 1]
        items = lists.items[first:end]
        rows = measures[first:end]
        history = contexts.histories[query]
        kept = contexts.neighbors[query, : contexts.neighbor_counts[query]]
        owns = contexts.own[contexts.own_from[query] : contexts.own_from[query + 1]]
        elapsed = elapsed_at(shared.clock[0], history["now"])
        rows[:] = 0

        number(items, slots)
        if reads.collaborative:
            collaborative.far_lists(rows, slots, history, retrieved[query], elapsed, item_rows)
            collaborative.kept_users(rows, slots, history, kept)
        returning.own_items(rows, slots, owns, history, item_rows.counters, shared.clock[0])
        clear(items, slots)

        activity.of_user(rows, history, elapsed, item_rows.counters)
        if reads.collaborative:
            content.text(rows, items, history, shared.metadata, room, blends)
        if reads.notes:
            known = (contexts.covers[query], concepts, reads.links, shared.scratch.concept_slots)
            notes.by_concepts(rows, items, history, retrieved[query], *known, notes_room)
            notes.by_vectors(rows, items, history, retrieved[query], concepts.vectors, notes_room)
            notes.by_words(rows, items, contexts, query, shared.metadata.texts)
        if reads.communities:
            collaborative.nearest_community(rows, items, history, item_rows.communities)
        _finish(rows, items, contexts, query, concepts.of_item)


@kernel
def _finish(
    rows: Floats, items: Ints, contexts: UserContexts, query: int, concepts_of: Ints
) -> None:
    """Apply the user's removals, and turn each measure into what its logarithm is taken of."""
    concepts, starts = contexts.removed
    removed = concepts[starts[query] : starts[query + 1]]
    notes.as_for_a_stranger(rows, items, removed, concepts_of)
    for row in rows:
        _raise(row, 0, CHEAP_COLUMNS)  # constant bounds let the loops be unrolled
        if len(row) == COLUMNS:
            _raise(row, CHEAP_COLUMNS, COLUMNS)


@kernel
def _raise(row: Floats, first: int, end: int) -> None:
    for column in range(first, end):
        raised = np.float32(1) + row[np.uint32(column)] * _PER_FLOOR[np.uint32(column)]
        row[np.uint32(column)] = raised if raised > _LEAST else _LEAST


@kernel
def _scale(rows: Floats) -> None:
    for row in rows:
        for column in range(CHEAP_COLUMNS):
            row[column] *= _PER_SPREAD[column]
        if len(row) == COLUMNS:
            for column in range(CHEAP_COLUMNS, COLUMNS):
                row[column] *= _PER_SPREAD[column]

"""Noticing a change of taste: a user's latest items are alike, but unlike their earlier ones.

The test reads only the view, so it has no state of its own to store, lose or erase.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.history import LATEST_ITEMS
from tidemem.operators.notes.derived import notes_of_user
from tidemem.operators.pruning.item_lists import place_in
from tidemem.operators.retrieval.contexts import user_contexts
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Note, NoteKind
from tidemem.schemas.wire import Drift, NoteShift
from tidemem.state.arrays import Ints, Record
from tidemem.state.kernels import kernel
from tidemem.state.shared.item_rows import Edge, ItemRows, span_of
from tidemem.state.vectors import Floats, unit
from tidemem.state.view import View

_WINDOW = 16
_FEWEST_EARLIER, _FEWEST_LATEST, _MOST_LATEST = 3, 2, 4
_FEWEST = _FEWEST_EARLIER + _FEWEST_LATEST
_BUCKETS = 2048
_TEXT_WEIGHT = 0.1
_SAME_TASTE = 0.2  # likeness beyond this, as of two sizes of one product, says no more
_NOISE = 0.05
_USUAL_OF = 64  # events
_TELLING_SHIFT = 0.25
_SHOWN_NOTES = 3


class _Center(NamedTuple):
    """What any two items have in common."""

    text: Floats
    sketch: Floats  # in a small catalogue, most of it


def drifts(
    choices: Sequence[Event], visits: Mapping[str, Sequence[Event]], view: View, settings: Settings
) -> Iterator[Drift]:
    """Yield an alarm for each user whose new choices show a change of taste.

    `visits` has each user's events that the view has yet to store, the choices among them.
    """
    triggers: dict[str, dict[float, str]] = {}  # by user and time, an event's id
    for event in choices if settings.drift.detect else ():
        if len(view.users.history(event.user_id)) + len(visits[event.user_id]) >= _FEWEST:
            triggers.setdefault(event.user_id, {})[event.timestamp] = event.event_id
    if not triggers:
        return
    center = _Center(view.catalogue.mean_vector(), _usual_sketch(view))
    queries = [Query("", id_, None, 0, unobserved=tuple(visits[id_])) for id_ in triggers]
    for query, history in zip(
        queries, user_contexts(queries, view, settings).histories, strict=True
    ):
        if history["count"] >= _FEWEST:
            yield from _alarms(query, triggers[query.user_id], history, view, center, settings)


def _alarms(
    query: Query,
    triggers: Mapping[float, str],
    history: Record,
    view: View,
    center: _Center,
    settings: Settings,
) -> Iterator[Drift]:
    """Yield an alarm at each new visit that is the first in a while to reach the threshold."""
    latest = slice(min(history["count"], _WINDOW) - 1, None, -1)
    items, times = history["items"][latest].copy(), history["times"][latest].tolist()
    counted = view.users.history(query.user_id)["target"][-LATEST_ITEMS:].copy()
    likeness, quiet_until = _likeness(items, counted, view, center), 0
    for count in {time: count for count, time in enumerate(times, 1)}.values():
        score, earlier = _contrast(likeness, count)
        if score < settings.drift.threshold:
            continue
        is_new = count > quiet_until and times[count - 1] in triggers
        quiet_until = count + _MOST_LATEST
        if is_new:
            notes = notes_of_user(query.user_id, view, settings, query.unobserved)
            ids = [view.catalogue.numbers.ids[item] for item in items[:count].tolist()]
            shifts = _shifts(notes, ids[:earlier], ids[earlier:])
            rose = [s for s in shifts[::-1] if s.after - s.before >= _TELLING_SHIFT]
            faded = [s for s in shifts if s.before - s.after >= _TELLING_SHIFT]
            yield Drift(
                user_id=query.user_id,
                timestamp=times[count - 1],
                trigger=triggers[times[count - 1]],
                score=round(score, 4),
                rose=tuple(rose[:_SHOWN_NOTES] or [_by_item(items[count - 1], 0, view)]),
                faded=tuple(faded[:_SHOWN_NOTES] or [_by_item(items[earlier - 1], 1, view)]),
            )


def _likeness(items: Ints, own: Ints, view: View, center: _Center) -> Floats:
    """Return how alike the items are: mostly by their co-occurrences, and a little by text."""
    catalogue, sketch = view.catalogue, _sketches(items, own, view)
    _center(sketch, center.sketch)
    texts = unit(catalogue.vectors(items) - center.text) * catalogue.described[items, None]
    return np.asarray(np.minimum(sketch @ sketch.T + _TEXT_WEIGHT * texts @ texts.T, _SAME_TASTE))


def _usual_sketch(view: View) -> Floats:
    latest = view.shared.latest[: view.shared.clock["events"][0]]
    sample = latest[:: len(latest) // _USUAL_OF + 1].copy()
    return np.asarray(_sketches(sample, sample[:0], view).sum(axis=0) / max(len(sample), 1))


def _sketches(items: Ints, own: Ints, view: View) -> Floats:
    """Return a count sketch of what each item's users also had."""
    sketch = np.zeros((len(items), _BUCKETS), np.float32)
    _sketch(items, own, view.shared.rows, view.catalogue.hashes.view(np.int64), sketch)
    return sketch


@kernel
def _sketch(
    items: Ints, own: Ints, rows: ItemRows, hashes: NDArray[np.int64], buckets: Floats
) -> None:
    """Hash the signed roots of the counts in each item's list into a unit vector of buckets.

    What the user added to them, by having `own`, is left out.
    """
    for row, item in enumerate(items):
        counters, is_had = rows.counters[item], place_in(own, len(own), item) >= 0
        _add(buckets[row], hashes[item], counters["ever"] - is_had)
        first, end = span_of(rows, item)
        for edge in range(first, end):
            other = rows.neighbors[edge]
            is_own = is_had and place_in(own, len(own), other) >= 0
            _add(buckets[row], hashes[other], rows.edge_weights[edge, Edge.USERS] - is_own)
        _make_unit(buckets[row])


@kernel
def _center(sketches: Floats, usual: Floats) -> None:
    for sketch in sketches:
        is_known = False
        for bucket in range(_BUCKETS):
            is_known |= sketch[bucket] != 0
            sketch[bucket] -= usual[bucket]
        if not is_known:
            sketch[:] = 0
        _make_unit(sketch)


@kernel
def _make_unit(buckets: Floats) -> None:
    """Do as `unit` does, but in place, since this runs for every user of every batch."""
    squares = np.float32(0)
    for bucket in range(_BUCKETS):
        squares += buckets[bucket] * buckets[bucket]
    scale = np.float32(2048) / max(np.sqrt(squares), np.float32(1e-12))
    for bucket in range(_BUCKETS):
        buckets[bucket] = np.rint(buckets[bucket] * scale) * np.float32(1 / 2048)


@kernel
def _add(buckets: Floats, hashed: int, users: float) -> None:
    buckets[hashed % _BUCKETS] += np.sqrt(max(users, 0.0)) * (1 if hashed < 0 else -1)


@kernel
def _contrast(likeness: Floats, count: int) -> tuple[float, int]:
    """Return the score of the best cut of the first `count` items, and how many precede it."""
    best, cut = 0.0, 0
    for latest in range(_FEWEST_LATEST, min(_MOST_LATEST, count - _FEWEST_EARLIER) + 1):
        earlier = count - latest
        within = between = 0.0
        for row in range(count):
            for column in range(row):
                if column < earlier <= row:
                    between += likeness[row, column] / (earlier * latest)
                else:  # each part's mean counts for half
                    size = earlier if row < earlier else latest
                    within += likeness[row, column] / (size * (size - 1))
        gap = (within - between) / (abs(within) + abs(between) + _NOISE)
        score = gap * (earlier * latest / count) ** 0.5
        if score > best:
            best, cut = score, earlier
    return best, cut


def _by_item(item: int, before: float, view: View) -> NoteShift:
    """Name a shift by an item, for when notes do not show it, as after a move to another city."""
    return NoteShift(
        "", 0, f"What goes with {view.catalogue.name_of(item, 60)}", before, 1 - before
    )


def _shifts(notes: Sequence[Note], earlier: Sequence[str], later: Sequence[str]) -> list[NoteShift]:
    """Return each note's share of the items before and after. Those that faded most come first."""

    def share(note: Note, part: Sequence[str]) -> float:
        return round(len({source.item_id for source in note.sources} & set(part)) / len(part), 3)

    shifts = (
        NoteShift(note.id, note.version, note.text, share(note, earlier), share(note, later))
        for note in notes
        if note.kind == NoteKind.INTEREST
    )
    return sorted(shifts, key=lambda shift: (shift.after - shift.before, shift.id))

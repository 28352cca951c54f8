"""Noticing a change of taste: a user's latest items are alike, but unlike their earlier ones.

The test reads only the view, so it has no state of its own to store, lose or erase.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.notes.extractive import shorten
from tidemem.operators.notes.merge import Revision
from tidemem.operators.pruning.item_lists import place_in
from tidemem.operators.retrieval.askers import askers_of
from tidemem.schemas.feedback import Effect
from tidemem.schemas.messages import MemoryJob, Query
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Note, Origin, Stance, is_user, owner_id
from tidemem.schemas.wire import Drift, NoteShift
from tidemem.state.arrays import Ints, Record
from tidemem.state.kernels import kernel
from tidemem.state.shared.item_rows import ItemRows, Tie
from tidemem.state.vectors import Floats, stack, unit
from tidemem.state.view import View

_WINDOW = 16
_FEWEST_EARLIER, _FEWEST_LATEST, _MOST_LATEST = 3, 2, 4
_BUCKETS = 2048
_TEXT_WEIGHT = 0.1
_SAME_TASTE = 0.2  # likeness beyond this, as of two sizes of one product, says no more
_NOISE = 0.05
_CENTERED_ON = 512
_USUAL_OF = 64  # events
_TELLING_SHIFT = 0.25
_SHOWN_NOTES = 3


class _Center(NamedTuple):
    """What any two items have in common."""

    text: Floats
    company: Floats  # in a small catalogue, most of it


def drifts(revisions: Sequence[Revision], view: View, settings: Settings) -> Iterator[Drift]:
    users = [r for r in revisions if settings.drift.detect and _may_have_drifted(r.job, view)]
    if not users:
        return
    catalogue = view.catalogue
    sample = catalogue.vectors[: len(catalogue) : len(catalogue) // _CENTERED_ON + 1]
    center = _Center(sample.sum(axis=0) / max(len(sample), 1), _usual_company(view))
    queries = [Query("", owner_id(r.job.owner), None, 0, unobserved=_events(r)) for r in users]
    histories = askers_of(queries, view, settings).histories
    for revision, history in zip(users, histories, strict=True):
        if history["count"] >= _FEWEST_EARLIER + _FEWEST_LATEST:
            yield from _alarms(revision, history, view, center, settings.drift.threshold)


def _may_have_drifted(job: MemoryJob, view: View) -> bool:
    """Whether it brings news of a user with enough events to be cut in two."""
    if not (job.evidence and is_user(job.owner)):
        return False
    known = len(view.users.history(owner_id(job.owner)))
    return known + len(job.evidence) >= _FEWEST_EARLIER + _FEWEST_LATEST


def _events(revision: Revision) -> tuple[Event, ...]:
    """The view may not have them yet."""
    sources = (piece.source for piece in revision.job.evidence if piece.effect == Effect.CHOICE)
    return tuple(Event(s.user_id, s.event_id, s.item_id, s.timestamp, None, 0) for s in sources)


def _alarms(
    revision: Revision, history: Record, view: View, center: _Center, threshold: float
) -> Iterator[Drift]:
    """At each new visit whose score is the first to reach the threshold in a while."""
    latest = slice(min(history["count"], _WINDOW) - 1, None, -1)
    items, times = history["items"][latest].copy(), history["times"][latest].tolist()
    likeness = _likeness(items, history["items"][: history["count"]], view, center)
    triggers = {event.timestamp: event.event_id for event in _events(revision)}
    quiet_until = 0
    for count in {time: count for count, time in enumerate(times, 1)}.values():
        score, earlier = _contrast(likeness, count)
        if score < threshold:
            continue
        is_new = count > quiet_until and times[count - 1] in triggers
        quiet_until = count + _MOST_LATEST
        if is_new:
            notes = _notes_after(revision, view)
            shifts = _shifts(notes, view.catalogue.vectors[items[:count]], earlier) if notes else []
            if not any(abs(shift.after - shift.before) >= _TELLING_SHIFT for shift in shifts):
                shifts = [
                    _by_item(items[earlier - 1], 1, view),
                    _by_item(items[count - 1], 0, view),
                ]
            yield Drift(
                user_id=owner_id(revision.job.owner),
                timestamp=times[count - 1],
                trigger=triggers[times[count - 1]],
                score=round(score, 4),
                rose=tuple(s for s in shifts[::-1] if s.after > s.before)[:_SHOWN_NOTES],
                faded=tuple(s for s in shifts if s.after < s.before)[:_SHOWN_NOTES],
            )


def _notes_after(revision: Revision, view: View) -> list[Note]:
    replaced = {*revision.retired, *(note.id for note in revision.notes)}
    stored = view.memory.of(revision.job.owner)
    notes = [*(note for note in stored if note.id not in replaced), *revision.notes]
    return [n for n in notes if n.stance == Stance.LIKES and n.origin != Origin.STATED]


def _likeness(items: Ints, own: Ints, view: View, center: _Center) -> Floats:
    """Between items: mostly by what else their other users had, and a little by text."""
    catalogue, company = view.catalogue, _companies(items, own, view)
    company = unit(company - center.company) * company.any(axis=1, keepdims=True)
    texts = unit(catalogue.vectors[items] - center.text) * catalogue.described[items, None]
    return np.asarray(np.minimum(company @ company.T + _TEXT_WEIGHT * texts @ texts.T, _SAME_TASTE))


def _usual_company(view: View) -> Floats:
    latest = view.shared.latest[: view.shared.pace["events"][0]]
    sample = latest[:: len(latest) // _USUAL_OF + 1].copy()
    return np.asarray(_companies(sample, sample[:0], view).sum(axis=0) / max(len(sample), 1))


def _companies(items: Ints, own: Ints, view: View) -> Floats:
    company = np.zeros((len(items), _BUCKETS), np.float32)
    _company(items, own, view.shared.rows, view.catalogue.hashes.view(np.int64), company)
    return unit(company)


@kernel
def _company(
    items: Ints, own: Ints, rows: ItemRows, hashes: NDArray[np.int64], buckets: Floats
) -> None:
    """For each item, the signed roots of the counts in its list, hashed into buckets."""
    for row, item in enumerate(items):
        counters = rows.counters[item]
        _add(buckets[row], hashes[item], counters["ever"] - 1)
        for at in range(counters["neighbors"]):
            other = rows.neighbors[item, at]
            is_own = place_in(own, len(own), other) >= 0  # the user made one of those ties
            _add(buckets[row], hashes[other], rows.ties[item, at, Tie.USERS] - is_own)


@kernel
def _add(buckets: Floats, hashed: int, users: float) -> None:
    buckets[hashed % _BUCKETS] += np.sqrt(max(users, 0.0)) * (1 if hashed < 0 else -1)


@kernel
def _contrast(likeness: Floats, count: int) -> tuple[float, int]:
    """Of the first `count` items: the best cut's score, and how many items come before it."""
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
    """Where the notes do not tell the two parts apart, as after a move to another city."""
    name = view.catalogue.item(view.catalogue.numbers.ids[item]).name
    return NoteShift("", 0, f"What goes with {shorten(name, 60)}", before, 1 - before)


def _shifts(notes: Sequence[Note], vectors: Floats, earlier: int) -> list[NoteShift]:
    """Each item counts for its nearest note. Those that faded most come first."""
    nearest = (vectors @ stack((note.vector for note in notes), vectors.shape[1]).T).argmax(axis=1)
    before, after = (
        (np.bincount(part, minlength=len(notes)) / len(part)).round(3).tolist()
        for part in (nearest[:earlier], nearest[earlier:])
    )
    shifts = (
        NoteShift(note.id, note.version, note.text, *shares)
        for note, *shares in zip(notes, before, after, strict=True)
    )
    return sorted(shifts, key=lambda shift: (shift.after - shift.before, shift.id))

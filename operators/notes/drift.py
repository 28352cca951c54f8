"""Noticing a change of taste: a user's latest items are alike, but unlike their earlier ones.

The test reads only the view, so it has no state of its own to store, lose or erase.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.operators.notes.apply import apply
from tidemem.operators.retrieval.history import History, history_of
from tidemem.schemas.messages import MemoryJob, Proposal
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Note, is_user, owner_id
from tidemem.schemas.wire import Drift, NoteShift
from tidemem.state.adjacency import Edges, around
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats, stack, unit
from tidemem.state.view import View

_WINDOW = 16
_FEWEST_EARLIER, _FEWEST_LATEST, _MOST_LATEST = 3, 2, 4
_EDGES_PER_NODE = 24
_BUCKETS = 2048
_TEXT_WEIGHT = 0.1
_SAME_TASTE = 0.2  # likeness beyond this, as of two sizes of one product, says no more
_NOISE = 0.05
_CENTERED_ON = 512
_SHOWN_NOTES = 3


def drifts(proposals: Sequence[Proposal], view: View, settings: Settings) -> Iterator[Drift]:
    users = (
        [p for p in proposals if _may_have_drifted(p.job, view)] if settings.drift.detect else []
    )
    if not users:
        return
    catalogue = view.catalogue
    sample = catalogue.vectors[: len(catalogue) : len(catalogue) // _CENTERED_ON + 1]
    center = sample.sum(axis=0) / max(len(sample), 1)
    for proposal in users:
        yield from _alarms(proposal, view, center, settings.drift.threshold)


def _may_have_drifted(job: MemoryJob, view: View) -> bool:
    """Whether it brings news of a user with enough events to be cut in two."""
    if not (job.evidence and is_user(job.owner)):
        return False
    user = view.graph.users.find(owner_id(job.owner))
    known = 0 if user is None else int(view.graph.items_of.edges.size[user])
    return known + len(job.evidence) >= _FEWEST_EARLIER + _FEWEST_LATEST


def _alarms(proposal: Proposal, view: View, center: Floats, threshold: float) -> Iterator[Drift]:
    """At each new visit whose score is the first to reach the threshold in a while."""
    sources = [piece.source for piece in proposal.job.evidence]
    events = [Event(s.user_id, s.event_id, s.item_id, s.timestamp, None, 0) for s in sources]
    history = history_of(view, events[0].user_id, None, events)
    if len(history.items) < _FEWEST_EARLIER + _FEWEST_LATEST:
        return
    items, times = history.items[:_WINDOW][::-1].copy(), history.times[:_WINDOW][::-1].tolist()
    likeness = _likeness(items, history, view, center)
    triggers = {event.timestamp: event.event_id for event in events}
    quiet_until = 0
    for count in {time: count for count, time in enumerate(times, 1)}.values():
        score, earlier = _contrast(likeness, count)
        if score < threshold:
            continue
        is_new = count > quiet_until and times[count - 1] in triggers
        quiet_until = count + _MOST_LATEST
        # A stale proposal comes round again, and its alarm with it.
        if is_new and (notes := apply(proposal, view.memory.of(proposal.job.owner))):
            shifts = _shifts(notes, view.catalogue.vectors[items[:count]], earlier)
            yield Drift(
                user_id=history.user_id,
                timestamp=times[count - 1],
                trigger=triggers[times[count - 1]],
                score=round(score, 4),
                rose=tuple(s for s in shifts[::-1] if s.after > s.before)[:_SHOWN_NOTES],
                faded=tuple(s for s in shifts if s.after < s.before)[:_SHOWN_NOTES],
            )


def _likeness(items: Ints, history: History, view: View, center: Floats) -> Floats:
    """Between items: mostly by what else their other users had, and a little by text."""
    graph, catalogue = view.graph, view.catalogue
    edges, hashes = (graph.users_of.edges, graph.items_of.edges), catalogue.hashes.view(np.int64)
    company = unit(_company(*edges, hashes, history.user, items, history.now))
    texts = unit(catalogue.vectors[items] - center) * catalogue.described[items, None]
    return np.asarray(np.minimum(company @ company.T + _TEXT_WEIGHT * texts @ texts.T, _SAME_TASTE))


@njit(cache=True)
def _company(
    users_of: Edges, items_of: Edges, hashes: NDArray[np.int64], user: int, items: Ints, now: float
) -> Floats:
    """For each item, the signed roots of counts of its other users' items, hashed into buckets."""
    counts = np.zeros((len(items), _BUCKETS), np.float32)
    for row in range(len(items)):
        first, end = around(users_of, items[row], now, _EDGES_PER_NODE)
        for edge in range(first, end):
            other = users_of.targets[edge]
            if other == user:
                continue
            low, high = around(items_of, other, users_of.times[edge], _EDGES_PER_NODE)
            for onward in range(low, high):
                hashed = hashes[items_of.targets[onward]]
                counts[row, hashed % _BUCKETS] += 1 if hashed < 0 else -1
        for bucket in range(_BUCKETS):
            count = counts[row, bucket]
            counts[row, bucket] = np.copysign(np.sqrt(np.abs(count)), count)
    return counts


@njit(cache=True)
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

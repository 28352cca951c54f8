"""Merging a guest into an account: what moves, and what it becomes there."""

import math

from msgspec.structs import replace

from tidemem.operators.notes.merge import fact_id
from tidemem.operators.notes.stated import said_id
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.tables import Event, Merge, Note, NoteKind, Source, user_owner
from tidemem.state.view import View

_SKEW_SECONDS = 60.0  # between the clocks that date a login and what led up to it


def with_skew(merge: Merge, view: View) -> Merge:
    """Return the merge, extended over what the guest already has that is dated just after it."""
    notes = view.memory.stored(user_owner(merge.guest_id))
    dated = [(e.timestamp, e.merged_at) for e in view.events.of_users([merge.guest_id])]
    dated += [(note.updated_at, note.merged_at) for note in notes]
    times = (time if at is None else math.nextafter(at, math.inf) for time, at in dated)
    near = (time for time in times if time <= merge.until + _SKEW_SECONDS)
    return replace(merge, until=max([merge.until, *near]))


def merged_event(event: Event, merge: Merge) -> Event:
    """Return the event as the account's, under an id that none of the account's own has."""
    event_id = _merged_id(event)
    return replace(event, user_id=merge.user_id, event_id=event_id, merged_at=merge.until)


def merged_note(note: Note, merge: Merge) -> Note:
    """Return a statement, removal or fact as the account's. Two on one thing share an id."""
    owner = user_owner(merge.user_id)
    match note.kind:
        case NoteKind.REMOVED:
            id_ = stable_id(owner, note.id)
        case NoteKind.FACT:
            id_ = fact_id(owner, note.keywords[0])
        case _:
            id_ = said_id(owner, note.kind, note.keywords)
    sources = (replace(s, user_id=merge.user_id, event_id=_merged_id(s)) for s in note.sources)
    return replace(note, id=id_, owner=owner, sources=tuple(sources), merged_at=merge.until)


def _merged_id(event: Event | Source) -> str:
    return stable_id("merged", event.user_id, event.event_id)


def is_tombstone(note: Note) -> bool:
    """Tell whether the row only keeps a removed statement from being taken in again."""
    return note.kind == NoteKind.REMOVED and not (note.concept or note.covered)

"""Expiry: events older than `retention_days` leave histories, and a model's notes.

What items have learned from them names no one, and stays.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from tidemem.operators.pruning.absorb import deleted_by
from tidemem.schemas.batching import batched
from tidemem.schemas.messages import Expired, MemoryJob
from tidemem.schemas.settings import DAY, Settings
from tidemem.schemas.tables import AppliedEdit, Event, Note, Origin, Write
from tidemem.state.arrays import close_up
from tidemem.state.owned.users import user_key
from tidemem.state.view import View

_EDITS_AT_ONCE = 10_000  # so that a job fits a Kafka message


def horizon_of(view: View, settings: Settings) -> float:
    """Return the time before which events have expired, by the stream's own clock."""
    days = settings.retention_days
    return -math.inf if days is None else view.shared.stream_time - days * DAY


def expired_by(writes: Iterable[Write], view: View, horizon: float) -> list[Event]:
    """Return the stored events that the writes delete for their age, and not for an erasure."""
    old = (event for event in deleted_by(writes, view) if event.timestamp < horizon)
    return [event for event in old if not view.forgotten.covers(event.user_id, event.timestamp)]


def leavers(expired: Iterable[Event], view: View) -> list[str]:
    """Return the users who have no other events. Call it while the view still has these."""
    counts = Counter(event.user_id for event in expired)
    return [user_id for user_id, n in counts.items() if n == len(view.users.history(user_id))]


def expire(expired: Collection[Event], view: View, horizon: float) -> None:
    """Take the events out of a view that has every user, with nothing derived anew."""
    gone = leavers(expired, view)
    for event in expired:
        view.withdraw(event.key)
    for user_id in gone:
        view.users.unload(user_id)
    drop_mentions(gone, view, horizon)


def drop_mentions(gone: Iterable[str], view: View, horizon: float) -> None:
    """Drop those users, and any expired entry, from items' latest users and users' neighbours."""
    keys, rows, users = list(map(user_key, gone)), view.shared.rows, view.users
    visitors, kept = rows.visitors, users.neighbors
    is_gone = np.isin(visitors["user"], keys)
    close_up(visitors, rows.counters["visitors"], is_gone | (visitors["time"] < horizon))
    is_gone = kept["is_user"] & np.isin(kept["node"], keys)
    close_up(kept, users.neighbor_counts, is_gone | (kept["time"] < horizon))


def expiry_jobs(rows: Iterable[Note | AppliedEdit], horizon: float) -> Iterator[MemoryJob]:
    """Yield jobs for the owners of those rows that hold something of an expired event."""
    edit_ids: dict[str, list[str]] = {}
    for row in rows:
        if isinstance(row, Note):
            if unexpired(row, horizon) != row:
                edit_ids.setdefault(row.owner, [])
        elif row.at is not None and row.at < horizon:
            edit_ids.setdefault(row.owner, []).append(row.edit_id)
    for owner, own in edit_ids.items():
        for some in batched(tuple(own), _EDITS_AT_ONCE) if own else [()]:
            yield MemoryJob(owner, expired=Expired(horizon, some))


def unexpired(note: Note, horizon: float) -> Note | None:
    """Return a note without its expired events, or None if a model wrote it from no others."""
    if note.origin == Origin.STATED:
        return note
    sources = tuple(source for source in note.sources if source.timestamp >= horizon)
    return replace(note, sources=sources) if note.updated_at >= horizon else None

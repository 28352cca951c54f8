"""The erase stage. One key carries every erasure, so one worker does them, a step to a batch.

1. Store the marker. From then on `observe` refuses the user's events, and `remember` requeues
   the jobs that could touch their rows: this stage is the only writer of what it will change.
2. Count what will go.
3. Begin an erasure of each guest who was merged into the user.
4. Drop the stored notes, and cut the links.
5. Delete the events, edits, merges and exposures. They led to the rest, so they go last.
6. Mark it done, tell subscribers, and have the concepts learned anew.

Each step is worked out from the tables alone, so one that was cut short is simply taken again.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.operators.erasure.scrub import scrub
from tidemem.operators.erasure.trace import Trace, trace
from tidemem.schemas.messages import Erasure, Query, Round
from tidemem.schemas.tables import ERASER, RANKER, Forgotten, Origin, Table, user_hash, user_owner
from tidemem.state.view import View
from tidemem.streams.stage import Effects, StageContext, Topic

ERASED_TABLES = (Table.EVENTS, Table.NOTES, Table.EDITS, Table.MERGES, Table.EXPOSURES)
_NOTICE = "forgotten"  # its trigger
_DELETIONS_PER_OWNER = 2000  # in one step, so that they fit in a Kafka batch


def erasure_of(user_id: str, view: View, until: float | None) -> Erasure | None:
    """Return the erasure of all that the view has of a user, up to `until` at least; or None."""
    times = [] if until is None else [until]
    if marker := view.forgotten.of(user_id):
        times.append(marker.until)
    if len(steps := view.users.history(user_id)):
        times += [view.shared.stream_time, float(steps["time"][-1])]
    times += [merge.until for merge in view.merges.of(user_id)]
    times += [exposure.at for exposure in view.exposures.of(user_id)]
    notes = view.memory.stored(user_owner(user_id))
    times += [note.updated_at for note in notes if note.origin == Origin.STATED]
    return Erasure(user_hash(user_id), max(times), user_id) if times else None


def is_done(erasure: Erasure, marker: Forgotten | None) -> bool:
    return marker is not None and marker.done and marker.until >= erasure.until


def erase(batch: Sequence[Erasure], context: StageContext) -> Effects:
    """Begin the erasures that are new, or else take one step of an unfinished one."""
    forgotten, effects = context.view.forgotten, Effects()
    for asked in sorted(set(batch), key=lambda asked: (asked.until, asked.user_hash)):
        earlier = forgotten.rows.get((asked.user_hash,))
        if earlier is None or earlier.until < asked.until:
            effects.put(Table.FORGOTTEN, _begun(asked.user_hash, asked.until, earlier))
            effects.send(Topic.ERASURES, ERASER, asked)
        elif asked.user_id and earlier.done:
            notice = Query(_NOTICE, asked.user_id, earlier.until, 0, is_notice=True)
            effects.send(Topic.QUERIES, asked.user_id, notice)
        elif asked.user_id:
            effects.send(Topic.ERASURES, ERASER, asked)
    if forgotten.under_way and not effects.writes:
        marker = forgotten.under_way[min(forgotten.under_way)]
        _step(marker, [asked.user_id for asked in batch], context, effects)
        effects.send(Topic.ERASURES, ERASER, Erasure(marker.user_hash, marker.until))
    elif batch and not effects.writes:
        effects.send(Topic.ROUNDS, RANKER, Round())
    return effects


def _begun(hashed: str, until: float, earlier: Forgotten | None) -> Forgotten:
    changes, spread = (earlier.changes + 1, earlier.spread) if earlier else (1, False)
    return Forgotten(hashed, until, changes, spread=spread)


def _step(marker: Forgotten, ids: Sequence[str], context: StageContext, effects: Effects) -> None:
    found = trace(marker, context.view, ids) or Trace("", [], [], [], [])
    notes, forgotten = scrub(found, context.view.memory), context.view.forgotten
    in_order = sorted(found.merges, key=lambda merge: merge.until)
    guests = {m.guest_id: m.until for m in in_order if not forgotten.covers(m.guest_id, m.until)}
    if marker.removed is None:
        spread = marker.spread or found.spread
        effects.put(Table.FORGOTTEN, replace(marker, removed=notes.removed, spread=spread))
    elif guests:
        for guest_id, until in guests.items():
            effects.put(Table.FORGOTTEN, _begun(user_hash(guest_id), until, forgotten.of(guest_id)))
    elif notes.changed or notes.dropped:
        for note in notes.changed:
            effects.put(Table.NOTES, note)
        for note in notes.dropped:
            effects.delete(Table.NOTES, note.key)
    elif found.events or found.edits or found.merges or found.exposures:
        _delete_sources(found, effects)
    else:
        effects.put(Table.FORGOTTEN, replace(marker, done=True, changes=marker.changes + 1))


def _delete_sources(found: Trace, effects: Effects) -> None:
    deletions: Counter[str] = Counter()
    for table, keys in (
        # The farthest from the user first, so that what a step leaves can still be reached.
        (Table.EDITS, [edit.key for edit in reversed(found.edits)]),
        (Table.EVENTS, found.events[::-1]),  # each is retracted from the history before it
        (Table.MERGES, [merge.key for merge in found.merges]),
        (Table.EXPOSURES, found.exposures),
    ):
        for key in keys:
            deletions[key[0]] += 1
            if deletions[key[0]] > _DELETIONS_PER_OWNER:
                return
            effects.delete(table, key)

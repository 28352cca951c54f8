"""The only writer of stored notes and of merges. It runs at their owner's partition."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.operators.erasure.expiry import unexpired
from tidemem.operators.erasure.guards import admitted_job, job_must_wait
from tidemem.operators.merging import is_tombstone, merged_note, with_skew
from tidemem.operators.notes.merge import adopt_fact, apply_edits
from tidemem.operators.notes.stated import (
    MOST_LIKINGS,
    MOST_LIMITS,
    adopt,
    apply_removal,
    apply_statement,
    restated,
)
from tidemem.schemas.messages import MemoryJob, UserJob
from tidemem.schemas.tables import (
    Merge,
    Note,
    NoteKind,
    Origin,
    Table,
    is_user,
    owner_id,
    user_owner,
)
from tidemem.schemas.wire import Preference
from tidemem.state.view import View
from tidemem.streams.stage import Effects, StageContext, Topic
from tidemem.streams.stages.validate import refused_preference

_NO_ROOM = (
    f"this statement no longer holds, as a user keeps only their latest {MOST_LIKINGS} likings and "
    f"{MOST_LIMITS} refusals and prices; remove some of their notes, and send it again"
)


def remember(batch: Sequence[MemoryJob], context: StageContext) -> Effects:
    """Apply a model's edits, and what users state, remove or merge. Drop what has expired."""
    view, effects = context.view, Effects()
    by_owner: dict[str, list[MemoryJob]] = {}
    for job in batch:
        job = admitted_job(job, view.forgotten)
        if job_must_wait(job, view):
            effects.send(Topic.MEMORY_JOBS, job.owner, job)
        else:
            by_owner.setdefault(job.owner, []).append(job)
    for owner in sorted(by_owner):
        _revise(owner, by_owner[owner], context, effects)
        for merge in dict.fromkeys(job.merge for job in by_owner[owner] if job.merge):
            _merge(merge, view, effects)
    return effects


def _revise(owner: str, jobs: Sequence[MemoryJob], context: StageContext, effects: Effects) -> None:
    view, settings = context.view, context.settings
    removed = {note.id: note for note in view.memory.removed(owner)}
    stored = {note.id: note for note in view.memory.of(owner)} | removed
    notes, version = dict(stored), 1 + max([note.version for note in stored.values()], default=0)
    edits = {
        edit.id: edit
        for job in jobs
        for edit in job.edits
        if edit.note_id not in removed and not view.has_applied(owner, edit.id)
    }
    for applied in apply_edits(edits.values(), notes, version, settings.memory):
        effects.put(Table.EDITS, applied)
    adopted = [note for job in jobs for note in job.adopted]
    for fact in (note for note in adopted if note.kind == NoteKind.FACT):
        adopt_fact(replace(fact, version=version), notes, settings.memory)
    stated = [note for note in adopted if note.origin == Origin.STATED]
    dropped = adopt(stated, notes, version) if stated else []
    statements = {(said.timestamp, said.id): said for job in jobs for said in job.statements}
    for _, said in sorted(statements.items()):
        if said.remove and not apply_removal(said, owner, notes, version, view, settings):
            asked = Preference(owner_id(owner), said.timestamp, remove=said.remove)
            effects.sends.append(refused_preference(asked, "remove names no note of this user"))
        dropped += apply_statement(said, owner, notes, version)
    effects.sends += [refused_preference(restated(note), _NO_ROOM) for note in dropped]
    for expired in (job.expired for job in jobs if job.expired):
        kept = (unexpired(note, expired.horizon) for note in notes.values())
        notes = {note.id: note for note in kept if note}
        for edit_id in expired.edit_ids:
            effects.delete(Table.EDITS, (owner, edit_id))
    if is_user(owner):
        _hand_over(owner_id(owner), notes, view, effects)
    for note in notes.values():
        if note != stored.get(note.id):
            effects.put(Table.NOTES, note)
    for note_id in sorted(stored.keys() - notes.keys()):
        effects.delete(Table.NOTES, (owner, note_id))


def _merge(merge: Merge, view: View, effects: Effects) -> None:
    """Store a merge or, when its job comes round again, start to move the guest's data.

    Nothing moves sooner, so `observe` sees the row before its last look at the guest's events.
    """
    guest_id, user_id = merge.guest_id, merge.user_id
    if guest_id == user_id:
        return
    if merge.owner == user_owner(user_id):
        effects.put(Table.MERGES, merge)
    elif stored := view.merges.taking(guest_id, merge.until):
        copy = replace(stored, owner=user_owner(stored.user_id))
        effects.send(Topic.MEMORY_JOBS, copy.owner, MemoryJob(copy.owner, merge=copy))
        effects.send(Topic.INTERACTIONS_BY_USER, guest_id, UserJob(guest_id))
    else:
        effects.put(Table.MERGES, with_skew(merge, view))
        effects.send(Topic.MEMORY_JOBS, merge.owner, MemoryJob(merge.owner, merge=merge))


def _hand_over(guest_id: str, notes: dict[str, Note], view: View, effects: Effects) -> None:
    """Take out the notes that merges take, and send on what the guest said, and their facts.

    A paper's notes are dropped: its model is shown the events again, as the account's.
    """
    for note in list(notes.values()):
        merge = view.merges.taking(guest_id, note.updated_at, note.merged_at)
        if merge and not is_tombstone(note):
            del notes[note.id]
            if note.origin == Origin.STATED or note.kind == NoteKind.FACT:
                job = MemoryJob(user_owner(merge.user_id), adopted=(merged_note(note, merge),))
                effects.send(Topic.MEMORY_JOBS, job.owner, job)

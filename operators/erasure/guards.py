"""Records that were in flight during an erasure, or come again after it, bring nothing back."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.schemas.messages import Edit, MemoryJob, Query
from tidemem.schemas.tables import Event, NoteKind, Origin, is_user, owner_id
from tidemem.state.markers import Markers
from tidemem.state.view import View


def admitted_job(job: MemoryJob, forgotten: Markers) -> MemoryJob:
    if not forgotten.rows:
        return job
    edits = (
        edit
        for edit in job.edits
        if edit.generation == forgotten.generation or _is_clean(edit, forgotten)
    )
    said = (s for s in job.statements if not forgotten.covers(owner_id(job.owner), s.timestamp))
    adopted = (n for n in job.adopted if not forgotten.covers(owner_id(job.owner), n.updated_at))
    merge = job.merge
    if merge and any(forgotten.covers(id_, merge.until) for id_ in (merge.guest_id, merge.user_id)):
        merge = None
    return MemoryJob(job.owner, tuple(edits), tuple(said), merge, tuple(adopted), job.expired)


def admitted_queries(queries: Sequence[Query], forgotten: Markers) -> Sequence[Query]:
    if not forgotten.rows:
        return queries
    admitted = []
    for query in queries:
        events = tuple(e for e in query.unobserved if not forgotten.covers(e.user_id, e.timestamp))
        if events or not query.follows_events:
            admitted.append(replace(query, unobserved=events))
    return admitted


def job_must_wait(job: MemoryJob, view: View) -> bool:
    """Return whether the job could write a row that an erasure under way is changing."""
    if not view.forgotten.under_way:
        return False
    removed = filter(None, (view.memory.notes.get(said.remove or "") for said in job.statements))
    return (
        (is_user(job.owner) and _is_being_erased(owner_id(job.owner), view.forgotten))
        or job.expired is not None
        or not all(edit.stands_alone for edit in job.edits)
        or any(note.origin == Origin.MODEL and note.kind != NoteKind.FACT for note in removed)
    )


def review_must_wait(event: Event, view: View) -> bool:
    """Return whether an erasure under way has its user, or may yet reach them as a guest."""
    return bool(view.forgotten.under_way) and (
        _is_being_erased(event.user_id, view.forgotten)
        or view.merges.taking(event.user_id, event.timestamp, event.merged_at) is not None
    )


def _is_being_erased(user_id: str, forgotten: Markers) -> bool:
    marker = forgotten.of(user_id)
    return marker is not None and not marker.done


def _is_clean(edit: Edit, forgotten: Markers) -> bool:
    """Return whether an edit is known to hold nothing of a forgotten user."""
    if any(map(forgotten.of, (edit.user_id, *edit.users))):
        return False
    # These are written from nothing but their own user's notes and events.
    return edit.kind in (NoteKind.INTEREST, NoteKind.FACT) or not (edit.read or edit.links)

"""The slow path, and the only writer of notes. It runs at their owner's partition."""

from collections.abc import Iterator, Sequence

import msgspec

from tidemem.operators.erasure.guards import admitted_job
from tidemem.operators.linking.link import outdated_by
from tidemem.operators.lm.interests import absorbed
from tidemem.operators.notes.drift import drifts
from tidemem.operators.notes.merge import Revision
from tidemem.operators.notes.revise import revise
from tidemem.schemas.messages import Envelope, MemoryJob
from tidemem.schemas.tables import Table, item_owner, owner_id
from tidemem.schemas.wire import Preference
from tidemem.state.view import View
from tidemem.streams.stage import Effects, Send, Topic, Worker
from tidemem.streams.stages.validate import dead_letter


def remember(batch: Sequence[MemoryJob], worker: Worker) -> Effects:
    view, settings, effects = worker.view, worker.settings, Effects()
    ready, behind = [], []
    for job in batch:
        job = admitted_job(job, view.forgotten)
        # Two new items that were each linked before the view had either would never meet.
        is_early = job.item and job.item.item.item_id not in view.catalogue.rows
        if is_early or view.forgotten.under_way:
            effects.send(Topic.MEMORY_JOBS, job.owner, job)
        elif job.reflections:
            behind.append(job)
        else:
            ready.append(job)
    described = [job.item for job in ready if job.item]
    for owner in map(item_owner, outdated_by(described, view, settings.memory)):
        effects.send(Topic.MEMORY_JOBS, owner, MemoryJob(owner, relink=True))
    revisions = revise(ready, view, worker.writer, settings)
    for revision in revisions:
        for note in revision.notes:
            effects.put(Table.NOTES, note)
        for note_id in revision.retired:
            effects.delete(Table.NOTES, (revision.job.owner, note_id))
        for row in revision.lineage:
            effects.put(Table.LINEAGE, row)
        for edit in revision.edits:
            effects.put(Table.EDITS, edit)
        effects.sends += _unknown_removals(revision, view)
    for drift in drifts(revisions, view, settings):
        effects.send(Topic.DRIFT, drift.user_id, drift)
    effects.sends += _reflections_due(behind, revisions, view)
    return effects


def _reflections_due(
    jobs: Sequence[MemoryJob], revisions: Sequence[Revision], view: View
) -> Iterator[Send]:
    """An event that has no note by now never will, so its reflection is dropped."""
    unstored = {row.key for revision in revisions for row in revision.lineage}
    for job in jobs:
        if any((job.owner, *cause.event.key) in unstored for cause in job.reflections):
            yield Send(Topic.MEMORY_JOBS, job.owner, job)  # the next batch sees this one's rows
            continue
        for cause in job.reflections:
            if absorbed(cause, view):
                yield Send(Topic.REFLECTIONS, cause.event.user_id, cause)


def _unknown_removals(revision: Revision, view: View) -> Iterator[Send]:
    owner = revision.job.owner
    for statement in filter(lambda said: said.remove, revision.job.statements):
        known = (*revision.notes, *view.memory.of(owner), *view.memory.removed(owner))
        if all(note.id != statement.remove for note in known):
            asked = Preference(owner_id(owner), statement.timestamp, remove=statement.remove)
            record = Envelope(msgspec.json.encode(asked), asked.user_id.encode(), -1, -1)
            yield dead_letter(record, Topic.PREFERENCES, "remove names no note of this user")

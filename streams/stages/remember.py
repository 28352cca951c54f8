"""The slow path, and the only writer of notes. It runs at their owner's partition."""

from collections.abc import Sequence

from tidemem.operators.erasure.guards import admitted_job
from tidemem.operators.linking.link import outdated_by
from tidemem.operators.notes.drift import drifts
from tidemem.operators.notes.revise import revise
from tidemem.schemas.messages import MemoryJob
from tidemem.schemas.tables import Table, item_owner
from tidemem.streams.stage import Effects, Topic, Worker


def remember(batch: Sequence[MemoryJob], worker: Worker) -> Effects:
    view, settings, effects = worker.view, worker.settings, Effects()
    ready = []
    for job in batch:
        job = admitted_job(job, view.forgotten)
        # Two new items that were each linked before the view had either would never meet.
        is_early = job.item and job.item.item.item_id not in view.catalogue.rows
        if is_early or view.forgotten.under_way:
            effects.send(Topic.MEMORY_JOBS, job.owner, job)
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
    for drift in drifts(revisions, view, settings):
        effects.send(Topic.DRIFT, drift.user_id, drift)
    return effects

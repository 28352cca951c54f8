"""The slow path: propose changes to notes from the read view, and apply them at their owner."""

from collections.abc import Sequence

from tidemem.operators.erasure.guards import admitted_job
from tidemem.operators.linking.link import outdated_by
from tidemem.operators.notes.apply import apply
from tidemem.operators.notes.drift import drifts
from tidemem.operators.notes.propose import propose
from tidemem.schemas.messages import MemoryJob, Proposal
from tidemem.schemas.tables import Key, Note, Table, item_owner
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
    proposals = propose(ready, view, worker.writer, settings.memory_for_method)
    for proposal in proposals:
        effects.send(Topic.PROPOSALS, proposal.job.owner, proposal)
    for drift in drifts(proposals, view, settings):
        effects.send(Topic.DRIFT, drift.user_id, drift)
    return effects


def apply_proposals(batch: Sequence[Proposal], worker: Worker) -> Effects:
    view, effects = worker.view, Effects()
    merged: dict[str, tuple[Note, ...]] = {}
    applied: set[Key] = set()
    for proposal in batch:
        owner = proposal.job.owner
        notes = apply(proposal, merged[owner] if owner in merged else view.memory.of(owner))
        # An edit can change no note, and so leave no version to tell its repeat by.
        keys = {edit.key for edit in proposal.edits}
        is_repeat = keys and any(key in applied or key in view.edits for key in keys)
        if notes is None or is_repeat or proposal.era != view.forgotten.era:
            effects.send(Topic.MEMORY_JOBS, owner, admitted_job(proposal.job, view.forgotten))
            continue
        merged[owner] = notes
        applied |= keys
        for note in proposal.notes:
            effects.put(Table.NOTES, note)
        for note_id in proposal.retired:
            effects.delete(Table.NOTES, (owner, note_id))
        for row in proposal.lineage:
            effects.put(Table.LINEAGE, row)
        for edit in proposal.edits:
            effects.put(Table.EDITS, edit)
    return effects

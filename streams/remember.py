"""The slow path: propose changes to notes from the read view, and apply them at their owner."""

from collections.abc import Sequence

from tidemem.operators.apply import apply
from tidemem.operators.propose import propose
from tidemem.schemas.messages import MemoryJob, Proposal
from tidemem.schemas.tables import Note, Table
from tidemem.streams.stage import Effects, Topic, Worker


def remember(batch: Sequence[MemoryJob], worker: Worker) -> Effects:
    effects = Effects()
    for proposal in propose(batch, worker.view, worker.writer, worker.settings.memory):
        effects.send(Topic.PROPOSALS, proposal.job.owner, proposal)
    return effects


def apply_proposals(batch: Sequence[Proposal], worker: Worker) -> Effects:
    effects = Effects()
    merged: dict[str, tuple[Note, ...]] = {}
    for proposal in batch:
        owner = proposal.job.owner
        notes = apply(proposal, merged[owner] if owner in merged else worker.view.memory.of(owner))
        if notes is None:
            effects.send(Topic.MEMORY_JOBS, owner, proposal.job)
            continue
        merged[owner] = notes
        for note in proposal.notes:
            effects.put(Table.NOTES, note)
        for note_id in proposal.retired:
            effects.delete(Table.NOTES, (owner, note_id))
        for row in proposal.lineage:
            effects.put(Table.LINEAGE, row)
    return effects

"""Merging a proposal into its owner's notes."""

from collections.abc import Sequence

from tidemem.schemas.messages import Proposal
from tidemem.schemas.tables import Note


def apply(proposal: Proposal, notes: Sequence[Note]) -> tuple[Note, ...] | None:
    """The owner's notes after the proposal, or None if they changed after it was made.

    A proposal's own notes are no such change, so a redelivery completes a half-written one.
    """
    version, based_on = version_of(notes), proposal.based_on
    if version < based_on:
        return None  # the latest note has been retired since
    if version > based_on and any(n.version > based_on and n not in proposal.notes for n in notes):
        return None
    replaced = {*proposal.retired, *[note.id for note in proposal.notes]}
    return (*[note for note in notes if note.id not in replaced], *proposal.notes)


def version_of(notes: Sequence[Note]) -> int:
    """Of the memory that these are all the notes of."""
    return max([note.version for note in notes]) if notes else 0

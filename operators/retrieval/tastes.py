"""What a ranking reads of a user's stored notes: those that they removed, and a model's words."""

from collections.abc import Collection, Sequence

import numpy as np

from tidemem.schemas.tables import Note, NoteKind, Origin, Stance
from tidemem.state.arrays import Ints, Records, starts_of
from tidemem.state.shared.concept_index import ConceptIndex
from tidemem.state.shared.phrases import key_of
from tidemem.state.vectors import Steps, in_steps, stack
from tidemem.state.view import View

_WRITTEN = 12
_NONE = np.zeros(0, np.int32)


def heeded(steps: Records, removed: Collection[Note], view: View) -> Records:
    """Return the steps that lie under none of the removed notes."""
    if not removed:
        return steps
    hashes, is_heeded = view.catalogue.hashes[steps["target"]], np.ones(len(steps), np.bool_)
    for note in removed:
        is_covered = np.isin(hashes, np.frombuffer(note.covered, "<u8"))
        is_heeded &= ~is_covered | (steps["time"] > note.created_at)
    return steps.compress(is_heeded)


def removed_concepts(removed: Collection[Note], index: ConceptIndex) -> Ints:
    """Return the concepts that the user has said they are not into."""
    keys = [note.concept for note in removed if note.stance == Stance.LIKES]
    return _numbers(keys, index)


def unformed_concepts(
    stored: Sequence[Note], removed: Collection[Note], index: ConceptIndex
) -> Ints:
    """Return the concepts that events form no note on, as the user has had their say on them."""
    stated = [key_of(said) for n in stored if n.kind == NoteKind.STATED for said in n.keywords]
    return _numbers([*stated, *(note.concept for note in removed)], index)


def written(stored: Sequence[Note], history: np.void, view: View) -> list[Note]:
    """Return a model's notes that hold. One on an interest lasts while one of its items does."""
    notes = [note for note in stored if note.origin == Origin.MODEL]
    if not notes:
        return notes
    ids = view.catalogue.numbers.ids
    standing = {
        NoteKind.INTEREST: history["items"][: history["count"]],
        NoteKind.AVERSION: history["disliked"][: history["disliked_count"]],
    }
    had = {kind: {ids[item] for item in items.tolist()} for kind, items in standing.items()}
    return [
        note
        for note in notes
        if note.kind not in had or any(s.item_id in had[note.kind] for s in note.sources)
    ]


def written_vectors(owned: Sequence[Sequence[Note]], view: View) -> tuple[Steps, Ints, Ints]:
    """Return the calibrated vectors of each user's latest notes, their signs, and each's start."""
    owned = [[note for note in notes if note.vector][:_WRITTEN] for notes in owned]
    notes = [note for own in owned for note in own]
    vectors = stack([note.vector for note in notes], view.catalogue.dimension)
    return (
        in_steps(view.catalogue.calibration().vectors(vectors) if notes else vectors),
        np.array([1 if note.stance == Stance.LIKES else -1 for note in notes], np.int32),
        starts_of(owned),
    )


def _numbers(keys: Sequence[int], index: ConceptIndex) -> Ints:
    return np.array(list(filter(None, map(index.find, keys))), np.int32) if keys else _NONE

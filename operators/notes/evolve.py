"""Formation and consolidation: where each piece of evidence belongs among an owner's notes."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field

from tidemem.operators.notes.late_items import KnownItems
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Evidence
from tidemem.schemas.settings import DAY, MemorySettings
from tidemem.schemas.tables import CatalogueItem, Link, Note, NoteKind, about_note_id, is_user
from tidemem.state.vectors import Floats, stack, unit_and_length, unpack


class Draft(Struct):
    """A note as it is about to be, before a writer gives it words."""

    id: str
    kind: NoteKind
    vector: Floats
    mass: float
    updated_at: float
    previous: Note | None = None
    evidence: list[Evidence] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)  # offered to the writer

    def absorb(self, vector: Floats, evidence: Evidence, max_mass: float) -> None:
        self.vector, length = unit_and_length(self.vector * np.float32(self.mass) + vector)
        self.mass = min(length, max_mass)
        self.updated_at = max(self.updated_at, evidence.source.timestamp)
        self.evidence.append(evidence)


def strength(note: Note | Draft, now: float, settings: MemorySettings) -> float:
    """A note's mass, halved for each half-life since it was last reinforced."""
    idle_days = max(now - note.updated_at, 0.0) / DAY
    return float(note.mass * 0.5 ** (idle_days / settings.half_life_days))


def evolve(
    owner: str,
    notes: Sequence[Note],
    evidence: Sequence[Evidence],
    items: KnownItems,
    settings: MemorySettings,
) -> tuple[list[Draft], list[Draft]]:
    """Return the drafts that the evidence formed or changed, and those it pushed out.

    Evidence joins the nearest note if that is near enough, and otherwise forms a new one. At the
    cap, a user's weakest interest makes room, since tastes change; an item's nearest note widens.
    """
    if not evidence:
        return [], []
    kind, cap = (
        (NoteKind.INTEREST, settings.interests_per_user)
        if is_user(owner)
        else (NoteKind.AUDIENCE, settings.audiences_per_item)
    )
    stored = [note for note in notes if note.kind == kind]
    held: list[Note | Draft] = [*stored]  # a note becomes a draft only when evidence reaches it
    vectors = stack([note.vector for note in stored], items.dimension)  # a row for each
    retired = []
    for piece in evidence:
        source = piece.source
        vector, full = items.vector(source.item_id), len(held) >= cap
        similarities = vectors.dot(vector).tolist()
        nearest = max(similarities, default=-np.inf)
        if nearest >= settings.consolidate_from or (full and kind == NoteKind.AUDIENCE):
            at = similarities.index(nearest)
            held[at] = draft = _as_draft(held[at], vectors[at])
            draft.absorb(vector, piece, settings.max_mass)
            vectors[at] = draft.vector
            continue
        if full:
            strengths = [strength(note, source.timestamp, settings) for note in held]
            at = strengths.index(min(strengths))
            retired.append(_as_draft(held.pop(at), vectors[at]))
            vectors = np.concatenate((vectors[:at], vectors[at + 1 :]))
        note_id = stable_id(owner, source.user_id, source.event_id)
        held.append(Draft(note_id, kind, vector, 1.0, source.timestamp, evidence=[piece]))
        vectors = np.concatenate((vectors, vector[None]))
    return [draft for draft in held if isinstance(draft, Draft)], retired


def _as_draft(note: Note | Draft, vector: Floats) -> Draft:
    if isinstance(note, Draft):
        return note
    return Draft(note.id, note.kind, vector, note.mass, note.updated_at, note)


def about(row: CatalogueItem, previous: Note | None) -> Draft:
    """The note that says what an item is."""
    note_id = about_note_id(row.item.item_id)
    updated_at = row.item.updated_at or 0.0
    return Draft(note_id, NoteKind.ABOUT, unpack(row.vector), 1.0, updated_at, previous)

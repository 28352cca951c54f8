"""Formation and consolidation: where each piece of evidence belongs among an owner's notes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from tidemem.operators.notes.late_items import KnownItems
from tidemem.operators.notes.opinions import tallied
from tidemem.schemas.feedback import Effect
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Evidence
from tidemem.schemas.settings import MemorySettings
from tidemem.schemas.tables import (
    CatalogueItem,
    Link,
    Note,
    NoteKind,
    Opinion,
    Stance,
    about_note_id,
    is_user,
)
from tidemem.state.arrays import Ints, Records, Times
from tidemem.state.kernels import kernel
from tidemem.state.vectors import Floats, Steps

_GRID = 2048
_SLOT = np.dtype(
    [
        ("mass", "f8"),
        ("updated_at", "f8"),
        ("is_held", "?"),
        ("is_against", "?"),
        ("is_removed", "?"),
    ],
    align=True,
)
_EVOLVING = (NoteKind.INTEREST, NoteKind.AVERSION, NoteKind.AUDIENCE, NoteKind.REMOVED)
_OWNER = np.dtype(
    [("slots", "i4"), ("notes", "i4"), ("pieces", "i4"), ("is_user", "?")], align=True
)


class Draft(Struct, gc=False):
    """A note as it is about to be, before a writer gives it words."""

    id: str
    kind: NoteKind
    vector: bytes
    mass: float
    updated_at: float
    previous: Note | None = None
    evidence: list[Evidence] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)  # offered to the writer

    @property
    def opinions(self) -> tuple[Opinion, ...]:
        """Of the user's own reviews."""
        earlier = self.previous.opinions if self.previous else ()
        new = [opinion for piece in self.evidence for opinion in piece.opinions]
        return tallied(earlier, new) if new and self.kind != NoteKind.AUDIENCE else earlier


class Change(NamedTuple):
    """An owner's notes, and the evidence that they have yet to take in, in event order."""

    owner: str
    notes: Sequence[Note]
    evidence: Sequence[Evidence]


class _Rules(NamedTuple):
    consolidate_from: float
    interests: int
    audiences: int
    max_mass: float
    half_life: float
    common: Floats  # the calibration's direction, scaled so that its products are what it removes


def strength(mass: Any, idle_seconds: Any, half_life: float) -> Any:
    """A note's mass, halved for each half-life since it was last reinforced. It takes arrays."""
    return mass * 0.5 ** (np.maximum(idle_seconds, 0.0) / half_life)


_strength = kernel(strength)


@kernel
def joins_from(least: float, mass: float) -> float:
    """The cosine to a note at which an item has a mean cosine of `least` to the note's items.

    A mean is nearer to everything than its parts are, so one large note would take in all.
    """
    return float(least / np.sqrt(least + (1 - least) / max(mass, 1.0))) if least < 1 else least


def evolve(
    changes: Sequence[Change], items: KnownItems, settings: MemorySettings, half_life: float
) -> list[tuple[list[Draft], list[Draft]]]:
    """For each owner, the drafts that the evidence formed or changed, and those it pushed out.

    Evidence joins the nearest note if that is near enough, and otherwise forms a new one. At the
    cap, a user's weakest interest makes room, since tastes change; an item's nearest note widens.
    Dislikes form aversions in the same way. What would join a removed note is lost in it.
    """
    blank, owners = bytes(2 * items.dimension), []
    slots: list[Note | None] = []
    states: list[tuple[float, float, bool, bool, bool]] = []
    for owner, notes, evidence in changes:
        stored = [note for note in notes if note.kind in _EVOLVING and note.vector and evidence]
        owners.append((len(slots), len(stored), len(evidence), is_user(owner)))
        slots += [*stored, *[None] * len(evidence)]  # each piece has one, in case it forms a note
        states += map(_state, stored)
        states += [(0, 0, False, piece.effect == Effect.DISLIKE, False) for piece in evidence]
    sources = [piece.source for change in changes for piece in change.evidence]
    packed = bytearray(b"".join([note.vector if note else blank for note in slots]))
    table = np.array(states, _SLOT)
    joined = np.empty(len(sources), np.int32)
    _evolve(
        np.array(owners, _OWNER),
        _steps(packed, items),
        table,
        _steps(bytearray(b"".join([items.vector(source.item_id) for source in sources])), items),
        np.array([source.timestamp for source in sources], np.float64),
        _Rules(
            float(settings.consolidate_from),
            settings.interests_per_user,
            settings.audiences_per_item,
            float(settings.max_mass),
            half_life,
            items.calibration.removed(items.dimension),
        ),
        joined,
    )

    found: list[tuple[list[Draft], list[Draft]]] = []
    places, after, size = iter(joined.tolist()), table.tolist(), len(blank)
    for owner, _, evidence in changes:
        liking = NoteKind.INTEREST if is_user(owner) else NoteKind.AUDIENCE
        drafts: dict[int, Draft] = {}
        for piece, slot in zip(evidence, places, strict=False):
            if slot not in drafts:
                note, vector = slots[slot], bytes(packed[slot * size : (slot + 1) * size])
                id_ = (
                    note.id
                    if note
                    else stable_id(owner, piece.source.user_id, piece.source.event_id)
                )
                mass, updated_at, _, is_against, is_removed = after[slot]
                kind, previous = (
                    NoteKind.AVERSION if is_against else liking,
                    None if is_removed else note,
                )
                drafts[slot] = Draft(id_, kind, vector, mass, updated_at, previous)
            drafts[slot].evidence.append(piece)
        first, stored_count, *_ = owners[len(found)]
        for slot in range(first, first + stored_count):
            if states[slot][2] > after[slot][2] and slot not in drafts and (note := slots[slot]):
                drafts[slot] = unchanged(note)
        held = [draft for slot, draft in drafts.items() if after[slot][2]]
        found.append((held, [draft for slot, draft in drafts.items() if not after[slot][2]]))
    return found


def unchanged(note: Note) -> Draft:
    return Draft(note.id, note.kind, note.vector, note.mass, note.updated_at, note)


def _state(note: Note) -> tuple[float, float, bool, bool, bool]:
    is_removed = note.kind == NoteKind.REMOVED
    is_against = note.stance == Stance.AVOIDS if is_removed else note.kind == NoteKind.AVERSION
    return (note.mass, note.updated_at, not is_removed, is_against, is_removed)


def merged(vectors: Sequence[bytes], max_mass: float) -> tuple[bytes, float]:
    """The vector and mass of a note that has taken in each of these in turn."""
    note, mass = np.frombuffer(bytearray(vectors[0]), np.int16), 1.0
    for vector in vectors[1:]:
        mass = _absorb(note, mass, np.frombuffer(bytearray(vector), np.int16), max_mass)
    return note.tobytes(), mass


def about(row: CatalogueItem, previous: Note | None) -> Draft:
    """The note that says what an item is."""
    note_id = about_note_id(row.item.item_id)
    return Draft(note_id, NoteKind.ABOUT, row.vector, 1.0, row.item.updated_at or 0.0, previous)


def _steps(packed: bytearray, items: KnownItems) -> Steps:
    return np.frombuffer(packed, np.int16).reshape(-1, items.dimension)


@kernel
def _evolve(
    owners: Records,
    vectors: Steps,
    slots: Records,
    pieces: Steps,
    times: Times,
    rules: _Rules,
    joined: Ints,
) -> None:
    piece = 0
    for owner in owners:
        first, cap = owner["slots"], rules.interests if owner["is_user"] else rules.audiences
        for spare in range(first + owner["notes"], first + owner["notes"] + owner["pieces"]):
            held, nearest, best, weakest, least = 0, -1, -np.inf, -1, np.inf
            for slot in range(first, spare):
                note = slots[slot]
                is_alike = note["is_against"] == slots[spare]["is_against"]
                if is_alike and (note["is_held"] or note["is_removed"]):
                    needed = joins_from(rules.consolidate_from, note["mass"] * owner["is_user"])
                    margin = _cosine(vectors[slot], pieces[piece], rules.common) - needed
                    nearest, best = (slot, margin) if margin > best else (nearest, best)
                if is_alike and note["is_held"]:
                    held += 1
                    idle = times[piece] - note["updated_at"]
                    strong = _strength(note["mass"], idle, rules.half_life)
                    weakest, least = (slot, strong) if strong < least else (weakest, least)
            is_full = held >= cap and held > 0
            if not (best >= 0 or (is_full and not owner["is_user"])):
                if is_full:
                    slots[weakest]["is_held"] = False
                nearest = spare
            note, joined[piece] = slots[nearest], nearest
            if not note["is_removed"]:
                mass = _absorb(vectors[nearest], note["mass"], pieces[piece], rules.max_mass)
                note["mass"], note["is_held"] = mass, True
                note["updated_at"] = max(note["updated_at"], times[piece])
            piece += 1


@kernel
def _absorb(note: Steps, mass: float, piece: Steps, max_mass: float) -> float:
    """Turn the note towards the piece, and return its new mass."""
    if not mass:
        for axis in range(len(note)):
            note[axis] = piece[axis]
        return 1.0
    squares, weight = np.float32(1e-12), np.float32(mass)
    for axis in range(len(note)):
        squares += (weight * np.float32(note[axis]) + np.float32(piece[axis])) ** 2
    scale = np.float32(_GRID) / np.sqrt(squares)
    for axis in range(len(note)):
        note[axis] = np.rint((weight * np.float32(note[axis]) + np.float32(piece[axis])) * scale)
    return float(min(np.sqrt(squares) / _GRID, max_mass))


@kernel
def _cosine(first: Steps, second: Steps, common: Floats) -> float:
    """Calibrated."""
    product = along_first = along_second = np.float32(0)
    for axis in range(len(first)):
        a, b = np.float32(first[axis]), np.float32(second[axis])
        product += a * b
        along_first += a * common[axis]
        along_second += b * common[axis]
    lengths = (_GRID**2 - along_first**2) * (_GRID**2 - along_second**2)
    return float((product - along_first * along_second) / np.sqrt(max(float(lengths), 1.0)))

"""Every note, by id and by owner."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numba import njit

from tidemem.schemas.tables import (
    Note,
    NoteKind,
    Relation,
    Stance,
    about_note_id,
    is_item,
    owner_id,
)
from tidemem.state.arrays import Ints
from tidemem.state.index.vector_index import Device, VectorIndex
from tidemem.state.shared.calibration import Calibration
from tidemem.state.shared.item_notes import LINKS
from tidemem.state.shared.shared import Shared
from tidemem.state.vectors import Floats, stack, unit

_AT_ONCE = 256  # owners, whose notes' vectors then fit in the processor's cache


class Memory:
    """It keeps the shared state's keywords, links and audiences in step with items' notes."""

    def __init__(self, shared: Shared, device: Device) -> None:
        self.notes: dict[str, Note] = {}
        self._shared, self._device = shared, device
        self._owned: dict[str, tuple[Note, ...]] = {}
        self._removed: dict[str, dict[str, Note]] = {}  # by owner and id; in none of the above
        self._indexes: dict[NoteKind, VectorIndex] = {}
        self._changed: set[str] = set()  # item owners
        self._relinked: set[str] = set()
        self._calibration: Calibration | None = None

    def of(self, owner: str) -> tuple[Note, ...]:
        """The owner's notes, the most recently reinforced first."""
        return self._owned.get(owner, ())

    def removed(self, owner: str) -> Collection[Note]:
        return self._removed[owner].values() if owner in self._removed else ()

    def index(self, kind: NoteKind) -> VectorIndex:
        """The notes of one kind. No index is kept until it is asked for."""
        if kind not in self._indexes:
            index = VectorIndex(self._shared.catalogue.dimension, self._device)
            for note_id in sorted(id_ for id_, note in self.notes.items() if note.kind == kind):
                index.put(note_id, self.notes[note_id].vector)
            self._indexes[kind] = index
        return self._indexes[kind]

    def indexes(self) -> Iterator[tuple[NoteKind, VectorIndex]]:
        return iter(self._indexes.items())

    def purge_indexes(self) -> None:
        for index in self._indexes.values():
            index.purge()

    def rows(self) -> Iterator[Note]:
        """Each owner's together, so that one owner's are quick to find in a file."""
        yield from (note for own in self._owned.values() for note in own)
        yield from (note for own in self._removed.values() for note in own.values())

    def put(self, note: Note) -> None:
        if note.kind == NoteKind.REMOVED:
            self.remove(note.owner, note.id)
            self._removed.setdefault(note.owner, {})[note.id] = note
            return
        self._revive(note.owner, note.id)
        self.notes[note.id] = note
        self._own(note, [note])
        if note.kind in self._indexes:
            self._indexes[note.kind].put(note.id, note.vector)

    def remove(self, owner: str, note_id: str) -> None:
        self._revive(owner, note_id)
        if note := self.notes.pop(note_id, None):
            self._own(note, [])
            if note.kind in self._indexes:
                self._indexes[note.kind].remove(note_id)

    def unload(self, owner: str) -> None:
        """For a user whose notes no index holds."""
        self._removed.pop(owner, None)
        for note in self._owned.pop(owner, ()):
            del self.notes[note.id]

    def directions(self, owners: Sequence[str]) -> Floats:
        """For each owner, the calibrated direction of their notes in sum; zero with no notes."""
        catalogue, owned = (
            self._shared.catalogue,
            [list(filter(_points_to_a_liking, self.of(o))) for o in owners],
        )
        notes = [note for own in owned for note in own]
        vectors = stack([note.vector for note in notes], catalogue.dimension)
        masses = np.array([note.mass for note in notes], np.float32)
        sizes = np.array([len(own) for own in owned], np.int32)
        return catalogue.calibration().vectors(unit(_weighted_sums(vectors, masses, sizes)))

    def share(self) -> None:
        """Bring the shared state up to date with the notes of items."""
        shared, catalogue = self._shared, self._shared.catalogue
        if (calibration := catalogue.calibration()) is not self._calibration:
            self._calibration = calibration
            self._changed.update(filter(is_item, self._owned))
        if not self._changed:
            return
        shared.notes = shared.notes.with_room_for(len(catalogue))
        numbered = [(o, catalogue.numbers.find(owner_id(o))) for o in self._changed]
        known = [(owner, item) for owner, item in numbered if item is not None]
        for first in range(0, len(known), _AT_ONCE):
            owners, items = zip(*known[first : first + _AT_ONCE], strict=True)
            shared.notes.audiences.put(np.array(items, np.int32), self.directions(owners))
        self._changed.clear()
        self._relinked = {owner for owner in self._relinked if not self._share_links(owner)}

    def _revive(self, owner: str, note_id: str) -> None:
        if (own := self._removed.get(owner)) and own.pop(note_id, None) and not own:
            del self._removed[owner]

    def _share_links(self, owner: str) -> bool:
        """False while a linked note has yet to arrive."""
        numbers = self._shared.catalogue.numbers
        if (item := numbers.find(owner_id(owner))) is None:
            return True
        about = self.notes.get(about_note_id(owner_id(owner)))
        links = [k for k in about.links if k.relation == Relation.SIMILAR_ITEM] if about else []
        targets = [note for link in links if (note := self.notes.get(link.note_id))]
        found = [self._shared.catalogue.add(owner_id(note.owner)) + 1 for note in targets[:LINKS]]
        self._shared.notes.versions[item] = about.version if about else 0
        self._shared.notes.links[item] = found + [0] * (LINKS - len(found))
        return len(targets) == len(links)

    def _own(self, changed: Note, notes: list[Note]) -> None:
        """Put `notes`, which has the changed note or is empty, in the place of its last version."""
        owner = changed.owner
        if is_item(owner):
            self._changed.add(owner)
            # A worker may see a note before the event behind it.
            item = self._shared.catalogue.add(owner_id(owner))
            if changed.kind == NoteKind.ABOUT:
                self._relinked.add(owner)
                item_hash = self._shared.catalogue.hashes.item(item)
                self._shared.keywords.put(item, item_hash, changed.text if notes else "")
        notes += [note for note in self._owned.get(owner, ()) if note.id != changed.id]
        if len(notes) > 1:
            notes.sort(key=_latest_first)
        if notes:
            self._owned[owner] = tuple(notes)
        else:
            del self._owned[owner]


def _points_to_a_liking(note: Note) -> bool:
    return bool(note.vector) and note.stance == Stance.LIKES


def _latest_first(note: Note) -> tuple[float, str]:
    return (-note.updated_at, note.id)


@njit(cache=True, nogil=True)
def _weighted_sums(vectors: Floats, weights: Floats, sizes: Ints) -> Floats:
    """A sum for each run of rows, added in their order."""
    sums = np.zeros((len(sizes), vectors.shape[1]), np.float32)
    first = 0
    for run in range(len(sizes)):
        for row in range(first, first + sizes[run]):
            weight = weights[row]
            for column in range(vectors.shape[1]):
                sums[run, column] += vectors[row, column] * weight
        first += sizes[run]
    return sums

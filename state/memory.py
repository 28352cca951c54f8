"""The notes that are stored, by id and by owner: what users stated or removed, and models wrote."""

from collections.abc import Collection, Iterator

from tidemem.schemas.tables import Note, NoteKind
from tidemem.state.index.vector_index import Device, VectorIndex


class Memory:
    """The notes table, with a vector index for each kind of note that is searched."""

    def __init__(self, dimension: int, device: Device) -> None:
        self.notes: dict[str, Note] = {}
        self._dimension, self._device = dimension, device
        self._owned: dict[str, tuple[Note, ...]] = {}
        self._removed: dict[str, dict[str, Note]] = {}  # by owner and id; in none of the above
        self._indexes: dict[NoteKind, VectorIndex] = {}

    def of(self, owner: str) -> tuple[Note, ...]:
        """Return the owner's notes, the most recently reinforced first."""
        return self._owned.get(owner, ())

    def removed(self, owner: str) -> Collection[Note]:
        return self._removed[owner].values() if owner in self._removed else ()

    def stored(self, owner: str) -> tuple[Note, ...]:
        """Return the owner's notes, and then their removals."""
        return (*self.of(owner), *self.removed(owner))

    def owners(self) -> set[str]:
        return {*self._owned, *self._removed}

    def index(self, kind: NoteKind) -> VectorIndex:
        """Return the index of the notes of one kind. None is kept until it is asked for."""
        if kind not in self._indexes:
            index = VectorIndex(self._dimension, self._device)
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
        """Yield every note, each owner's together, so that they are quick to find in a file."""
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
        """Drop a user's notes from memory. No index may hold them."""
        self._removed.pop(owner, None)
        for note in self._owned.pop(owner, ()):
            del self.notes[note.id]

    def _revive(self, owner: str, note_id: str) -> None:
        if (own := self._removed.get(owner)) and own.pop(note_id, None) and not own:
            del self._removed[owner]

    def _own(self, changed: Note, notes: list[Note]) -> None:
        """Put `notes`, which has the changed note or is empty, in the place of its last version."""
        notes += [note for note in self.of(changed.owner) if note.id != changed.id]
        if notes:
            self._owned[changed.owner] = tuple(sorted(notes, key=lambda n: (-n.updated_at, n.id)))
        else:
            del self._owned[changed.owner]

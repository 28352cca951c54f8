"""Every note, by id and by owner, with what is derived from them."""

import numpy as np
from numba import njit

from tidemem.schemas.tables import Note, NoteKind, is_community, is_user, owner_id
from tidemem.state.arrays import Ints, grown
from tidemem.state.graph import Graph
from tidemem.state.index.vector_index import Device, VectorIndex
from tidemem.state.keywords import Keywords
from tidemem.state.vectors import Floats, stack, unit

_REFRESHED_AT_ONCE = 256  # owners, whose notes' vectors then fit in the processor's cache


class Memory:
    def __init__(self, graph: Graph, device: Device) -> None:
        dimension = graph.catalogue.dimension
        self.notes: dict[str, Note] = {}
        self.owner_numbers: dict[str, int] = {}  # by note id, the user's or the item's number
        # About notes are searched through their items' vectors, which the view has sooner.
        searched = (NoteKind.INTEREST, NoteKind.AUDIENCE, NoteKind.ATOM)
        self.indexes = {kind: VectorIndex(dimension, device) for kind in searched}
        self._graph = graph
        self._keywords = Keywords()
        self._owned: dict[str, tuple[Note, ...]] = {}
        self._changed: set[str] = set()
        self._user_vectors = np.zeros((0, dimension), np.float32)
        self._item_vectors = np.zeros((0, dimension), np.float32)

    def of(self, owner: str) -> tuple[Note, ...]:
        """The owner's notes, the most recently reinforced first."""
        return self._owned.get(owner, ())

    def put(self, note: Note) -> None:
        self.notes[note.id] = note
        if note.id not in self.owner_numbers and not is_community(note.owner):
            self.owner_numbers[note.id] = self._number(note.owner)
        self._own(note.owner, [note, *self._others(note)])
        if note.kind in self.indexes:
            self.indexes[note.kind].put(note.id, note.vector)
        elif note.kind == NoteKind.ABOUT:
            self._reword(note.owner, note.text)

    def remove(self, note_id: str) -> None:
        if note := self.notes.pop(note_id, None):
            self.owner_numbers.pop(note_id, None)
            self._own(note.owner, self._others(note))
            if note.kind in self.indexes:
                self.indexes[note.kind].remove(note_id)
            elif note.kind == NoteKind.ABOUT:
                self._reword(note.owner, "")

    def release(self, owner: str) -> None:
        """Keep nothing of an owner who has no notes, and whose number is about to go."""
        self._owned.pop(owner, None)
        self._changed.discard(owner)
        matrix = self._user_vectors if is_user(owner) else self._item_vectors
        if (number := self._number(owner)) < len(matrix):
            matrix[number] = 0

    def purge_indexes(self) -> None:
        for index in self.indexes.values():
            index.purge()

    def user_vectors(self) -> Floats:
        """By user number, the direction of the sum of each user's notes."""
        self._refresh()
        return self._user_vectors

    def item_vectors(self) -> Floats:
        self._refresh()
        return self._item_vectors

    def keywords(self) -> Keywords:
        self._keywords.reserve(len(self._graph.catalogue))
        return self._keywords

    def _reword(self, owner: str, text: str) -> None:
        item = self._number(owner)
        self._keywords.put(item, self._graph.catalogue.hashes.item(item), text)

    def _others(self, note: Note) -> list[Note]:
        return [other for other in self.of(note.owner) if other.id != note.id]

    def _own(self, owner: str, notes: list[Note]) -> None:
        if len(notes) > 1:
            notes.sort(key=lambda note: (-note.updated_at, note.id))
        self._owned[owner] = tuple(notes)
        if not is_community(owner):
            self._changed.add(owner)

    def _number(self, owner: str) -> int:
        # It adds the node if need be: a replica may see a note before the event behind it.
        return (self._graph.add_user if is_user(owner) else self._graph.add_item)(owner_id(owner))

    def _refresh(self) -> None:
        users, catalogue = self._graph.users, self._graph.catalogue
        self._user_vectors = grown(self._user_vectors, len(users))
        self._item_vectors = grown(self._item_vectors, len(catalogue))
        if not self._changed:
            return
        for matrix, of_users in ((self._user_vectors, True), (self._item_vectors, False)):
            changed = [owner for owner in self._changed if is_user(owner) == of_users]
            for first in range(0, len(changed), _REFRESHED_AT_ONCE):
                owners = changed[first : first + _REFRESHED_AT_ONCE]
                matrix[[self._number(owner) for owner in owners]] = self._directions(owners)
        self._changed.clear()

    def _directions(self, owners: list[str]) -> Floats:
        owned = [self.of(owner) for owner in owners]
        notes = [note for own in owned for note in own]
        vectors = stack([note.vector for note in notes], self._graph.catalogue.dimension)
        masses = np.array([note.mass for note in notes], np.float32)
        return unit(
            _weighted_sums(vectors, masses, np.array([len(own) for own in owned], np.int32))
        )


@njit(cache=True)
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

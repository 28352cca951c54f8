"""The read view: every table, in memory."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from tidemem.schemas.tables import (
    AppliedEdit,
    CatalogueItem,
    Concepts,
    Event,
    Exposure,
    Forgotten,
    Key,
    Merge,
    Note,
    Row,
    Table,
    Weights,
    Write,
    item_owner,
    user_owner,
)
from tidemem.state.adjacency import edge_key
from tidemem.state.index.vector_index import VectorIndex, best_device
from tidemem.state.markers import Markers
from tidemem.state.memory import Memory
from tidemem.state.owned.events import Events
from tidemem.state.owned.exposures import Exposures
from tidemem.state.owned.merges import Merges
from tidemem.state.owned.users import Users, user_key
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.shared.shared import Items, Shared


class View:
    """The tables, with the state that is derived from them.

    Only writes change its tables, so changelog records alone can rebuild it. Item rows and kept
    neighbours are derived from the events, by `operators.pruning.absorb`.
    """

    def __init__(self, dimension: int, catalogue: Catalogue | None = None) -> None:
        self.device = best_device()
        self.users = Users()
        self.shared = Shared(Catalogue(dimension) if catalogue is None else catalogue)
        self.catalogue = self.shared.catalogue
        self.memory = Memory(dimension, self.device)
        self.item_index = VectorIndex(dimension, self.device)
        self.events = Events()
        self.merges = Merges()
        self.exposures = Exposures()
        self.weights: Weights | None = None
        self.edits: dict[Key, AppliedEdit] = {}
        self.reflected: Counter[Key] = Counter()  # (owner, user, event) of those edits
        self.forgotten = Markers()
        self.unabsorbed: list[tuple[float, int, int, int]] = []  # time, key, item and user
        self._has_erased = False

    def apply(self, writes: Iterable[Write]) -> None:
        for write in writes:
            if write.row is None:
                self._delete(write.table, write.key)
            else:
                self.put(write.row)
        # Partitions are read in no set order, so deletions may come after their erasure has ended.
        if self._has_erased and not self.forgotten.under_way:
            self._purge()

    def put(self, row: Row) -> None:
        match row:
            case Note():
                self.memory.put(row)
            case Event():
                self._put_event(row)
            case CatalogueItem():
                earlier = self.catalogue.rows.get(row.item.item_id)
                self.catalogue.put(row)
                self.shared.concepts.put(row, earlier)
                if row.vector:
                    self.item_index.put(row.item.item_id, row.vector)
                else:
                    self.item_index.remove(row.item.item_id)
            case Weights():
                self.weights = row
            case Concepts():
                self.shared.concepts.publish(row)
            case AppliedEdit():
                self._delete(Table.EDITS, row.key)
                self.edits[row.key] = row
                self.reflected[row.owner, row.user_id, row.event_id] += 1
            case Merge():
                self.merges.put(row)
            case Exposure():
                self.exposures.put(row)
            case Forgotten():
                self.forgotten.put(row)
                if row.done:
                    self._purge()

    def withdraw(self, key: Key) -> Event | None:
        """Delete an event, and derive nothing anew: the caller sees to the item rows."""
        if event := self.events.remove(key):
            self._remove_step(event)
            if not len(self.users.history(event.user_id)):
                self.users.clear(event.user_id)
        return event

    def has_applied(self, owner: str, edit_id: str) -> bool:
        return (owner, edit_id) in self.edits

    def has_reflected_on(self, event: Event) -> bool:
        return (user_owner(event.user_id), *event.key) in self.reflected

    def sizes(self) -> tuple[int, int]:
        """Return how many events and users the memory has."""
        return len(self.events), len(self.events.user_ids())

    def items(self) -> Items:
        """Return the shared state, as compiled code takes it."""
        return self.shared.items()

    def rows(self, table: Table) -> Iterator[Row]:
        match table:
            case Table.ITEMS:
                yield from self.catalogue.rows.values()
            case Table.EVENTS:
                yield from self.events.rows()
            case Table.NOTES:
                yield from self.memory.rows()
            case Table.CONCEPTS:
                yield from [row] if (row := self.shared.concepts.row) != Concepts() else []
            case Table.WEIGHTS:
                yield from [self.weights] if self.weights else []
            case Table.EDITS:
                yield from self.edits.values()
            case Table.MERGES:
                yield from self.merges.rows()
            case Table.EXPOSURES:
                yield from self.exposures.rows()
            case Table.FORGOTTEN:
                yield from self.forgotten.rows.values()

    def _put_event(self, event: Event) -> None:
        if (earlier := self.events.put(event)) == event:
            return
        user = self.users.add(event.user_id)
        step = self.users.step(event, self.catalogue.add(event.item_id))
        if earlier:
            self._remove_step(earlier)
        self.unabsorbed.append((*step[:3], user))
        self.users.histories.add(user, step)

    def _remove_step(self, event: Event) -> None:
        edge = (event.timestamp, edge_key(event), self.catalogue.add(event.item_id))
        self.users.histories.remove(self.users.add(event.user_id), edge)

    def _delete(self, table: Table, key: Key) -> None:
        match table:
            case Table.NOTES:
                self.memory.remove(*key)
            case Table.EVENTS:
                self._has_erased |= self.withdraw(key) is not None
            case Table.MERGES:  # others may still keep its guest as a neighbour
                self._has_erased |= self.merges.remove(key) is not None
            case Table.EXPOSURES:
                self.exposures.remove(key)
            case Table.EDITS:
                if edit := self.edits.pop(key, None):
                    cause = (edit.owner, edit.user_id, edit.event_id)
                    if (others := self.reflected.pop(cause) - 1) > 0:
                        self.reflected[cause] = others
            case Table.FORGOTTEN if key not in self.forgotten.rows:
                pass  # only there to make the broker close a segment
            case _:
                raise ValueError(f"rows of the {table} table are replaced, never deleted")

    def _purge(self) -> None:
        """Drop all that was derived from events, so that the remaining ones are absorbed anew."""
        self.memory.purge_indexes()
        if not self._has_erased or self.forgotten.under_way:
            return
        self._has_erased = False
        self.shared.forget_events()
        self.users.forget_neighbors()
        for user_id in self.users.numbers.in_use() - self.events.user_ids():
            self.users.numbers.release(user_id)
        self.users.names = {user_key(id_): id_ for id_ in self.users.numbers.in_use()}
        self.unabsorbed = self.users.uncount()
        is_had = np.zeros(len(self.catalogue), np.bool_)
        is_had[[item for _, _, item, _ in self.unabsorbed]] = True
        self.release_unnamed(np.flatnonzero(~is_had).tolist())

    def release_unnamed(self, items: Iterable[int]) -> None:
        """Release those of these items, which have no events, that no row names either."""
        for id_ in map(self.catalogue.numbers.ids.__getitem__, items):
            if id_ and id_ not in self.catalogue.rows and not self.memory.of(item_owner(id_)):
                self.catalogue.release(id_)

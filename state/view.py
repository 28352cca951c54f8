"""The read view: every table, as one worker sees it after following the changelogs."""

from collections import Counter
from collections.abc import Iterable, Iterator

from tidemem.schemas.tables import (
    AppliedEdit,
    CatalogueItem,
    Event,
    Forgotten,
    Key,
    Lineage,
    Note,
    Row,
    Table,
    Weights,
    Write,
    is_community,
    is_user,
    item_owner,
    owner_id,
    user_owner,
)
from tidemem.state.event_rows import EventRows
from tidemem.state.event_tables import Events, Lineages
from tidemem.state.graph import Graph
from tidemem.state.index.vector_index import VectorIndex, best_device
from tidemem.state.markers import Markers
from tidemem.state.memory import Memory


class View:
    """Only `apply` changes it, so changelog records alone can rebuild it."""

    def __init__(self, dimension: int) -> None:
        self.device = best_device()
        self.graph = Graph(dimension)
        self.catalogue = self.graph.catalogue
        self.memory = Memory(self.graph, self.device)
        self.item_index = VectorIndex(dimension, self.device)
        rows = EventRows()
        self.events = Events(rows)
        self.lineage = Lineages(rows)
        self.weights: Weights | None = None
        self.edits: dict[Key, AppliedEdit] = {}
        self.reflected: Counter[Key] = Counter()  # (owner, user, event) of those edits
        self.forgotten = Markers()

    def apply(self, writes: Iterable[Write]) -> None:
        for write in writes:
            if write.row is None:
                self._delete(write.table, write.key)
            else:
                self.put(write.row)

    def put(self, row: Row) -> None:
        match row:
            case Lineage():
                self.lineage.put(row)
            case Note():
                self.memory.put(row)
            case Event():
                if rival := self.events.put(row):
                    self.graph.remove(rival)
                self.graph.add(row)
            case CatalogueItem():
                self.graph.describe(row)
                if row.vector:
                    self.item_index.put(row.item.item_id, row.vector)
                else:
                    self.item_index.remove(row.item.item_id)
            case Weights():
                self.weights = row
            case AppliedEdit():
                self._delete(Table.EDITS, row.key)
                self.edits[row.key] = row
                self.reflected[row.owner, row.user_id, row.event_id] += 1
            case Forgotten():
                self.forgotten.put(row)
                if row.done:
                    self.memory.purge_indexes()
                    self.graph.purge()

    def derive(self) -> None:
        """Build now what is otherwise built at its first use."""
        self.memory.user_vectors()
        self.graph.communities()
        for index in (self.item_index, *self.memory.indexes.values()):
            index.nearest(self.catalogue.vectors[:1], 1)

    def rows(self, table: Table) -> Iterator[Row]:
        match table:
            case Table.ITEMS:
                yield from self.catalogue.rows.values()
            case Table.EVENTS:
                yield from self.events.rows()
            case Table.NOTES:
                yield from self.memory.notes.values()
            case Table.LINEAGE:
                yield from self.lineage.rows()
            case Table.WEIGHTS:
                yield from [self.weights] if self.weights else []
            case Table.EDITS:
                yield from self.edits.values()
            case Table.FORGOTTEN:
                yield from self.forgotten.rows.values()

    def _delete(self, table: Table, key: Key) -> None:
        match table:
            case Table.NOTES:
                self.memory.remove(key[1])
                self._release_if_bare(key[0])
            case Table.EVENTS:
                if event := self.events.remove(key):
                    self.graph.remove(event)
                    self._release_if_bare(user_owner(event.user_id))
                    self._release_if_bare(item_owner(event.item_id))
            case Table.LINEAGE:
                self.lineage.remove(key)
            case Table.EDITS:
                if edit := self.edits.pop(key, None):
                    cause = (edit.owner, edit.user_id, edit.event_id)
                    if (others := self.reflected.pop(cause) - 1) > 0:
                        self.reflected[cause] = others
            case Table.FORGOTTEN if key not in self.forgotten.rows:
                pass  # only there to make the broker close a segment
            case _:
                raise ValueError(f"rows of the {table} table are replaced, never deleted")

    def _release_if_bare(self, owner: str) -> None:
        """A user or item that no row names any more leaves the numberings too."""
        graph, id_ = self.graph, owner_id(owner)
        if is_community(owner) or self.memory.of(owner):
            return
        if is_user(owner):
            user = graph.users.find(id_)
            if user is not None and not graph.items_of.edges.size[user]:
                self.memory.release(owner)
                graph.users.release(id_)
        elif id_ not in self.catalogue.rows:
            item = self.catalogue.numbers.find(id_)
            if item is not None and not graph.users_of.edges.size[item]:
                self.memory.release(owner)
                self.catalogue.release(id_)

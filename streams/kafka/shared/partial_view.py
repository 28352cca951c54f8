"""A worker's view: the shared state, and those of its own users who were lately in use."""

from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from tidemem.operators.erasure.subtract import drop_traces
from tidemem.operators.pruning.absorb import absorb_at_users
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import (
    BY_USER_ID,
    Event,
    Forgotten,
    Key,
    Row,
    Table,
    Write,
    is_user,
    user_owner,
)
from tidemem.state.view import View
from tidemem.streams.kafka.codec import decode_row
from tidemem.streams.kafka.partitioner import partition_of_id, partition_of_row, user_of_row

SHARED_TABLES = (Table.FORGOTTEN, Table.ITEMS, Table.WEIGHTS, Table.CONCEPTS)  # and some notes

_HELD_BYTES = 64 * 2**20
_USER_BYTES, _EVENT_BYTES, _NOTE_BYTES = 2000, 500, 2500  # roughly, in memory
_FEWEST_NAMES = 100_000


class Rows(Protocol):
    """Where a view loads its users from."""

    def get_row(self, partition: int, table: Table, *key: str) -> bytes | None: ...

    def values_of(self, partition: int, table: Table, owner: str) -> list[bytes]: ...


def is_shared(table: Table, key: Key, settings: Settings) -> bool:
    """Return whether other partitions read the row. Some methods search every user's notes."""
    if table == Table.NOTES:
        return not is_user(key[0]) or settings.method.shares_users_notes
    return table in SHARED_TABLES


class PartialView(View):
    """A view that loads users from the tables on demand. Read a user only within `holding`."""

    def __init__(self, dimension: int, settings: Settings, partitions: int, rows: Rows) -> None:
        super().__init__(dimension)
        self.settings, self.partitions, self._rows = settings, partitions, rows
        self.owned: set[int] = set()  # partitions whose rows it has as their table has them
        self.totals = (0, 0)  # of events and users, over all partitions
        self._held = OrderedDict[str, int]()  # bytes by user, the longest unused first
        self._bytes, self._in_use = 0, Counter[str]()
        self._most_names, self._spared = _FEWEST_NAMES, set[int]()

    def hold(self, user_ids: Collection[str]) -> None:
        self._in_use.update(user_ids)
        self._load({user_id: None for user_id in user_ids if user_id not in self._held})

    @contextmanager
    def holding(self, user_ids: Collection[str]) -> Iterator[None]:
        """Load the users, and keep them in memory until the block ends."""
        try:
            self.hold(user_ids)
            yield
        finally:
            self._in_use -= Counter(user_ids)
            for user_id in self._held.keys() & user_ids:
                self._held.move_to_end(user_id)
                # A standby's rows change without the view being told.
                if partition_of_id(user_id, self.partitions) not in self.owned:
                    self._unload(user_id)
            self._make_room()

    def apply_stored(self, writes: Iterable[Write]) -> None:
        """Take in rows that this worker has just stored. Shared ones come by the shared log."""
        held = [
            write
            for write in writes
            if write.table != Table.EDITS
            and user_of_row(write.table, write.key) in self._held
            and not is_shared(write.table, write.key, self.settings)
        ]
        self.apply(held)
        absorb_at_users(self, self.settings)
        for user_id in self._held.keys() & {user_of_row(w.table, w.key) for w in held}:
            self._weigh(user_id)

    def reload(self) -> None:
        """Unload every user, and load again those who are in use."""
        for user_id in list(self._held):
            self._drop(user_id)
        owned = (u for u in self._in_use if partition_of_id(u, self.partitions) in self.owned)
        self._load(list(owned))

    def put(self, row: Row) -> None:
        super().put(row)
        if isinstance(row, Forgotten) and row.done and self.users.names:
            self.reload()  # first, as a user who is held may be behind the erasure
            drop_traces(row, self)

    def has_applied(self, owner: str, edit_id: str) -> bool:
        return self._stored(Table.EDITS, owner, edit_id) is not None

    def has_reflected_on(self, event: Event) -> bool:
        edits = self._of_user(Table.EDITS, event.user_id)
        return any((edit.user_id, edit.event_id) == event.key for edit in edits)

    def sizes(self) -> tuple[int, int]:
        return self.totals

    def learn_names(self, names: Iterable[tuple[int, str]]) -> None:
        """Add user ids by their keys, and now and then drop those that nothing refers to.

        An unused id is kept for one more sweep, since a waiting batch may have it.
        """
        known = self.users.names
        known.update(names)
        if len(known) > self._most_names:
            users, rows = self.users, self.shared.rows
            named = (rows.visitors["user"], users.keys, users.neighbors["node"])
            unused = known.keys() - set(np.concatenate(named, axis=None).tolist())
            for key in unused & self._spared:
                del known[key]
            self._spared = unused - self._spared
            self._most_names = len(known) - len(self._spared) // 2 + _FEWEST_NAMES

    def _purge(self) -> None:
        self._has_erased = False
        self.memory.purge_indexes()

    def _load(self, user_ids: Iterable[str]) -> None:
        try:
            for user_id in user_ids:
                rows = self._of_user(Table.EVENTS, user_id) if user_id else []
                marker = self.forgotten.of(user_id)
                # A standby, or a worker that was frozen, can be behind an erasure.
                if marker and marker.done and any(e.timestamp <= marker.until for e in rows):
                    rows = []
                elif user_id and not self.settings.method.shares_users_notes:
                    rows += self._of_user(Table.NOTES, user_id)
                for table in (Table.MERGES, Table.EXPOSURES) if user_id else ():
                    rows += self._of_user(table, user_id)
                for row in rows:
                    View.put(self, row)
                self._weigh(user_id)
        finally:
            absorb_at_users(self, self.settings)

    def _weigh(self, user_id: str) -> None:
        events, notes = self.users.history(user_id), self.memory.of(user_owner(user_id))
        size = _USER_BYTES + _EVENT_BYTES * len(events) + _NOTE_BYTES * len(notes)
        self._bytes += size - self._held.get(user_id, 0)
        self._held[user_id] = size

    def _make_room(self) -> None:
        for _ in range(len(self._held)):
            if self._bytes <= _HELD_BYTES:
                return
            self._held.move_to_end(oldest := next(iter(self._held)))
            self._unload(oldest)

    def _unload(self, user_id: str) -> None:
        if user_id not in self._in_use:
            self._drop(user_id)

    def _drop(self, user_id: str) -> None:
        self._bytes -= self._held.pop(user_id)
        self.events.unload(user_id)
        self.merges.unload(user_id)
        self.exposures.unload(user_id)
        self.users.unload(user_id)
        if not self.settings.method.shares_users_notes:
            self.memory.unload(user_owner(user_id))

    def _of_user(self, table: Table, user_id: str) -> list[Any]:
        owner = user_id if table in BY_USER_ID else user_owner(user_id)
        values = self._rows.values_of(partition_of_id(user_id, self.partitions), table, owner)
        return [decode_row(table, value) for value in values]

    def _stored(self, table: Table, *key: str) -> Any:
        value = self._rows.get_row(partition_of_row(table, key, self.partitions), table, *key)
        return value and decode_row(table, value)

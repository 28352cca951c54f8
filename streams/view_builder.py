"""Building a view of a stored memory. Its events wait in a temporary file, and not in RAM."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, cast

import msgspec

from tidemem.operators.pruning.absorb import absorb
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Row
from tidemem.state.owned.events import Events
from tidemem.state.snapshots.derived import restore_derived
from tidemem.state.snapshots.frames import FrameReader
from tidemem.state.snapshots.interning import Interner
from tidemem.state.view import View
from tidemem.streams.relearn import whole_moments

_ABSORBED_AT_ONCE = 20_000

_decode = msgspec.msgpack.Decoder(Event).decode


class ScratchFile:
    """An SQLite database of one table, in a temporary file that SQLite deletes."""

    def __init__(self, columns: str) -> None:
        self._sql = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._sql.close)
        self.run(f"CREATE TABLE rows ({columns})")

    def run(self, statement: str, *values: object) -> Iterator[Any]:
        try:
            return self._sql.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise InputError(
                f"cannot keep the rows in a temporary file: {error}. "
                "Set TMPDIR to a folder with room for it."
            ) from None


class ViewBuilder:
    """Takes a memory's rows in any order, and makes a view whose events are read-only."""

    def __init__(self, dimension: int) -> None:
        self._view, self._interned = View(dimension), Interner()
        self._events = ScratchFile("user_id, event_id, time, row, PRIMARY KEY (user_id, event_id)")

    def put(self, row: Row) -> None:
        if isinstance(row, Event):
            packed = msgspec.msgpack.encode(row)
            self._events.run(
                "REPLACE INTO rows VALUES (?, ?, ?, ?)", *row.key, row.timestamp, packed
            )
        else:
            self._view.put(self._interned(row))

    def build(self, settings: Settings, derived: FrameReader | None = None) -> View:
        """Derive the item rows, or restore those that were `derived` from just these events.

        RAM keeps each user's compact history, and none of their rows.
        """
        view, stored = self._view, _StoredEvents(self._events)
        for events in whole_moments(stored.in_time_order(), _ABSORBED_AT_ONCE):
            for event in events:
                view.put(event)
            if not derived:
                absorb(view, settings)
            view.events, view.unabsorbed = Events(), []
        if derived and not restore_derived(view, derived):  # another release laid them out
            view.unabsorbed = view.users.uncount()
            absorb(view, settings)
        view.events = stored
        return view


class _ByUser(Mapping[str, Mapping[str, Event]]):
    def __init__(self, file: ScratchFile) -> None:
        self._file = file
        self.counts = dict(file.run("SELECT user_id, count(*) FROM rows GROUP BY user_id"))

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[str]:
        return iter(self.counts)

    def __getitem__(self, user_id: str) -> Mapping[str, Event]:
        if user_id not in self.counts:
            raise KeyError(user_id)
        found = self._file.run("SELECT row FROM rows WHERE user_id = ? ORDER BY time", user_id)
        return MappingProxyType({event.event_id: event for event in _decoded(found)})


class _StoredEvents(Events):
    def __init__(self, file: ScratchFile) -> None:
        self._file, by_user = file, _ByUser(file)
        self._rows, self._count = cast(Any, by_user), sum(by_user.counts.values())

    def in_time_order(self) -> Iterator[Event]:
        return _decoded(self._file.run("SELECT row FROM rows ORDER BY time, user_id, event_id"))


def _decoded(found: Iterable[tuple[bytes]]) -> Iterator[Event]:
    return (_decode(row) for (row,) in found)

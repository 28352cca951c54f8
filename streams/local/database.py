"""The data folder's format: one SQLite file of table rows, queued records and derived state.

A row gets a new, higher id whenever it is written, so each table reads as a compacted changelog.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tidemem.operators.pruning.absorb import absorb
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import ROW_TYPES, Key, Row, Table, Write
from tidemem.schemas.upgrades import LATER_TABLES, LINEAGE_TABLE, stored_note
from tidemem.schemas.wire import DeadLetter
from tidemem.state.snapshots.derived import derived_frames, restore_derived
from tidemem.state.snapshots.interning import Interner
from tidemem.state.view import View
from tidemem.streams.cleanup import require_room
from tidemem.streams.stage import Topic
from tidemem.streams.topology import STAGE_OF
from tidemem.streams.view_builder import ViewBuilder

FORMAT_VERSION = 2
FILE_NAME = "memory.sqlite"

_LAST_ID = 2**63 - 1
_FRAMES = "SELECT frame FROM derived ORDER BY id"
_TABLE = "CREATE TABLE {} (id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB UNIQUE, row BLOB)"
_SCHEMA = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE queue (id INTEGER PRIMARY KEY, topic TEXT, key, record BLOB, sent_at REAL)",
    "CREATE TABLE derived (id INTEGER PRIMARY KEY, frame BLOB NOT NULL)",
    *map(_TABLE.format, Table),
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

_encode = msgspec.msgpack.Encoder().encode


class FolderManifest(Struct, frozen=True):
    dimension: int
    settings: Settings
    origin: str | None = None  # a fingerprint of the run that the memory began with


class Queued(NamedTuple):
    id: int
    topic: Topic
    key: str | bytes | None
    record: Any
    sent_at: float


class _Frames:
    def __init__(self, frames: Iterator[tuple[bytes]]) -> None:
        self._frames = frames

    def read(self, type_: Any) -> Any:
        return msgspec.msgpack.decode(next(self._frames)[0], type=type_)


class Database:
    """The SQLite file of a data folder. One thread at a time may use it."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._sql, self._path = connection, path

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with as_input_error(self._path), self._sql:
            self._sql.execute("BEGIN")
            yield

    def manifest(self) -> FolderManifest | None:
        """Return the manifest, or None if the folder has no whole memory yet."""
        if (found := self._version()) > FORMAT_VERSION:
            raise InputError(
                f"{self._path} has format version {found}, and this tidemem reads version "
                f"{FORMAT_VERSION}; upgrade tidemem"
            )
        return self.fact("manifest", FolderManifest) if found else None

    def begin(self, manifest: FolderManifest, view: View) -> None:
        with self.transaction():
            for statement in _SCHEMA:
                self._sql.execute(statement)
            self.set_fact("manifest", manifest)
            for table in Table:
                is_events = table == Table.EVENTS
                self._put(table, view.events.in_time_order() if is_events else view.rows(table))
            self.save_derived(view)
        self.truncate_log()

    def is_outdated(self) -> bool:
        return self._version() < FORMAT_VERSION

    @contextmanager
    def copy(self) -> Iterator["Database"]:
        """Yield a snapshot, in a temporary file that SQLite deletes."""
        with closing(sqlite3.connect("", isolation_level=None)) as connection:
            with as_input_error(self._path):
                self._sql.backup(connection)
            yield Database(connection, self._path)

    def migrate(self) -> None:
        """Bring format 1 up to date, within a transaction."""
        if not self.is_outdated():
            return
        stored = self._sql.execute(f"SELECT row FROM {Table.NOTES} ORDER BY id")
        notes = [note for (row,) in stored if (note := stored_note(msgspec.msgpack.decode(row)))]
        for statement in (
            f"DROP TABLE {LINEAGE_TABLE}",
            f"DELETE FROM {Table.NOTES}",
            *map(_TABLE.format, LATER_TABLES),
            "DELETE FROM facts WHERE name = 'derived_at'",
            f"PRAGMA user_version = {FORMAT_VERSION}",
        ):
            self._sql.execute(statement)
        self._put(Table.NOTES, notes)

    def fact(self, name: str, type_: Any) -> Any:
        with as_input_error(self._path):
            found = self._sql.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchall()
            return msgspec.json.decode(found[0][0], type=type_) if found else None

    def set_fact(self, name: str, value: object) -> None:
        self._sql.execute("REPLACE INTO facts VALUES (?, ?)", (name, msgspec.json.encode(value)))

    def store(self, done: Iterable[int], queued: Iterable[Queued], writes: Iterable[Write]) -> None:
        """Take the records that are `done` off the queue, add others, and write the rows."""
        waiting = {record.id: record for record in queued}
        stored = [(id_,) for id_ in done if waiting.pop(id_, None) is None]
        self._sql.executemany("DELETE FROM queue WHERE id = ?", stored)
        self._sql.executemany(
            "INSERT INTO queue VALUES (?, ?, ?, ?, ?)",
            [(q.id, q.topic, q.key, _encode(q.record), q.sent_at) for q in waiting.values()],
        )
        latest: dict[Table, dict[Key, Row | None]] = {}
        for write in writes:
            latest.setdefault(write.table, {})[write.key] = write.row
        for table, rows in latest.items():
            deleted = [(_encode(key),) for key, row in rows.items() if row is None]
            self._sql.executemany(f"DELETE FROM {table} WHERE key = ?", deleted)
            self._put(table, filter(None, rows.values()))
        # The derived state would bring back a forgotten user, or count a guest's events twice.
        if Table.FORGOTTEN in latest or None in latest.get(Table.EVENTS, {}).values():
            self._sql.execute("DELETE FROM facts WHERE name = 'derived_at'")

    def queued(self) -> list[Queued]:
        """Return the records that wait for a stage."""
        with as_input_error(self._path):
            query = "SELECT * FROM queue WHERE topic != ? ORDER BY id"
            return list(starmap(_queued, self._sql.execute(query, [Topic.DEAD_LETTERS])))

    def dead_letters(self, after: int, until: int, most: int) -> list[Queued]:
        """Return the refused records, which stay in the queue until they are dealt with."""
        query = "SELECT * FROM queue WHERE topic = ? AND id > ? AND id <= ? ORDER BY id LIMIT ?"
        values = (Topic.DEAD_LETTERS, after, until, most)
        with as_input_error(self._path):
            return list(starmap(_queued, self._sql.execute(query, values)))

    def last_queued(self) -> int:
        with as_input_error(self._path):
            ((last,),) = self._sql.execute("SELECT coalesce(max(id), 0) FROM queue")
        return int(last)

    def end(self, table: Table) -> int:
        """Return the highest id that the table has given out, which no deletion lowers."""
        ((last,),) = self._sql.execute(
            "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", [table]
        )
        return int(last)

    def rows(
        self, table: Table, after: int = 0, until: int = _LAST_ID, most: int = -1
    ) -> Iterator[tuple[int, Row]]:
        decode = msgspec.msgpack.Decoder(ROW_TYPES[table]).decode
        query = f"SELECT id, row FROM {table} WHERE id > ? AND id <= ? ORDER BY id LIMIT ?"
        return ((id_, decode(row)) for id_, row in self._sql.execute(query, (after, until, most)))

    def save_derived(self, view: View) -> None:
        """Save what the view derived from its events. It must hold exactly the stored rows."""
        self._sql.execute("DELETE FROM derived")
        if not view.forgotten.under_way:
            self.set_fact("derived_at", {table: self.end(table) for table in Table})
            for id_, frame in enumerate(map(_encode, derived_frames(view))):
                # As a parameter, SQLite would copy it twice.
                self._sql.execute("INSERT INTO derived VALUES (?, zeroblob(?))", (id_, len(frame)))
                with self._sql.blobopen("derived", "frame", id_) as blob:
                    blob.write(frame)

    def load_view(self, manifest: FolderManifest) -> View:
        """Return the stored view. Only events newer than the derived state are absorbed anew."""
        view, loaded = View(manifest.dimension), dict.fromkeys(Table, 0)
        if derived_at := self._derived_at():
            loaded |= derived_at
            _fill(view, (self.rows(table, until=end) for table, end in loaded.items()))
            with closing(self._sql.execute(_FRAMES)) as frames:
                restore_derived(view, _Frames(frames))
        _fill(view, (self.rows(table, after=end) for table, end in loaded.items()))
        absorb(view, manifest.settings)
        return view

    def streamed_view(self, manifest: FolderManifest) -> View:
        """Return the stored view, with its events read-only and not in RAM."""
        builder = ViewBuilder(manifest.dimension)
        for table in Table:
            for _, row in self.rows(table):
                builder.put(row)
        is_current = self._derived_at().get(Table.EVENTS) == self.end(Table.EVENTS)
        with closing(self._sql.execute(_FRAMES)) as frames:
            return builder.build(manifest.settings, _Frames(frames) if is_current else None)

    def scrub(self) -> bool:
        """Rewrite the file without deleted rows. Return False if a reader still keeps some in it.

        A deletion overwrites its row, but not a stale copy that SQLite left when it split a page.
        Only a rewrite removes those, and it needs room for a copy of the file and for its log.
        """
        try:
            with as_input_error(self._path):
                for frame in self._sql.execute("SELECT id FROM derived").fetchall():
                    self.truncate_log()  # so that it needs room for one frame only
                    self._sql.execute("DELETE FROM derived WHERE id = ?", frame)
                self.truncate_log()
                ((used,),) = self._sql.execute(
                    "SELECT (page_count - freelist_count) * page_size "
                    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
                )
                require_room(self._path.parent, 2 * used)
                self._sql.execute("VACUUM")
        finally:
            is_clear = self.truncate_log()  # a rewrite that failed has filled it
        return is_clear

    def truncate_log(self) -> bool:
        with as_input_error(self._path):
            ((is_busy, _, _),) = self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return not is_busy

    def _derived_at(self) -> dict[Table, int]:
        """Return each table's end when the derived state was saved, or nothing if there is none."""
        is_saved = self._sql.execute("SELECT id FROM derived LIMIT 1").fetchall()
        return (is_saved and self.fact("derived_at", dict[Table, int])) or {}

    def _version(self) -> int:
        with as_input_error(self._path):
            ((found,),) = self._sql.execute("PRAGMA user_version")
        return int(found)

    def _put(self, table: Table, rows: Iterable[Row]) -> None:
        packed = ((_encode(row.key), _encode(row)) for row in rows)
        self._sql.executemany(f"REPLACE INTO {table} (key, row) VALUES (?, ?)", packed)


def _queued(id_: int, name: str, key: str | bytes | None, packed: bytes, sent_at: float) -> Queued:
    type_ = DeadLetter if name == Topic.DEAD_LETTERS else STAGE_OF[Topic(name)].record
    return Queued(id_, Topic(name), key, msgspec.msgpack.decode(packed, type=type_), sent_at)


def _fill(view: View, tables: Iterable[Iterable[tuple[int, Row]]]) -> None:
    interned = Interner()
    for rows in tables:
        for _, row in rows:
            view.put(interned(row))


@contextmanager
def open_database(folder: Path) -> Iterator[Database]:
    path = folder / FILE_NAME
    with as_input_error(path):
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    with closing(connection):
        with as_input_error(path):
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
        yield Database(connection, path)


@contextmanager
def as_input_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, msgspec.MsgspecError) as error:
        raise InputError(
            f"cannot use {path}: {error}. Check the disk's free space and permissions; "
            "if the file is damaged, restore a backup into a new --data-dir."
        ) from None

"""The tables, as one partitioned Faust table on RocksDB. A key begins with its table's name.

Faust assigns, recovers and keeps standbys. Writing is ours: Faust writes a row at a time, to the
disk first, and a crash would leave the disk with rows that were never committed.
"""

import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from typing import Any, NamedTuple

import faust
import msgspec
import rocksdict
from aiokafka import ConsumerRecord
from faust.stores import rocksdb
from faust.types import TP
from msgspec.msgpack import decode, encode

from tidemem.operators.erasure.trace import users_of
from tidemem.schemas.errors import InputError
from tidemem.schemas.tables import AppliedEdit, Merge, Note, Table, is_user, owner_id, user_hash
from tidemem.state.owned.exposures import Tallies, retallied
from tidemem.streams.cleanup import require_room
from tidemem.streams.kafka.codec import (
    NO_ROW,
    Pair,
    decode_key,
    decode_pair,
    decode_row,
    encode_key,
    key_prefix,
)
from tidemem.streams.loop import PartitionsRevokedError
from tidemem.streams.retention import deletions
from tidemem.streams.stage import Send

_MEMORY_BYTES = 4 * 2**20  # for each partition's write buffers, and for its cache
_BLOOM_BITS = 10
_OPEN_FILES = 128
_INDEXED = tuple(map(key_prefix, (Table.NOTES, Table.EDITS, Table.MERGES)))
_EXPOSURES = key_prefix(Table.EXPOSURES)
_TALLIES = b"tallies"
_REWRITTEN = b"rewritten in generation"
# The key prefixes under which a file may still hold a deleted row. An empty one means every key.
_STALE, _COMPACTING = b"stale", b"stale, being compacted"
_MOST_STALE = 32
_INDEX = b"#"
_FILE_BYTES = 16 * 2**20  # compacting even one key rewrites a few files


class Fetched(NamedTuple):
    """The records that one partition of the changelog holds in a range of offsets."""

    offsets: range
    records: Sequence[ConsumerRecord]


class RocksStore(rocksdb.Store):
    """Faust's RocksDB store, with batched writes, prefix scans and an index for erasures."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.rocksdb_options = _Options()
        self.writing: frozenset[int] = frozenset()  # partitions that no longer follow the changelog
        self._listing = threading.Lock()  # for the lists of stale prefixes
        self.failure: Exception | None = None  # Faust's recovery only logs one

    def holds(self, partition: int) -> bool:
        return partition in self._dbs

    def end_of(self, partition: int) -> int:
        """Return the offset of the changelog up to which the partition has every row."""
        return int(self._db(partition).get(self.offset_key) or -1) + 1

    def persisted_offset(self, tp: TP) -> int:
        """Return the last stored offset, or -1. Given None, Faust can seek to it in a rebalance."""
        offset = super().persisted_offset(tp)
        return -1 if offset is None else offset

    def get_row(self, partition: int, table: Table, *key: str) -> bytes | None:
        found: bytes | None = self._db(partition).get(encode_key(table, key))
        return found

    def scan(self, partition: int, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        rows = self._db(partition).items(from_key=prefix)
        return takewhile(lambda row: row[0].startswith(prefix), rows)

    def values_of(self, partition: int, table: Table, owner: str) -> list[bytes]:
        return [value for _, value in self.scan(partition, key_prefix(table, owner))]

    def citing(self, partition: int, table: Table, names: Iterable[str]) -> Iterator[Pair]:
        """Yield the rows that have one of the names: a user's hash, or the id of a note."""
        prefixes = (_entry(table, name) for name in names)
        keys = {entry[len(own) :] for own in prefixes for entry, _ in self.scan(partition, own)}
        return ((key, value) for key in keys if (value := self._db(partition).get(key)))

    def users_starting(self, partition: int, prefix: str, count: int) -> list[str]:
        """Return the first `count` user ids with that prefix, seeking past each user's events."""
        wanted, found = key_prefix(Table.EVENTS, begins=prefix), list[str]()
        rows = self._db(partition).iter()
        rows.seek(wanted)
        while len(found) < count and rows.valid() and rows.key().startswith(wanted):
            found.append(decode_key(rows.key())[1])
            rows.seek(key_prefix(Table.EVENTS, found[-1]) + b"\xff")
        return found

    def expired(self, partition: int, horizon: float) -> list[Send]:
        """Return the records that delete what has expired. It reads every user's rows."""

        def rows(table: Table) -> Iterator[Any]:
            return (decode_row(table, row) for _, row in self.scan(partition, key_prefix(table)))

        users = (event.user_id for event in rows(Table.EVENTS) if event.timestamp < horizon)
        written = chain(rows(Table.NOTES), rows(Table.EDITS))
        return deletions(users, rows(Table.EXPOSURES), written, horizon)

    def tallies(self, partition: int) -> Tallies:
        """Return the sums of the partition's exposures, which each write keeps up to date."""
        return decode(self._db(partition).get(_TALLIES) or encode({}), type=Tallies)

    def write(self, partition: int, messages: Iterable[Any], end: int) -> None:
        """Store the rows and the changelog's offset in one atomic write."""
        db, batch = self._db(partition), rocksdict.WriteBatch(raw_mode=True)
        stale, rows = set(), dict(messages)
        if exposures := [key for key in rows if key.startswith(_EXPOSURES)]:
            tallies = self.tallies(partition)
            for versions in ((db.get(key), rows[key]) for key in exposures):
                before, after = (row and decode_row(Table.EXPOSURES, row) for row in versions)
                tallies = retallied(tallies, before, after)
            batch.put(_TALLIES, encode(tallies))
        for key, value in rows.items():
            if key.startswith(_INDEXED):
                if earlier := db.get(key):
                    stale |= {_owners_prefix(key), _INDEX}
                for entry in _entries(key, earlier):
                    batch.delete(entry)
                for entry in _entries(key, value):
                    batch.put(entry, b"")
            if value is None and key != NO_ROW[0]:
                stale.add(_owners_prefix(key))
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(self.offset_key, b"%d" % (end - 1))
        try:
            with self._listing:
                if stale:
                    stale |= _prefixes(db, _STALE)
                    is_all = b"" in stale or len(stale) > _MOST_STALE
                    batch.put(_STALE, encode({b""} if is_all else stale))
                db.write(batch)
        except Exception as error:  # rocksdict has no type of its own
            raise InputError(f"cannot write to {self.path}: {error}. Check its disk.") from None

    def rewritten_in(self, partition: int) -> int:
        return int(self._db(partition).get(_REWRITTEN) or 0)

    def rewrite(self, partition: int, generation: int) -> None:
        """Leave no deleted row, or replaced note or edit, in any file. Other threads may write."""
        db, done = self._db(partition), rocksdict.WriteBatch(raw_mode=True)
        done.delete(_COMPACTING)
        done.put(_REWRITTEN, b"%d" % generation)
        try:
            with self._listing:
                prefixes = _prefixes(db, _STALE) | _prefixes(db, _COMPACTING)
                if prefixes:
                    db.put(_COMPACTING, encode(prefixes))
                    db.delete(_STALE)
            if db.get(_COMPACTING):
                self._compact(db, prefixes)
                db.put(_COMPACTING, encode([]))  # the lists themselves name users
                self._compact(db, {_STALE})
            # The list of files quotes their first and last keys, until it is written anew.
            db.write(done)
            db.flush()
        except InputError:
            raise
        except Exception as error:
            if self._db(partition) is db:  # or else it was deleted meanwhile
                raise InputError(f"cannot rewrite {self.path}: {error}. Check its disk.") from None

    def apply_changelog_batch(
        self, batch: Iterable[Any], to_key: Callable[[Any], Any], to_value: Callable[[Any], Any]
    ) -> None:
        for message in (event.message for event in batch):
            try:
                with suppress(PartitionsRevokedError):
                    if message.partition not in self.writing:
                        self._recover(message.partition, message.value)
            except Exception as error:
                self.failure = error

    def delete_unassigned(self) -> None:
        """Delete the partitions that this worker no longer follows: they would miss erasures."""
        for path in set(self.path.glob("*.db")) - set(map(self.partition_path, self._dbs)):
            shutil.rmtree(path)

    def _recover(self, partition: int, fetched: Fetched) -> None:
        if fetched.offsets.start > (end := self.end_of(partition)):
            raise RuntimeError(f"the recovery of partition {partition} skipped offset {end}")
        new = [(record.key, record.value) for record in fetched.records if record.offset >= end]
        self.write(partition, new, max(fetched.offsets.stop, end))

    def _compact(self, db: Any, prefixes: set[bytes]) -> None:
        """Rewrite the files that have keys with those prefixes, or all if that is no more work."""
        size, every_level = sum(f["size"] for f in db.live_files()), rocksdict.CompactOptions()
        # Once RocksDB has run out of room, it refuses every write.
        require_room(self.path, size + 2 * _MEMORY_BYTES)
        every_level.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        db.flush()
        for prefix in {b""} if b"" in prefixes or size < len(prefixes) * _FILE_BYTES else prefixes:
            db.compact_range(prefix, prefix + b"\xff", every_level)

    def _db(self, partition: int) -> Any:
        try:
            return self._dbs[partition]
        except KeyError:
            raise PartitionsRevokedError from None


def _entries(key: bytes, value: bytes | None) -> list[bytes]:
    """Return a row's keys in the index, which is only on the disk, and spares an erasure a scan."""
    write, users, notes = decode_pair(key, value), tuple[str, ...](), tuple[str, ...]()
    match row := write.row:
        case AppliedEdit():
            users, notes = users_of(row), row.read
        case Note():
            users = (owner_id(row.owner),) if is_user(row.owner) else ()
            notes = tuple(link.note_id for link in row.links)
        case Merge():
            users = (row.guest_id, row.user_id)
    return [_entry(write.table, name) + key for name in {*map(user_hash, users), *notes}]


def _prefixes(db: Any, key: bytes) -> set[bytes]:
    return decode(db.get(key) or encode([]), type=set[bytes])


def _owners_prefix(key: bytes) -> bytes:
    """Return the key as far as its owner. A tombstone's table may be one of an earlier format."""
    return msgspec.json.encode(decode_key(key)[:2]).removesuffix(b"]")


def _entry(table: Table, name: str) -> bytes:
    return _INDEX + encode_key(table, (name,))


class FaustTable(faust.Table[bytes, bytes]):
    def _new_store(self) -> RocksStore:
        return RocksStore("rocksdb://", self.app, self, table_name=self.name, loop=self.loop)


class _Options(rocksdb.RocksDBOptions):
    """RocksDB's options. Faust's own would let each partition take over 2 GB of memory."""

    def as_options(self) -> Any:
        blocks, options = rocksdict.BlockBasedOptions(), rocksdict.Options(raw_mode=True)
        blocks.set_bloom_filter(_BLOOM_BITS, block_based=False)
        blocks.set_block_cache(rocksdict.Cache(_MEMORY_BYTES))
        options.set_block_based_table_factory(blocks)
        options.create_if_missing(True)
        options.set_write_buffer_size(_MEMORY_BYTES)
        options.set_target_file_size_base(_FILE_BYTES)
        options.set_max_bytes_for_level_base(4 * _FILE_BYTES)
        options.set_max_open_files(_OPEN_FILES)
        options.set_compression_type(rocksdict.DBCompressionType.none())  # it is mostly vectors
        options.set_max_manifest_file_size(1)
        # RocksDB's own log quotes keys as it compacts, so it keeps only its last line.
        options.set_max_log_file_size(1)
        options.set_keep_log_file_num(1)
        return options

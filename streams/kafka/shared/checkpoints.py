"""Checkpoints of the shared state, so that a worker need read only the end of the shared log.

Each is a run of records in `checkpoints`, and `progress` says where the last whole one begins.
"""

import itertools
import secrets
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from tidemem.operators.pruning.item_updates import UPDATE
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import ROW_TYPES, Key, Row, Table
from tidemem.state.snapshots.item_rows import LAYOUT, item_row_frames, restore_item_rows
from tidemem.state.view import View
from tidemem.streams.kafka.cluster import Cluster, Offsets
from tidemem.streams.kafka.codec import NO_ROW
from tidemem.streams.kafka.progress import ReadPosition, batch_of_progress, read_progress
from tidemem.streams.kafka.sender import ProduceBatch, Sender
from tidemem.streams.kafka.shared.partial_view import SHARED_TABLES, PartialView, is_shared
from tidemem.streams.kafka.topics import CHECKPOINTS, SHARED

Deliver = Callable[[ProduceBatch], Awaitable[Offsets]]

_LAYOUT = stable_hash(LAYOUT, str(UPDATE))
_ROWS_AT_ONCE = 256
_RECORD_BYTES = 500_000
_MORE, _FRAME_ENDS, _ALL_ENDS = b"+", b".", b"!"  # a record's first byte
_SHARED_TABLES = (*SHARED_TABLES, Table.NOTES)


@dataclass(slots=True)
class Followed:
    """The copies of shared rows that the shared log holds up to an offset."""

    offset: int = 0
    copies: defaultdict[Table, dict[Key, Row]] = field(default_factory=lambda: defaultdict(dict))


def frames_of(
    view: View, followed: Followed, totals: tuple[int, int] | None = None
) -> Iterator[bytes]:
    """Return a checkpoint's frames. Call it with the view locked, and iterate at any time."""
    encode = msgspec.msgpack.encode
    copies = [iter(list(followed.copies[table].values())) for table in _SHARED_TABLES]

    def row_frames() -> Iterator[bytes]:
        for rows in copies:
            while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
                yield encode(some)
            yield encode([])

    head = encode(_Head(_LAYOUT, followed.offset, totals or view.sizes()))
    return itertools.chain([head], row_frames(), list(map(encode, item_row_frames(view))))


async def write_checkpoint(
    cluster: Cluster, deliver: Deliver, frames: Iterable[bytes]
) -> tuple[int, int]:
    """Write the frames, and return their first offset and size. `progress` must then name it."""
    tp, name, ends, size = _partition(cluster), secrets.token_hex(8), [], 0
    for at, value in enumerate(itertools.chain(_cut(frames), [_ALL_ENDS])):
        ends.append((await deliver({tp: [(f"{name}/{at}".encode(), value)]}))[tp])
        size += len(value)
    return ends[0] - 1, size


async def begin_shared_log(
    cluster: Cluster,
    sender: Sender,
    view: View,
    settings: Settings,
    totals: tuple[int, int] | None = None,
) -> None:
    """Write the view as the first checkpoint. No worker may be running.

    A view that lacks its events needs the `totals` of events and users.
    """
    followed = Followed()
    for table in _SHARED_TABLES:
        rows = (row for row in view.rows(table) if is_shared(table, row.key, settings))
        followed.copies[table] = {row.key: row for row in rows}
    # A log that was deleted and made anew then ends before the checkpoint, and so is noticed.
    ((tp, end),) = (await sender.deliver({cluster.partitions(SHARED)[0]: [NO_ROW]})).items()
    # Workers that start together each begin an empty memory, and the last must hide nothing.
    is_empty = not (any(followed.copies.values()) or len(view.catalogue))
    followed.offset = (await cluster.beginnings([tp]))[tp] + 1 if is_empty else end
    start, _ = await write_checkpoint(cluster, sender.deliver, frames_of(view, followed, totals))
    await sender.deliver(batch_of_progress(cluster, {_partition(cluster): ReadPosition(start)}))


async def has_usable_checkpoint(cluster: Cluster) -> bool:
    if not {SHARED, CHECKPOINTS} <= cluster.partition_counts.keys():
        return False
    try:
        await read_checkpoint(cluster)
    except InputError:
        return False
    return True


class _Head(Struct, frozen=True):
    layout: int
    offset: int
    totals: tuple[int, int]


class Checkpoint:
    def __init__(self, frames: deque[bytearray]) -> None:
        self.size, self._frames = sum(map(len, frames)), frames
        self.head: _Head = self.read(_Head)

    def read(self, type_: Any) -> Any:
        return msgspec.msgpack.decode(self._frames.popleft(), type=type_)

    def restore(self, view: PartialView) -> Followed:
        view.totals = self.head.totals
        followed = Followed(self.head.offset)
        for table in _SHARED_TABLES:
            while rows := self.read(list[ROW_TYPES[table]]):  # type: ignore[valid-type]
                for row in rows:
                    followed.copies[table][row.key] = row
                    if is_shared(table, row.key, view.settings):
                        view.put(row)
        restore_item_rows(view, self)
        return followed


async def read_checkpoint(cluster: Cluster) -> Checkpoint:
    ((tp, kept),) = (await cluster.spans(SHARED)).items()  # first, so that no trim is in between
    checkpoint = await _read_last(cluster)
    if checkpoint.head.layout != _LAYOUT:
        raise _unusable("another release wrote the shared state")
    if not kept.start <= checkpoint.head.offset <= (await cluster.ends([tp]))[tp]:
        raise _unusable(f"{tp.topic} has lost records since the last checkpoint")
    return checkpoint


async def _read_last(cluster: Cluster) -> Checkpoint:
    tp, frames, name, count = _partition(cluster), deque([bytearray()]), b"", 0
    first, sealed = (await cluster.beginnings([tp]))[tp], (await read_progress(cluster)).get(tp)
    span = range(sealed.read_to if sealed else 0, (await cluster.ends([tp]))[tp])
    if not (sealed and span and span.start >= first):
        raise _unusable(f"{tp.topic} has no checkpoint of the shared state")
    async for record in cluster.read({tp: span}):
        name = name or record.key.partition(b"/")[0]
        if record.key != b"%s/%d" % (name, count):  # a repeat, or another writer's
            continue
        if record.value == _ALL_ENDS:
            return Checkpoint(frames)
        frames[-1] += memoryview(record.value)[1:]
        frames += [bytearray()] if record.value.startswith(_FRAME_ENDS) else []
        count += 1
    raise ConnectionError("the checkpoint was replaced while it was read")


def _unusable(cause: str) -> InputError:
    return InputError(
        f"{cause}. Stop the workers, and run `tidemem migrate --kafka HOST:PORT`, "
        "which derives it anew from the changelog."
    )


def _partition(cluster: Cluster) -> TopicPartition:
    return TopicPartition(cluster.name(CHECKPOINTS), 0)


def _cut(frames: Iterable[bytes]) -> Iterator[bytes]:
    for frame in frames:
        for at in range(0, len(frame), _RECORD_BYTES):
            is_last = at + _RECORD_BYTES >= len(frame)
            yield (_FRAME_ENDS if is_last else _MORE) + frame[at : at + _RECORD_BYTES]

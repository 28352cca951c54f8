"""Records that a stage has been handed and has yet to run."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from aiokafka import ConsumerRecord, TopicPartition

# What follows from a batch must fit in a Kafka message, even if one owner has it all.
_BATCH_BYTES = 1_000_000
_FULL_BYTES = 2 * _BATCH_BYTES
_RECORD_OVERHEAD = 100


class Skipped(NamedTuple):
    """The last of some offsets that hold no record, such as a transaction's marker."""

    topic: str
    partition: int
    offset: int
    key: None = None
    value: None = None


class Inbox:
    def __init__(self) -> None:
        self._waiting: defaultdict[TopicPartition, deque[ConsumerRecord]] = defaultdict(deque)
        self._bytes: defaultdict[TopicPartition, int] = defaultdict(int)
        self._arrived = asyncio.Event()
        self._ahead: dict[TopicPartition, range] = {}  # taken in, and yet to be fetched

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def is_full(self, tp: TopicPartition) -> bool:
        return self._bytes.get(tp, 0) >= _FULL_BYTES

    def has_batch(self, most: int) -> bool:
        """Whether waiting longer could not make the next batch larger."""
        return len(self) >= most or sum(self._bytes.values()) >= _BATCH_BYTES

    def add(self, fetched: Iterable[ConsumerRecord]) -> None:
        for place, run in groupby(fetched, attrgetter("topic", "partition")):
            tp, records = TopicPartition(*place), list(run)
            ahead, end = self._ahead.get(tp, range(0)), records[-1].offset + 1
            self._queue(tp, [record for record in records if record.offset not in ahead])
            self._ahead[tp] = range(end, ahead.stop if end in ahead else end)

    def offer(self, tp: TopicPartition, stored: Sequence[ConsumerRecord]) -> None:
        """Take in records ahead of their fetch, if they are the very next of a partition's."""
        ahead = self._ahead.get(tp)
        if stored and ahead is not None and ahead.stop == stored[0].offset and not self.is_full(tp):
            self._queue(tp, stored)
            self._ahead[tp] = range(ahead.start, stored[-1].offset + 1)

    async def wait(self) -> None:
        await self._arrived.wait()

    def take(self, most: int) -> list[ConsumerRecord]:
        """From each partition in turn, so that in a backlog none runs far ahead of the others."""
        taken: list[ConsumerRecord] = []
        size = 0
        while self._waiting and len(taken) < most and size < _BATCH_BYTES:
            tp = next(iter(self._waiting))
            queue = self._waiting.pop(tp)
            taken.append(queue.popleft())
            size += (own := _size(taken[-1]))
            self._bytes[tp] -= own
            if queue:
                self._waiting[tp] = queue
        if not self._waiting:
            self._arrived.clear()
        return taken

    def clear(self) -> None:
        self._waiting.clear()
        self._bytes.clear()
        self._ahead.clear()
        self._arrived.clear()

    def _queue(self, tp: TopicPartition, records: Sequence[ConsumerRecord]) -> None:
        if records:
            self._waiting[tp].extend(records)
            self._bytes[tp] += sum(map(_size, records))
            self._arrived.set()


def _size(record: ConsumerRecord) -> int:
    return len(record.value or b"") + len(record.key or b"") + _RECORD_OVERHEAD

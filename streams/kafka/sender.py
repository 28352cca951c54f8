"""Producing records: choosing their partitions, and cutting them into batches."""

import asyncio
import random
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder

from tidemem.schemas.tables import Write
from tidemem.streams.kafka.cluster import Cluster, Offsets
from tidemem.streams.kafka.codec import encode_send, encode_write
from tidemem.streams.kafka.partitioner import partition_of_record, partition_of_row
from tidemem.streams.kafka.topics import CHANGELOG, OWNED, OWNED_MESSAGE_BYTES, PRIVATE
from tidemem.streams.stage import Send

Message = tuple[bytes | None, bytes | None]  # a key and a value
ProduceBatch = dict[TopicPartition, list[Message]]

BATCH_BYTES = 512 * 1024
LARGEST_RECORD_BYTES = OWNED_MESSAGE_BYTES * 3 // 4  # compression can make random bytes longer
_RECORD_OVERHEAD = 24
_SENT_AT_ONCE = 1000
_PLAIN, _SNAPPY = 0, 2  # aiokafka has lz4 only at its highest level, which is eight times as slow


class Sender:
    """Encodes and partitions records, and produces them in batches."""

    def __init__(
        self, cluster: Cluster, producer: AIOKafkaProducer, *, in_transactions: bool = False
    ) -> None:
        self._cluster, self._producer, self._in_transactions = cluster, producer, in_transactions
        self._packed = set(map(cluster.name, PRIVATE))  # any client must be able to read the rest

    def batch_of_sends(self, sends: Iterable[Send]) -> ProduceBatch:
        """Return the records, encoded, by partition."""
        outgoing: ProduceBatch = defaultdict(list)
        cluster, keyless = self._cluster, random.getrandbits(31)
        for sent in sends:
            (key, value), count = encode_send(sent), cluster.partition_counts[sent.topic]
            if sent.topic in OWNED:
                number = partition_of_record(sent.topic, str(sent.key), count)
            else:
                # As Kafka's own producers choose.
                number = (keyless if key is None else murmur2(key) & 0x7FFFFFFF) % count
            outgoing[TopicPartition(cluster.name(sent.topic), number)].append((key, value))
        return outgoing

    def batch_of_writes(self, writes: Iterable[Write]) -> ProduceBatch:
        """Return the changelog's records, by partition, with only the last write to each key."""
        name, count = self._cluster.name(CHANGELOG), self._cluster.partition_counts[CHANGELOG]
        rows: dict[int, dict[bytes, bytes | None]] = defaultdict(dict)
        for write in writes:
            key, value = encode_write(write)
            rows[partition_of_row(write.table, write.key, count)][key] = value
        return {TopicPartition(name, number): list(own.items()) for number, own in rows.items()}

    async def publish(self, sends: Iterable[Send]) -> Offsets:
        return await self.deliver(self.batch_of_sends(sends))

    async def publish_all(self, sends: AsyncIterable[Send]) -> int:
        """Publish any number of records, a thousand at a time, and return how many there were."""
        count, waiting = 0, []
        async for sent in sends:
            waiting.append(sent)
            if (count := count + 1) % _SENT_AT_ONCE == 0:
                await self.publish(waiting)
                waiting.clear()
        await self.publish(waiting)
        return count

    async def send(self, tp: TopicPartition, key: bytes, value: bytes) -> None:
        """Send one small record. Those that are sent at the same time share a batch."""
        await self._producer.send_and_wait(tp.topic, value, key, partition=tp.partition)

    async def deliver(self, outgoing: ProduceBatch) -> Offsets:
        """Send the records, and return each partition's next offset once all are acknowledged."""
        ends = await asyncio.gather(
            *(self._deliver(tp, own) for tp, own in outgoing.items()), return_exceptions=True
        )
        # Raised only now, so that a retry never races what is left of this attempt.
        offsets = {}
        for tp, end in zip(outgoing, ends, strict=True):
            if isinstance(end, BaseException):
                raise end
            offsets[tp] = end
        return offsets

    async def _deliver(self, tp: TopicPartition, messages: list[Message]) -> int:
        codec, end = _SNAPPY if tp.topic in self._packed and messages else _PLAIN, 0
        for some in cut(messages):
            batch = BatchBuilder(OWNED_MESSAGE_BYTES, codec, is_transactional=self._in_transactions)
            for key, value in some:
                batch.append(key=key, value=value, timestamp=None)
            stored = await (
                await self._producer.send_batch(batch, tp.topic, partition=tp.partition)
            )
            end = stored.offset + len(some) if some else end
        return end


@asynccontextmanager
async def open_sender(cluster: Cluster) -> AsyncIterator[Sender]:
    async with cluster.connection.producer(max_request_size=LARGEST_RECORD_BYTES) as producer:
        yield Sender(cluster, producer)


def size_of(message: Message) -> int:
    return len(message[0] or b"") + len(message[1] or b"") + _RECORD_OVERHEAD


def cut(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Yield batches that fit in a Kafka message, if each record does. No records give one batch."""
    batch: list[Message] = []
    size = 0
    for message in messages:
        if (size := size + size_of(message)) > BATCH_BYTES and batch:
            yield batch
            batch, size = [], size_of(message)
        batch.append(message)
    yield batch

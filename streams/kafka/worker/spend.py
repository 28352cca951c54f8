"""The ledger of `--budget`: each worker's process stores its own totals, and reads the others'."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tidemem.inference.lm import LmUnavailableError
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.connection import BROKER_ERRORS, REQUEST_SECONDS
from tidemem.streams.kafka.topics import SPEND, ensure_topics

_totals = msgspec.json.Decoder(tuple[int, int]).decode


class KafkaLedger:
    """The spend of all processes, in a compacted topic with a key for each."""

    def __init__(
        self, partition: TopicPartition, producer: AIOKafkaProducer, consumer: AIOKafkaConsumer
    ) -> None:
        self._partition, self._producer, self._consumer = partition, producer, consumer
        self._loop, self._key = asyncio.get_running_loop(), secrets.token_hex(8).encode()
        self._others: dict[bytes, tuple[int, int]] = {}

    def declare(self, calls: int, tokens: int) -> tuple[int, int]:
        """Store this process's totals, and return the others'. Do not call it on the event loop."""
        exchange = asyncio.wait_for(self._exchange(calls, tokens), REQUEST_SECONDS)
        try:
            return asyncio.run_coroutine_threadsafe(exchange, self._loop).result()
        except BROKER_ERRORS as error:
            raise LmUnavailableError(
                f"the spend cannot be recorded in {self._partition.topic}: {error!r}"
            ) from None

    async def _exchange(self, calls: int, tokens: int) -> tuple[int, int]:
        partition, consumer = self._partition, self._consumer
        value = msgspec.json.encode((calls, tokens))
        own = await self._producer.send_and_wait(partition.topic, value, self._key, partition=0)
        while await consumer.position(partition) < own.offset:
            for record in (await consumer.getmany(timeout_ms=100)).get(partition, ()):
                if record.key != self._key:
                    self._others[record.key] = _totals(record.value)
        others = self._others.values()
        return sum(calls for calls, _ in others), sum(tokens for _, tokens in others)


@asynccontextmanager
async def open_ledger(cluster: Cluster, replicas: int | None) -> AsyncIterator[KafkaLedger]:
    await ensure_topics(cluster, [SPEND], replicas=replicas)
    partition = TopicPartition(cluster.name(SPEND), 0)
    async with (
        cluster.connection.producer() as producer,
        cluster.connection.consumer(fetch_max_wait_ms=20) as consumer,
    ):
        consumer.assign([partition])
        await consumer.seek_to_beginning(partition)
        yield KafkaLedger(partition, producer, consumer)

"""Reading topics without changing the cluster: no group, commit, producer or new topic."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TypeVar

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import LeaderNotAvailableError

from tidemem.schemas.errors import InputError
from tidemem.schemas.messages import Envelope
from tidemem.streams.kafka.cluster import Cluster, Offsets, open_cluster
from tidemem.streams.kafka.codec import decode_record
from tidemem.streams.kafka.connection import BROKER_ERRORS, Connection, is_retriable
from tidemem.streams.stage import Topic

_POLL_SECONDS = 0.25
_SURVEY_SECONDS = 10  # between looks for new partitions
_ANSWER_SECONDS = 10
_FETCHED_AT_ONCE = 2000

_T = TypeVar("_T")

log = logging.getLogger(__name__)


class ReadOnlyConsumer:
    """Reads in rounds, each up to where the partitions ended when the round began."""

    def __init__(
        self, cluster: Cluster, consumer: AIOKafkaConsumer, names: Mapping[Topic, str]
    ) -> None:
        self.names = names
        self.expired = 0  # interactions that the broker deleted before they were read
        self.broker_up = True
        self._cluster, self._consumer = cluster, consumer
        self._next: Offsets = {}
        self._round_ends: Offsets = {}
        self._ends: Offsets = {}
        self._surveyed_at = self._missed_at = 0.0

    @property
    def waiting(self) -> int:
        return sum(max(end - self._next[tp], 0) for tp, end in self._ends.items())

    def has(self, topic: Topic) -> bool:
        return self.names[topic] in self._cluster.partition_counts

    def require(self, topic: Topic, flag: str) -> None:
        if not self.has(topic):
            raise InputError(
                f"{self._cluster.connection.servers} has no topic {self.names[topic]} that this "
                f"client may see. Check {flag}, and its permissions."
            )

    async def begin(self, *, skip_interactions: bool) -> None:
        """Begin the first round, which is what the topics hold now."""
        await self._with_retries(self._survey)
        self._round_ends = dict(self._ends)
        for tp in self._partitions(Topic.INTERACTIONS) if skip_interactions else ():
            self._next[tp] = self._ends[tp]
            self._consumer.seek(tp, self._next[tp])

    async def next_round(self) -> None:
        if not self.waiting:
            await asyncio.sleep(_POLL_SECONDS)
        await self._with_retries(self._survey if self._survey_is_due else self._read_ends)
        self._round_ends = dict(self._ends)

    def unread(self, topic: Topic) -> list[TopicPartition]:
        name, ends = self.names[topic], self._round_ends.items()
        return [tp for tp, end in ends if tp.topic == name and self._next[tp] < end]

    async def fetch(self, partition: TopicPartition) -> list[Envelope]:
        if self._survey_is_due:
            await self._with_retries(self._survey)
        return await self._with_retries(lambda: self._fetch(partition))

    async def _fetch(self, tp: TopicPartition) -> list[Envelope]:
        start, end, consumer = self._next[tp], self._round_ends[tp], self._consumer
        if await consumer.position(tp) > start:  # the last try or round read too far
            consumer.seek(tp, start)
        most = min(end - start, _FETCHED_AT_ONCE)
        records = (await consumer.getmany(tp, timeout_ms=200, max_records=most)).get(tp, [])
        position = await consumer.position(tp)  # past the markers of transactions too
        skipped = (records[0].offset if records else position) > start
        if skipped and tp.topic == self.names[Topic.INTERACTIONS]:
            first = (await consumer.beginning_offsets([tp]))[tp]
            self.expired += max(min(first, end) - start, 0)
        self._next[tp] = max(start, min(position, end))
        return [decode_record(r, Envelope) for r in records if start <= r.offset < end]

    @property
    def _survey_is_due(self) -> bool:
        return time.monotonic() > self._surveyed_at + _SURVEY_SECONDS

    def _partitions(self, *topics: Topic) -> list[TopicPartition]:
        return self._cluster.partitions(*(self.names[t] for t in topics if self.has(t)))

    async def _survey(self) -> None:
        """Take up new partitions, and raise if a topic has been deleted."""
        await self._cluster.refresh()
        partitions = self._partitions(*self.names)
        if gone := self._next.keys() - set(partitions):
            # A broker that has just started lists no topics for a moment.
            self._missed_at = self._missed_at or time.monotonic()
            if time.monotonic() < self._missed_at + _SURVEY_SECONDS:
                raise LeaderNotAvailableError(f"{min(gone).topic} is not listed")
            raise InputError(f"the topic {min(gone).topic} was deleted, or access to it withdrawn")
        self._missed_at = 0.0
        if new := [tp for tp in partitions if tp not in self._next]:
            self._next |= await self._consumer.beginning_offsets(new)
            self._consumer.assign(partitions)
            for tp, offset in self._next.items():
                self._consumer.seek(tp, offset)
        await self._read_ends()
        self._surveyed_at = time.monotonic()

    async def _read_ends(self) -> None:
        ends = await self._cluster.stable_ends(list(self._next))
        if shrunk := [tp for tp, end in ends.items() if end < self._next[tp]]:
            raise InputError(
                f"partition {shrunk[0].partition} of {shrunk[0].topic} now ends before what was "
                "read of it, so it was truncated or made anew. Start again."
            )
        self._ends = ends

    async def _with_retries(self, ask: Callable[[], Awaitable[_T]]) -> _T:
        while True:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    if not self.broker_up:
                        await self._survey()
                        self.broker_up = True
                        log.warning("The broker answers again")
                    return await ask()
            except BROKER_ERRORS as error:
                if not is_retriable(error):
                    raise
                if self.broker_up:
                    cause = str(error) or "it does not answer"
                    log.warning("Waiting for the broker: %s", cause)
                self.broker_up = False
            await asyncio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def open_read_only_consumer(
    connection: Connection, names: Mapping[Topic, str]
) -> AsyncIterator[ReadOnlyConsumer]:
    """Open a consumer of the topics, whose `names` include any prefix."""
    async with (
        open_cluster(replace(connection, prefix="")) as cluster,
        connection.consumer(fetch_max_wait_ms=100, isolation_level="read_committed") as consumer,
    ):
        yield ReadOnlyConsumer(cluster, consumer, names)

"""Reading one deployment's topics, offsets and consumer groups."""

import asyncio
import logging
import math
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupLoadInProgressError, KafkaConnectionError, KafkaError, for_code
from aiokafka.structs import OffsetAndMetadata

from tidemem.schemas.errors import InputError
from tidemem.streams.kafka.connection import (
    ANSWER_SECONDS,
    BROKER_ERRORS,
    REQUEST_SECONDS,
    Connection,
    is_retriable,
)
from tidemem.streams.kafka.leaders import confirm_leaders, find_coordinator

WORKERS = "workers"  # their consumer group

_SHORTEST_POLL, _LONGEST_POLL = 0.02, 1.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.125, 0.5
TRANSACTION_SECONDS = 2.0  # a live worker's are far shorter

Offsets = dict[TopicPartition, int]

_T = TypeVar("_T")

log = logging.getLogger(__name__)


class Cluster:
    """The clients of one prefix. Only a `TopicPartition` has a name with the prefix in it."""

    def __init__(
        self,
        connection: Connection,
        admin: AIOKafkaAdminClient,
        offsets: AIOKafkaConsumer,
        stable: AIOKafkaConsumer,
    ) -> None:
        self.connection = connection
        self.admin = admin
        self.partition_counts: dict[str, int] = {}
        self.replicas: dict[str, int] = {}
        self.count_retry: Callable[[], object] = int
        # They never fetch, so no question waits behind a long poll.
        self._offsets, self._stable = offsets, stable

    def name(self, topic: str) -> str:
        return self.connection.prefix + topic

    def partitions(self, *topics: str) -> list[TopicPartition]:
        return [
            TopicPartition(self.name(topic), number)
            for topic in topics
            for number in range(self.partition_counts[topic])
        ]

    async def retrying(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Repeat the attempt for as long as the broker is down. A refusal is raised."""

        def on_retry(error: Exception) -> None:
            self.count_retry()
            log.warning("Waiting for the broker: %r", error)

        return await with_retries(attempt, math.inf, on_retry)

    async def refresh(self) -> None:
        """Read anew which of our topics exist, with their partitions and replicas."""
        prefix = self.connection.prefix
        ours = {
            topic["topic"].removeprefix(prefix): topic["partitions"]
            for topic in await self.admin.describe_topics()
            if topic["topic"].startswith(prefix) and topic["partitions"]
        }
        self.partition_counts = {topic: len(partitions) for topic, partitions in ours.items()}
        self.replicas = {topic: len(first["replicas"]) for topic, (first, *_) in ours.items()}

    def require(self, *topics: str) -> None:
        if missing := [topic for topic in topics if topic not in self.partition_counts]:
            raise InputError(
                f"{self.connection.servers} has no topic {self.name(missing[0])}. "
                "Check --prefix, or start `tidemem worker`, which creates the topics."
            )

    async def beginnings(self, partitions: Collection[TopicPartition]) -> Offsets:
        consumer = await _confirmed(self._offsets, partitions)
        return dict(await consumer.beginning_offsets(partitions))

    async def ends(self, partitions: Collection[TopicPartition]) -> Offsets:
        consumer = await _confirmed(self._offsets, partitions)
        return dict(await consumer.end_offsets(partitions))

    async def stable_ends(self, partitions: Collection[TopicPartition]) -> Offsets:
        """Return where each partition's first open transaction begins, or else its end."""
        consumer = await _confirmed(self._stable, partitions)
        return dict(await consumer.end_offsets(partitions))

    async def offsets_at(self, partitions: Collection[TopicPartition], moment: float) -> Offsets:
        """Return the first offset since that Unix time, for the partitions that have one."""
        consumer = await _confirmed(self._offsets, partitions)
        found = await consumer.offsets_for_times(dict.fromkeys(partitions, int(1000 * moment)))
        return {tp: first.offset for tp, first in found.items() if first}

    async def decided(
        self, partitions: Collection[TopicPartition], patience: float = TRANSACTION_SECONDS
    ) -> Offsets:
        """Return the last stable offsets, after waiting up to `patience` seconds for commits."""
        ends, deadline = await self.ends(partitions), time.monotonic() + patience
        while True:
            stable = await self.stable_ends(partitions)
            if all(stable[tp] >= ends[tp] for tp in ends) or time.monotonic() > deadline:
                return {tp: min(end, stable[tp]) for tp, end in ends.items()}
            await asyncio.sleep(_SHORTEST_POLL)

    def by_live_brokers(self) -> dict[str, list[str]]:
        """Return client options that bootstrap from the brokers that are up now."""
        up = self._offsets._client.cluster.brokers()
        return {"bootstrap_servers": [f"[{node.host}]:{node.port}" for node in up]}

    async def commits(
        self, partitions: Collection[TopicPartition], group: str
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the group's last commits, with an offset of -1 where it has none."""

        async def ask() -> dict[TopicPartition, OffsetAndMetadata]:
            name = self.name(group)
            coordinator = await find_coordinator(self.admin._client, name)
            found = await self.admin.list_consumer_group_offsets(name, coordinator, partitions)
            if len(found) < len(partitions):  # aiokafka hides an error of the whole group
                raise GroupLoadInProgressError(f"the offsets of {name} are not available")
            return dict(found)

        return await with_retries(ask)

    async def committed(self, partitions: Collection[TopicPartition], group: str) -> Offsets:
        """Return the offsets that the group will go on from, or 0 where it has not begun."""
        return {tp: max(c.offset, 0) for tp, c in (await self.commits(partitions, group)).items()}

    async def skip(self, spans: Mapping[TopicPartition, range], group: str) -> None:
        """Commit the spans' ends for a group that has no member."""
        if spans:
            async with self.connection.consumer(group_id=self.name(group)) as consumer:
                consumer.assign(list(spans))
                await consumer.commit({tp: span.stop for tp, span in spans.items()})

    async def unread(
        self, topics: Iterable[str], group: str = WORKERS
    ) -> dict[TopicPartition, range]:
        """Return the offsets that the group has yet to commit.

        A batch's outputs are committed with its input, and the ends are read last here. So if
        nothing is unread, nothing is under way.
        """
        partitions = self.partitions(*topics)
        committed = await self.committed(partitions, group)
        ends = await self.ends(partitions)
        behind = [tp for tp in partitions if committed[tp] < ends[tp]]
        firsts = await self.beginnings(behind)
        spans = {tp: range(max(committed[tp], firsts[tp]), ends[tp]) for tp in behind}
        return {tp: span for tp, span in spans.items() if span}

    async def barrier(self, topics: Iterable[str]) -> None:
        """For each topic in turn, wait until the workers have committed what it holds by then."""
        for topic in topics:
            ends, pause = await self.ends(self.partitions(topic)), _SHORTEST_POLL
            while True:
                unread = await self.unread([topic])
                before = {tp: range(span.start, ends[tp]) for tp, span in unread.items()}
                # The marker that ends a transaction has an offset, and may be all that is left.
                if not await self.has_records(before):
                    break
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_POLL))

    async def workers(self) -> tuple[int, bool]:
        """Return how many workers there are, and whether their group is stable."""

        async def describe() -> tuple[int, bool]:
            name = self.name(WORKERS)
            coordinator = await find_coordinator(self.admin._client, name)
            (response,) = await self.admin.describe_consumer_groups([name], coordinator)
            (group,) = response.to_object()["groups"]
            if group["error_code"]:
                raise for_code(group["error_code"])()
            return len(group["members"]), group["state"] == "Stable"

        return await with_retries(describe)

    async def require_no_workers(self) -> None:
        if workers := (await self.workers())[0]:
            raise InputError(
                f"stop the workers first; {workers} of them are running on this prefix"
            )

    async def records(self, topic: str) -> list[ConsumerRecord]:
        """Return all the committed records of a small topic."""
        return [record async for record in self.read(await self.spans(topic))]

    async def has_records(self, spans: Mapping[TopicPartition, range]) -> bool:
        """Return whether the spans hold a committed record, and not just markers."""
        return bool([record async for record in self.read(spans, most=1)])

    async def read(
        self, spans: Mapping[TopicPartition, range], most: int | None = None, *, peek: bool = False
    ) -> AsyncGenerator[ConsumerRecord, None]:
        """Yield the committed records at those offsets, up to `most` from each partition.

        With `peek` it waits for no transaction, and yields one fetch of each, committed or not.
        """
        left = {tp: most or len(span) for tp, span in spans.items() if span}
        if not left:
            return
        async with self._reader("read_uncommitted" if peek else "read_committed") as consumer:
            consumer.assign(list(left))
            for tp in left:
                consumer.seek(tp, spans[tp].start)
            while left:
                fetched = await consumer.getmany(*left, timeout_ms=200)
                if not fetched:
                    await self.ends(list(left))  # it raises if the broker has gone
                for tp in list(left):
                    records = [r for r in fetched.get(tp, ()) if r.offset < spans[tp].stop]
                    for record in records[: left[tp]]:
                        yield record
                    left[tp] -= left[tp] if peek and records else len(records)
                    if left[tp] <= 0 or await consumer.position(tp) >= spans[tp].stop:
                        del left[tp]
                        consumer.pause(tp)

    @asynccontextmanager
    async def _reader(self, isolation_level: str) -> AsyncIterator[AIOKafkaConsumer]:
        opening = self.connection.consumer(
            **self.by_live_brokers(), fetch_max_wait_ms=50, isolation_level=isolation_level
        )
        async with AsyncExitStack() as opened:
            try:
                consumer = await opened.enter_async_context(opening)
            except InputError as error:  # the settings have worked, so this is an outage
                raise KafkaConnectionError(str(error)) from None
            yield consumer

    async def spans(self, topic: str) -> dict[TopicPartition, range]:
        """Return the range of offsets that can be read now, for each partition of the topic."""
        partitions = self.partitions(topic)
        firsts, ends = await self.beginnings(partitions), await self.decided(partitions)
        return {tp: range(firsts[tp], ends[tp]) for tp in partitions}


async def _confirmed(
    consumer: AIOKafkaConsumer, partitions: Iterable[TopicPartition]
) -> AIOKafkaConsumer:
    """Return the consumer, once it knows the partitions' present leaders."""
    topics = {tp.topic for tp in partitions}
    await with_retries(partial(confirm_leaders, consumer._client, topics), ANSWER_SECONDS)
    return consumer


@asynccontextmanager
async def open_cluster(connection: Connection) -> AsyncIterator[Cluster]:
    async def is_serving() -> None:  # a broker listens for a moment before it is
        async with connection.admin() as admin:
            await admin.describe_cluster()

    with as_input_error(connection):
        await with_retries(is_serving)
        async with (
            connection.admin() as admin,
            connection.consumer() as offsets,
            connection.consumer(isolation_level="read_committed") as stable,
        ):
            cluster = Cluster(connection, admin, offsets, stable)
            await cluster.refresh()
            yield cluster


@contextmanager
def as_input_error(connection: Connection) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise InputError(
            f"Kafka at {connection.servers} failed: {error}. "
            "Check the broker, and this client's permissions on it."
        ) from None


async def with_retries(
    attempt: Callable[[], Awaitable[_T]],
    seconds: float = REQUEST_SECONDS,
    on_retry: Callable[[Exception], object] = repr,
) -> _T:
    """Repeat the attempt for up to `seconds`, while it fails with a retriable error."""
    deadline, pause = time.monotonic() + seconds, _FIRST_RETRY_SECONDS
    while True:
        try:
            return await attempt()
        except BROKER_ERRORS as error:
            if not is_retriable(error) or time.monotonic() > deadline:
                raise
            on_retry(error)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LAST_RETRY_SECONDS)

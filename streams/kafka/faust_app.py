"""Faust, with its consumer adapted. This file alone uses Faust's private names, hence the pin.

- A message is all that one fetch brought of a topic, because Faust's cost is per message.
- Faust commits nothing by itself: in a rebalance it acknowledges the messages that it skips.
- After a rebalance, a partition starts where its `Reader` says. Faust would go on from wherever it
  had fetched to, past the messages that it dropped.
- Offsets that hold no record are passed on too, so that they are committed and gaps are seen.
- While input keeps coming, the broker gathers records for a moment: a fetch and the batches that
  follow it cost as much for one record as for many.
- It reads committed transactions only, and signs in as our other clients do.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import CommitFailedError, IllegalStateError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from tidemem.streams.kafka.cluster import WORKERS, Offsets
from tidemem.streams.kafka.connection import REQUEST_SECONDS, Connection
from tidemem.streams.kafka.inbox import Skipped
from tidemem.streams.stage import INPUTS

_POLL_SECONDS = 0.1
_GATHER_SECONDS = 0.025
_GATHERED_BYTES = 64 * 1024  # with this much, a fetch waits no longer
_BUSY_FETCHES, _BUSY_SECONDS = 3, 0.25

# Faust's services log their every step under the module that defines them.
logging.getLogger(__name__).setLevel(logging.WARNING)
log = logging.getLogger(__package__)


Start = Callable[[Offsets], Awaitable[None]]


class Reader(Protocol):
    def assigned(self, partitions: Collection[TopicPartition], start: Start) -> None:
        """Nothing is fetched until `start` has been given the offsets to read from."""

    def wants(self, tp: TopicPartition) -> bool:
        """Whether to fetch more of a partition. Another thread calls it."""


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False


class App(faust.App):
    BootStrategy = _ConsumerOnly

    def __init__(self, connection: Connection, session_seconds: float, reader: Reader) -> None:
        super().__init__(
            connection.prefix + WORKERS,
            broker=[f"kafka://{server}" for server in connection.servers.split(",")],
            broker_session_timeout=session_seconds,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            web_enabled=False,
        )
        self.connection = connection
        self.reader = reader
        self.joined = False
        self.passed_on: Offsets = {}  # a new one for each assignment, empty until its start
        self._inputs = {connection.prefix + topic for topic in INPUTS}
        self._input_times = deque([-math.inf] * _BUSY_FETCHES, _BUSY_FETCHES)

    @property
    def is_busy(self) -> bool:
        """Whether input keeps coming, unlike that of a client who waits for each answer."""
        return time.monotonic() - self._input_times[0] < _BUSY_SECONDS

    def note_fetch(self, partitions: Iterable[TopicPartition]) -> None:
        if any(tp.topic in self._inputs for tp in partitions):
            self._input_times.append(time.monotonic())

    def fetches_of(self, topic: str) -> faust.TopicT:
        return self.topic(topic, schema=_AsFetched(), acks=False)

    def is_current(self, event: faust.EventT[Any]) -> bool:
        """False once a rebalance has begun: its records will be fetched again, by someone."""
        message: Any = event.message
        return self._ours.flow_active and message.generation_id == self.consumer_generation_id

    async def commit_offsets(self, offsets: Offsets, metadata: str) -> bool:
        """False if the partitions are no longer this worker's."""
        thread: Any = self._ours._thread
        committing = thread._ensure_consumer().commit(
            {tp: (at, metadata) for tp, at in offsets.items()}
        )
        try:
            await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(committing, thread.thread_loop)
            )
        except (CommitFailedError, IllegalStateError):
            return False
        return True

    async def until_crashed(self) -> BaseException:
        """Why Faust, or its consumer's thread, gave up."""
        services: list[Any] = [self, self._ours, self._ours._thread, self._fetcher]
        while not (reasons := [s._crash_reason for s in services if s._crash_reason]):
            await asyncio.sleep(0.5)
        reason: BaseException = reasons[0]
        return reason

    @property
    def _ours(self) -> "_Consumer":
        assert isinstance(self.consumer, _Consumer)
        return self.consumer

    async def _on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.passed_on = {}
        partitions = [TopicPartition(*tp) for tp in assigned]
        self.reader.assigned(partitions, partial(self._start_from, self.passed_on))
        await super()._on_partitions_assigned(assigned, generation_id)

    async def _start_from(self, passed_on: Offsets, starts: Offsets) -> None:
        thread: Any = self._ours._thread
        await thread.call_thread(thread.rewind, passed_on, starts)
        self.joined = True
        log.info("Ready, with partitions %s", sorted({tp.partition for tp in starts}))

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Faust stores nothing here."""


class _AsFetched(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class _Thread(driver.AIOKafkaConsumerThread):
    app: App

    def __post_init__(self) -> None:
        super().__post_init__()
        self._fetching = asyncio.Lock()
        self._looked_at = -math.inf  # for offsets that were skipped

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        session_ms = int(1000 * self.app.conf.broker_session_timeout)
        return AIOKafkaConsumer(
            **self.app.connection.client_options(),
            group_id=self.app.conf.id,
            # One worker gets the same partition of every internal topic.
            partition_assignment_strategy=[RangePartitionAssignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=int(1000 * _POLL_SECONDS),
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 6, 1000),
            rebalance_timeout_ms=750 * REQUEST_SECONDS,
            max_poll_interval_ms=2**31 - 1,  # a spare worker has nothing to poll
        )

    async def _fetch_records(
        self, consumer: Any, active_partitions: Any, timeout: Any = None, max_records: Any = None
    ) -> Any:
        passed_on = self.app.passed_on
        wanted = [tp for tp in passed_on if self.app.reader.wants(tp)]
        if not (wanted and self.consumer.flow_active):
            await asyncio.sleep(_POLL_SECONDS)
            return {}
        async with self._fetching:
            fetched = await consumer.getmany(*wanted, timeout_ms=1000 * _POLL_SECONDS)
        if passed_on is not self.app.passed_on:  # it outlasted a rebalance
            return {}
        self.app.note_fetch(fetched)
        self._pace(consumer._fetcher)
        passed_on.update((tp, records[-1].offset + 1) for tp, records in fetched.items())
        for tp, position in self._moved_on(consumer, passed_on).items():
            passed_on[tp] = position
            fetched.setdefault(tp, []).append(Skipped(tp.topic, tp.partition, position - 1))
        by_topic: dict[str, tuple[TopicPartition, list[ConsumerRecord]]] = {}
        for tp, records in fetched.items():
            by_topic.setdefault(tp.topic, (tp, []))[1].extend(records)
        return {tp: [records] for tp, records in by_topic.values()}

    def _moved_on(self, consumer: Any, passed_on: Offsets) -> Offsets:
        """The positions that lie past the last record."""
        assignment = consumer._subscription.subscription.assignment
        if assignment is None or time.monotonic() - self._looked_at < _POLL_SECONDS:
            return {}
        self._looked_at = time.monotonic()
        states = ((tp, assignment.state_value(tp)) for tp in passed_on)
        positions = {
            tp: state.position for tp, state in states if state and state.has_valid_position
        }
        return {tp: at for tp, at in positions.items() if at > passed_on[tp]}

    def _pace(self, fetcher: Any) -> None:
        """For the fetches that aiokafka sends from now on."""
        is_busy = self.app.is_busy
        fetcher._fetch_min_bytes = _GATHERED_BYTES if is_busy else 1
        fetcher._fetch_max_wait_ms = int(1000 * (_GATHER_SECONDS if is_busy else _POLL_SECONDS))

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}  # given offsets, Faust would drop our messages as seen

    async def rewind(self, passed_on: Offsets, starts: Offsets) -> None:
        consumer = self._ensure_consumer()
        async with self._fetching:
            if passed_on is self.app.passed_on and starts.keys() <= consumer.assignment():
                for tp, offset in starts.items():
                    consumer.seek(tp, offset)
                passed_on.update(starts)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would report that it has not committed."""


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        generation = self.app.consumer_generation_id
        return ConsumerMessage(
            tp.topic, tp.partition, 0, 0, 0, None, None, record, None, generation_id=generation
        )


class _Transport(driver.Transport):
    Consumer = _Consumer

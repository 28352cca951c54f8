"""Faust, with its consumer adapted. This file and `tables` use its private names, hence the pin.

- A message is all that one fetch brought of a topic, or of a partition of the changelog, because
  Faust's cost is per message.
- Faust commits nothing by itself: in a rebalance it acknowledges the messages that it skips.
- After a rebalance, a partition starts where its `PartitionReader` says. Faust would go on from
  wherever it had fetched to, past the messages that it dropped. Its queues drop none.
- Recovery runs to where the changelog ends once the partition's last owner has been fenced.
- Offsets that hold no record are passed on too, so that they are committed and gaps are seen.
  Recovery would otherwise wait for ever at a transaction's marker.
- While input keeps coming, the broker gathers records for a moment: a fetch and the batches that
  follow it cost as much for one record as for many.
- It reads committed transactions only, and signs in as our other clients do.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, cast

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from tidemem.streams.kafka.cluster import WORKERS, Offsets
from tidemem.streams.kafka.connection import REQUEST_SECONDS, Connection
from tidemem.streams.kafka.topics import CHANGELOG
from tidemem.streams.kafka.worker.inbox import Skipped
from tidemem.streams.kafka.worker.tables import FaustTable, Fetched, RocksStore
from tidemem.streams.stage import INPUTS

_POLL_SECONDS = 0.1
_GATHER_SECONDS, _LONGEST_GATHER_SECONDS = 0.025, 0.1
_GATHERED_BYTES = 512 * 1024  # with this much, a fetch waits no longer
_BUSY_FETCHES, _BUSY_SECONDS = 3, 0.4
_FOR_EVER = 10**9  # seconds; recovery waits out a broker that is down

# Faust's services log their every step under the module that defines them.
for _module in (__name__, FaustTable.__module__):
    logging.getLogger(_module).setLevel(logging.WARNING)


@dataclass(frozen=True, slots=True)
class Assignment:
    """The partitions that one rebalance gave to this worker."""

    streams: list[TopicPartition]
    changelog: list[TopicPartition]  # standbys too
    recover_to: asyncio.Future[Offsets] = field(default_factory=asyncio.Future)
    passed_on: Offsets = field(default_factory=dict)  # only these partitions are fetched


class PartitionReader(Protocol):
    """Decides where the consumer starts after a rebalance, and when it pauses."""

    def assigned(self, assignment: Assignment) -> None:
        """Take a new assignment. Set its `recover_to`, and then call `start_streams`."""

    def wants(self, tp: TopicPartition) -> bool:
        """Return whether to fetch more of a stream's partition. Another thread calls it."""


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False


class App(faust.App):
    """The Faust app of one worker."""

    BootStrategy = _ConsumerOnly

    def __init__(
        self, connection: Connection, folder: Path, *, session_seconds: float, standbys: int
    ) -> None:
        super().__init__(
            connection.prefix + WORKERS,
            broker=[f"kafka://{server}" for server in connection.servers.split(",")],
            broker_session_timeout=session_seconds,
            broker_request_timeout=_FOR_EVER,
            store="rocksdb://",
            datadir=folder.absolute(),
            tabledir=folder.absolute(),
            table_standby_replicas=standbys,
            topic_allow_declare=False,
            topic_disable_leader=True,
            recovery_consistency_check=False,  # the owner makes it, by an end that is not stale
            stream_recovery_delay=0,
            stream_wait_empty=False,
            web_enabled=False,
            Table=FaustTable,
        )
        self.connection, self.changelog = connection, connection.prefix + CHANGELOG
        table: Any = self.Table(
            "memory",
            help="Events, notes and edits by owner; items, concepts, weights and markers",
            changelog_topic=self.fetches_of(self.changelog),
            recovery_buffer_size=1,
        )
        self.store: RocksStore = table.data
        self.reader: PartitionReader
        self.cycle_seconds = 0.0
        self.assigned = Assignment([], [])
        self._inputs = {connection.prefix + topic for topic in INPUTS}
        self._input_times = deque([-math.inf] * _BUSY_FETCHES, _BUSY_FETCHES)

    @property
    def is_busy(self) -> bool:
        """Return whether input keeps coming, unlike that of a client who waits for each answer."""
        return time.monotonic() - self._input_times[0] < _BUSY_SECONDS

    def pace(self, cycle_seconds: float) -> None:
        """Record how long a batch of events took. Fetching more often than that would be waste."""
        self.cycle_seconds = cycle_seconds

    def note_fetch(self, partitions: Iterable[TopicPartition]) -> None:
        if any(tp.topic in self._inputs for tp in partitions):
            self._input_times.append(time.monotonic())

    def fetches_of(self, *topics: str) -> faust.TopicT:
        return self.topic(*topics, schema=_AsFetched(), acks=False)

    def FlowControlQueue(  # noqa: N802
        self, maxsize: int | None = None, *, clear_on_resume: bool = False
    ) -> Any:
        return super().FlowControlQueue(maxsize, clear_on_resume=False)

    async def start_streams(self, assignment: Assignment, starts: Offsets) -> None:
        thread: Any = self._ours._thread
        await thread.call_thread(thread.rewind, assignment, starts)

    def is_current(self, event: faust.EventT[Any]) -> bool:
        """Return whether no rebalance has begun since the event's records were fetched."""
        message: Any = event.message
        return self._ours.flow_active and message.generation_id == self.consumer_generation_id

    async def commit_offsets(self, offsets: Offsets, metadata: str) -> bool:
        """Commit offsets as a member of the group. Return False if the partitions have moved."""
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
        """Wait until Faust, its consumer's thread or its recovery fails, and return the cause."""
        tables: Any = self.tables
        services = [self, self._ours, self._ours._thread, self._fetcher, tables.recovery]
        while not (reasons := [s._crash_reason for s in services if s._crash_reason]):
            if self.store.failure:
                return self.store.failure
            await asyncio.sleep(0.5)
        reason: BaseException = reasons[0]
        return reason

    @property
    def _ours(self) -> "_Consumer":
        assert isinstance(self.consumer, _Consumer)
        return self.consumer

    async def _on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.assigned = Assignment([], [])
        await super()._on_partitions_revoked(revoked)

    async def _on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        partitions = {TopicPartition(*tp) for tp in assigned}
        changelog = {tp for tp in partitions if tp.topic == self.changelog}
        self.assigned = assignment = Assignment(list(partitions - changelog), list(changelog))
        await super()._on_partitions_assigned(assigned, generation_id)
        self.reader.assigned(assignment)

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)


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
            # One worker gets the same partition of every internal topic, and of the changelog.
            partition_assignment_strategy=[self.app.assignor],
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
        assigned = self.app.assigned
        passed_on = assigned.passed_on
        wanted = [tp for tp in passed_on if tp in active_partitions and self._wants(tp)]
        if not (wanted and self.consumer.flow_active):
            await asyncio.sleep(_POLL_SECONDS)
            return {}
        async with self._fetching:
            fetched = await consumer.getmany(*wanted, timeout_ms=1000 * _POLL_SECONDS)
        if assigned is not self.app.assigned:  # it outlasted a rebalance
            return {}
        self.app.note_fetch(fetched)
        self._pace(consumer._fetcher)
        starts = dict(passed_on)
        passed_on.update((tp, records[-1].offset + 1) for tp, records in fetched.items())
        for tp, position in self._moved_on(consumer, passed_on, fetched).items():
            passed_on[tp] = position
            skipped = Skipped(tp.topic, tp.partition, position - 1)
            fetched.setdefault(tp, []).extend([skipped] * (tp.topic != self.app.changelog))
        messages: dict[TopicPartition, list[Any]] = {}
        by_topic: dict[str, list[ConsumerRecord]] = {}
        for tp, records in fetched.items():
            if tp.topic == self.app.changelog:
                messages[tp] = [Fetched(range(starts[tp], passed_on[tp]), records)]
            elif tp.topic in by_topic:
                by_topic[tp.topic] += records
            else:
                messages[tp] = [by_topic.setdefault(tp.topic, records)]
        return messages

    def _wants(self, tp: TopicPartition) -> bool:
        if tp.topic == self.app.changelog:
            return tp.partition not in self.app.store.writing
        return self.app.reader.wants(tp)

    def _moved_on(self, consumer: Any, passed_on: Offsets, fetched: Iterable[Any]) -> Offsets:
        """Return the positions that have moved past offsets with no record, such as markers."""
        if (assignment := consumer._subscription.subscription.assignment) is None:
            return {}
        if time.monotonic() - self._looked_at > _POLL_SECONDS:
            self._looked_at, fetched = time.monotonic(), passed_on
        states = ((tp, assignment.state_value(tp)) for tp in fetched)
        positions = {
            tp: state.position for tp, state in states if state and state.has_valid_position
        }
        return {tp: at for tp, at in positions.items() if at > passed_on[tp]}

    def _pace(self, fetcher: Any) -> None:
        """Set how long the broker gathers records for the next fetches."""
        is_busy = self.app.is_busy
        fetcher._fetch_min_bytes = _GATHERED_BYTES if is_busy else 1
        gather = min(max(self.app.cycle_seconds * 0.75, _GATHER_SECONDS), _LONGEST_GATHER_SECONDS)
        fetcher._fetch_max_wait_ms = int(1000 * (gather if is_busy else _POLL_SECONDS))

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}  # given offsets, Faust would drop our messages as seen

    async def seek_wait(self, partitions: Mapping[TP, int]) -> None:
        starts = {TopicPartition(*tp): offset for tp, offset in partitions.items()}
        await self.call_thread(self.rewind, self.app.assigned, starts)

    async def rewind(self, assigned: Assignment, starts: Offsets) -> None:
        consumer, faust_consumer = self._ensure_consumer(), cast(Any, self.consumer)
        async with self._fetching:
            if (
                assigned is self.app.assigned
                and starts.keys()
                <= {*assigned.streams, *assigned.changelog} & consumer.assignment()
            ):
                for tp, offset in starts.items():
                    consumer.seek(tp, offset)
                    faust_consumer._read_offset.pop(tp, None)
                assigned.passed_on.update(starts)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Skip Faust's check for a stalled stream, which does not see our own commits."""


class _Consumer(driver.Consumer):
    app: App

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def highwaters(self, *partitions: TP) -> Mapping[TP, int]:
        ends = await asyncio.shield(self.app.assigned.recover_to)
        return {tp: ends[tp] for tp in partitions if tp in ends}

    async def earliest_offsets(self, *partitions: TP) -> Mapping[TP, int]:
        return dict.fromkeys(partitions, 0)  # the changelog is compacted, and never trimmed

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        offset = record.offsets[-1] if isinstance(record, Fetched) else 0
        generation = self.app.consumer_generation_id
        return ConsumerMessage(
            tp.topic, tp.partition, offset, 0, 0, None, None, record, None, generation_id=generation
        )


class _Transport(driver.Transport):
    Consumer = _Consumer

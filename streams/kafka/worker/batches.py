"""A worker's batch: catch up with the shared log, run its stages, and commit one transaction."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from aiokafka import ConsumerRecord, TopicPartition

from tidemem.operators.erasure.expiry import expired_by, horizon_of
from tidemem.operators.pruning.absorb import corrected_by, deleted_by
from tidemem.schemas.messages import Envelope
from tidemem.schemas.tables import Event, Row, Write
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.kafka.cluster import Cluster, Offsets
from tidemem.streams.kafka.codec import decode_record, encode_send
from tidemem.streams.kafka.partitioner import partition_of_record, user_of_record
from tidemem.streams.kafka.sender import LARGEST_RECORD_BYTES, ProduceBatch, Sender, size_of
from tidemem.streams.kafka.shared.shared_log import SharedLog
from tidemem.streams.kafka.shared.updates import expiry_of, updates_for
from tidemem.streams.kafka.topics import PUBLIC_MESSAGE_BYTES
from tidemem.streams.kafka.worker.erasing import ErasureReader, view_of, with_amendments
from tidemem.streams.kafka.worker.inbox import Skipped
from tidemem.streams.kafka.worker.rebalancing import RebalanceListener
from tidemem.streams.loop import PartitionsRevokedError, run_stages
from tidemem.streams.stage import OUTPUTS, Lane, Send, Stage, StageContext, Topic
from tidemem.streams.stages.validate import dead_letter

_REFILTER_SECONDS = 4000.0  # when the segment that the first filtering wrote to has closed
_LONGEST_WAIT_SECONDS = 5.0


@dataclass(slots=True)
class WorkerParts:
    """What a worker's batches share."""

    context: StageContext
    cluster: Cluster
    log: SharedLog
    sender: Sender
    listener: RebalanceListener
    erasure_reader: ErasureReader
    metrics: Metrics
    on_events_done: Callable[[float], object]  # with the seconds that their batch took
    filtered_in: int = 0  # a generation
    filter_to: Offsets = field(default_factory=dict)
    refilter_at: float = math.inf


class KafkaBatch:
    """The loop's `Batch` on Kafka: records that one transaction takes off their topics."""

    def __init__(self, parts: WorkerParts, taken: Mapping[Stage, Sequence[ConsumerRecord]]) -> None:
        self._parts, self._view, self._began = parts, parts.log.view, time.monotonic()
        self._lease, self._positions = parts.listener.lease, parts.listener.positions
        every = [(stage, record) for stage, own in taken.items() for record in own]
        self._count, self._records = len(every), [p for p in every if not isinstance(p[1], Skipped)]
        lasts = {(record.topic, record.partition): record.offset for _, record in every}
        self._ends = {TopicPartition(*place): last + 1 for place, last in lasts.items()}
        self._outgoing: ProduceBatch = {}
        self._writes: list[Write] = []
        self._sizes: dict[Topic, int] = {}
        self._sent: Offsets = {}

    def __len__(self) -> int:
        return self._count

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._lease.held()

    async def run(self, lane: Lane) -> None:
        """Read the generation, catch up so that the view has all from before it, and run."""
        if not self._records:
            return
        parts = self._parts
        stage = lane.stages[-1]
        generation = self._view.forgotten.generation
        rows = None
        if stage.relieves:
            erasures = [decode_record(record, stage.record) for _, record in self._records]
            rows = await parts.erasure_reader.rows_to_erase(stage.relieves, erasures)
        await parts.cluster.retrying(parts.listener.catch_up)
        await parts.log.lock.run(partial(self._run, lane, generation, rows))

    async def predates_erasure(self) -> bool:
        """Return whether these records were queued before an erasure began.

        A broker deletes whole segments, so one waiting record keeps erased ones on its disk. The
        queue is therefore filtered again an hour later, once its newest segment has closed.
        """
        parts, generation, now = self._parts, self._view.forgotten.generation, time.monotonic()
        if (is_new := generation != parts.filtered_in) or now > parts.refilter_at:
            partitions = parts.cluster.partitions(self._records[0][0].source)
            parts.filter_to = await parts.cluster.retrying(partial(parts.cluster.ends, partitions))
            parts.filtered_in = generation
            parts.refilter_at = now + _REFILTER_SECONDS if is_new else math.inf
        return any(
            r.offset < parts.filter_to.get((r.topic, r.partition), 0) for _, r in self._records
        )

    async def commit(self) -> None:
        parts, records = self._parts, [record for _, record in self._records]
        async with self._lease.held():
            losses = await parts.cluster.retrying(
                partial(self._positions.losses, records, self._ends)
            )
        self._sent = await self._lease.commit(self._outgoing | losses, self._ends, self._writes)
        self._positions.read_to |= self._ends
        parts.metrics.observe_batch(self._sizes, seconds := time.monotonic() - self._began)
        if Topic.INTERACTIONS_BY_USER in self._sizes:
            parts.on_events_done(seconds)
        parts.log.moved.notify()

    async def until_done(self, topic: Topic) -> None:
        """Wait a few seconds at most for what this batch sent to this worker's own partitions."""
        name, read_to = self._parts.cluster.name(topic), self._positions.read_to
        own = {tp: end for tp, end in self._sent.items() if tp.topic == name and tp in read_to}
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                await self._parts.log.until(lambda: all(read_to[tp] >= own[tp] for tp in own))

    def _run(self, lane: Lane, generation: int, to_erase: list[Row] | None) -> None:
        parts, view = self._parts, self._view
        self._lease.require()
        parts.log.lock.require_generation(generation)
        taken = (_as_sent(*pair) for pair in self._records)
        with ExitStack() as held:

            def load(topic: Topic, keys: Collection[str]) -> None:
                users = [user for key in keys if (user := user_of_record(topic, key))]
                held.enter_context(view.holding(users))

            if to_erase is None:
                ran = run_stages(lane, taken, parts.context, self._is_local, load)
                effects = ran.effects
            else:
                ran = run_stages(lane, taken, replace(parts.context, view=view_of(to_erase, view)))
                effects = with_amendments(ran.effects, generation)
            sends = [self._deliverable(sent) for sent in effects.sends]
            parts.metrics.observe_sends(ran.records.get(Topic.QUERIES, ()), sends)
            shared = self._shared_by(effects.writes)
        changelog = parts.sender.batch_of_writes(effects.writes)
        if self._lease.is_over:  # while it let go of the view
            raise PartitionsRevokedError
        if strays := {tp.partition for tp in changelog} - view.owned:
            raise RuntimeError(f"a batch wrote to partition {min(strays)}, which is another's")
        self._outgoing = parts.sender.batch_of_sends(sends) | changelog | shared
        self._writes = effects.writes
        self._sizes = {topic: len(records) for topic, records in ran.records.items()}

    def _is_local(self, sent: Send) -> bool:
        view = self._view
        return partition_of_record(sent.topic, str(sent.key), view.partitions) in view.owned

    def _shared_by(self, writes: Sequence[Write]) -> ProduceBatch:
        """Return the records for the shared log: item updates, expiries and shared rows."""
        if not writes:
            return {}
        view, feedback = self._view, self._view.settings.feedback
        expired = expired_by(writes, view, horizon := horizon_of(view, view.settings))
        taken_back = set(deleted_by(writes, view)).difference(expired)
        gone = [*corrected_by(writes, view), *taken_back]
        new = [write.row for write in writes if isinstance(write.row, Event)]
        updates = [updates_for(gone, view, feedback, erased=True)] if gone else []
        updates += [updates_for(new, view, feedback)] if new else []
        expiry = expiry_of(expired, view, horizon) if expired else None
        return self._parts.log.batch_of(writes, updates, expiry)

    def _deliverable(self, sent: Send) -> Send:
        """Return the record, or its dead letter if the broker would refuse it for ever."""
        key, value = message = encode_send(sent)
        most = 0.99 * PUBLIC_MESSAGE_BYTES if sent.topic in OUTPUTS else LARGEST_RECORD_BYTES
        if size_of(message) <= most:
            return sent
        cause = "it is too large for a Kafka message"
        if sent.topic in (Topic.RECOMMENDATIONS, Topic.RERANKS):
            cause = "the answer is too large for a Kafka message; ask for a smaller k"
        unsent = Envelope(value, key, partition=-1, offset=-1)
        return dead_letter(unsent, self._parts.cluster.name(sent.topic), cause)


def _as_sent(stage: Stage, record: ConsumerRecord) -> Send:
    decoded = decode_record(record, stage.record)
    return Send(stage.source, None if stage.record is Envelope else record.key.decode(), decoded)

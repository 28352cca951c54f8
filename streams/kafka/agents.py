"""The topology as Faust agents: one for each stage, each storing its batches in order."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from aiokafka import ConsumerRecord, TopicPartition

from tidemem.inference.lm import LmUnavailableError
from tidemem.schemas.messages import Envelope
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.kafka.cluster import Cluster, Offsets
from tidemem.streams.kafka.codec import decode_record, encode_send
from tidemem.streams.kafka.commits import Commits
from tidemem.streams.kafka.connection import BROKER_ERRORS, will_pass
from tidemem.streams.kafka.faust_app import App, Start
from tidemem.streams.kafka.inbox import Inbox, Skipped
from tidemem.streams.kafka.replica import Replica
from tidemem.streams.kafka.sender import Parcel, Sender, as_stored, size_of
from tidemem.streams.kafka.tenure import EvictedError, Tenure
from tidemem.streams.kafka.topics import PUBLIC_MESSAGE_BYTES
from tidemem.streams.kafka.trimming import trim
from tidemem.streams.shared_view import OvertakenError
from tidemem.streams.stage import Send, Stage, Topic, Worker
from tidemem.streams.stages.validate import dead_letter
from tidemem.streams.topology import STAGE_OF, TOPOLOGY

_TRIM_SECONDS = 300.0
_SIFT_AGAIN_SECONDS = 4000.0  # when the segment that the first sifting wrote to has closed
_LONGEST_WAIT_SECONDS = 5.0
_LM_RETRY_SECONDS = 2.0

_T = TypeVar("_T")
_Batch = asyncio.Task[Offsets | None]  # where its outputs end; None if its partitions moved

log = logging.getLogger(__name__)


class Agents:
    def __init__(
        self,
        worker: Worker,
        cluster: Cluster,
        replica: Replica,
        sender: Sender,
        metrics: Metrics,
        *,
        linger_seconds: float,
        session_seconds: float,
    ) -> None:
        self.app = App(cluster.connection, session_seconds, self)
        self._worker, self._cluster, self._replica = worker, cluster, replica
        self._sender, self._metrics, self._linger_seconds = sender, metrics, linger_seconds
        self._inboxes = {cluster.name(stage.source): Inbox() for stage in TOPOLOGY}
        self._batches: set[_Batch] = set()  # under way
        self._commits = Commits(self._commit)
        self._tenure = Tenure(cluster, (), self.app.commit_offsets, self.retrying)
        self._assignments = asyncio.Queue[tuple[Tenure, Start]]()
        self._finished: Offsets = {}
        self._progress = asyncio.Condition()
        self._waits: set[asyncio.Timeout] = set()
        self._draining = self._revoking = False
        self._relieved_in = self._sifted_in = 0  # eras
        self._sift_to: Offsets = {}
        self._sift_again_at = math.inf
        for stage in TOPOLOGY:
            fetches = self.app.fetches_of(cluster.name(stage.source))
            self.app.agent(fetches, name=stage.source.value)(self._receive)
        self.app.on_partitions_revoked.connect(self._on_revoked)

    async def run(self) -> None:
        """Until cancelled. An error ends the worker: Faust would restart the agent, and skip."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._commits.run())
            tasks.create_task(self._take_over())
            tasks.create_task(self._trim())
            for stage in TOPOLOGY:
                tasks.create_task(self._run_batches(stage, tasks))

    async def drain(self) -> None:
        """Finish and commit the batches in hand, and take no more."""
        self._draining = True
        await self._on_revoked()

    async def retrying(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Wait out a broker that is down. What no wait can cure, such as a refusal, is raised."""
        while True:
            try:
                return await attempt()
            except BROKER_ERRORS as error:
                if not will_pass(error):
                    raise
                self._metrics.broker_retries.inc()
                log.warning("Waiting for the broker: %r", error)
            await asyncio.sleep(0.5)

    def assigned(self, partitions: Collection[TopicPartition], start: Start) -> None:
        self._tenure = Tenure(self._cluster, partitions, self.app.commit_offsets, self.retrying)
        self._assignments.put_nowait((self._tenure, start))

    def wants(self, tp: TopicPartition) -> bool:
        return not (self._draining or self._inboxes[tp.topic].is_full(tp))

    async def _process(
        self, stage: Stage, taken: Sequence[ConsumerRecord], earlier: _Batch | None
    ) -> Offsets:
        """The guarantee: catch up, run, store the outputs, then the tables, then the offsets.

        Once another worker has these partitions, the broker refuses each of the three.
        """
        tenure, ends, began = self._tenure, _ends(taken), time.monotonic()
        records = [record for record in taken if not isinstance(record, Skipped)]
        tenure.require()
        outputs, writes = await self._run(stage, records) if records else ({}, {})
        if earlier and await earlier is None:  # to commit this one would skip that one
            raise EvictedError
        sent = await tenure.deliver(outputs)
        self._hand_over(outputs, sent)
        await tenure.deliver(writes)
        await tenure.finish(records, ends)
        if self.app.is_busy:
            self._commits.soon(ends)
        else:
            await self._commits.now(ends)
        self._metrics.observe_batch(stage.source, len(records), time.monotonic() - began)
        async with self._progress:
            self._finished.update(ends)
            self._progress.notify_all()
        return sent

    async def _commit(self, offsets: Offsets) -> None:
        with suppress(EvictedError):  # the next batch is told
            await self._tenure.commit(offsets)

    async def _take_over(self) -> None:
        while True:
            tenure, start = await self._assignments.get()
            with suppress(EvictedError):  # another rebalance has begun
                await start(await tenure.begin())

    async def _trim(self) -> None:
        """Also just after the start, for a worker that never runs for long."""
        while not self.app.joined:
            await asyncio.sleep(0.5)
        while True:
            with suppress(EvictedError):
                read_to = await self._tenure.save_progress()
                await self.retrying(partial(trim, self._cluster, read_to))
            await asyncio.sleep(_TRIM_SECONDS)

    async def _run(self, stage: Stage, records: Sequence[ConsumerRecord]) -> tuple[Parcel, Parcel]:
        """A slow stage waits out its model, unless its partitions are wanted back first."""
        if stage.record is Envelope:  # validation is brief, and reads no table
            return self._run_stage(stage, records)
        run = partial(self._run_in_one_era, stage, records)
        if not stage.slow:
            return await run()
        wait = asyncio.timeout(None)
        try:
            async with wait:
                self._waits.add(wait)
                while not self._revoking:
                    try:
                        return await run()
                    except LmUnavailableError:
                        if not self._worker.settings.answer_without_lm:  # a replay stops
                            raise
                    if stage.sift and await self._predates_an_erasure(stage, records):
                        return await self._run_in_one_era(replace(stage, run=stage.sift), records)
                    await asyncio.sleep(_LM_RETRY_SECONDS)
        except TimeoutError:
            if not wait.expired():  # the stage's own, and so a failure
                raise
        finally:
            self._waits.discard(wait)
        raise EvictedError  # the replies that it has had are cached

    async def _predates_an_erasure(self, stage: Stage, records: Sequence[ConsumerRecord]) -> bool:
        """Twice for each: a record that waits keeps its whole segment on the broker's disk."""
        era, now = self._worker.view.forgotten.era, time.monotonic()
        if (is_new := era != self._sifted_in) or now > self._sift_again_at:
            partitions = self._cluster.partitions(stage.source)
            self._sift_to = await self.retrying(partial(self._cluster.ends, partitions))
            self._sifted_in = era
            self._sift_again_at = now + _SIFT_AGAIN_SECONDS if is_new else math.inf
        return any(r.offset < self._sift_to.get((r.topic, r.partition), 0) for r in records)

    async def _run_in_one_era(
        self, stage: Stage, records: Sequence[ConsumerRecord]
    ) -> tuple[Parcel, Parcel]:
        """The era is read before catching up, so the view has every row from before its marker."""
        shared, forgotten = self._replica.shared, self._worker.view.forgotten

        def run_in(era: int) -> tuple[Parcel, Parcel]:
            shared.require_era(era)
            return self._run_stage(stage, records)

        while True:
            era = forgotten.era
            if stage.relieves and forgotten.under_way and self._relieved_in != era:
                await self.retrying(partial(self._cluster.barrier, stage.relieves))
                self._relieved_in = era
            await self.retrying(self._replica.catch_up)
            with suppress(OvertakenError):
                return await shared.run(partial(run_in, era))

    def _run_stage(self, stage: Stage, records: Sequence[ConsumerRecord]) -> tuple[Parcel, Parcel]:
        batch = [decode_record(record, stage.record) for record in records]
        effects = stage.run(batch, self._worker)
        if effects.writes:
            stage.check_ownership({record.key.decode() for record in records}, effects.writes)
        sends = effects.sends
        # An empty view has no item to offer until this batch is stored.
        if stage.includes and len(self._worker.view.catalogue):
            batch = [sent.record for sent in sends if sent.topic == stage.includes]
            sends = [sent for sent in sends if sent.topic != stage.includes]
            sends += self._run_included(STAGE_OF[stage.includes], batch)
        sends = [self._deliverable(sent) for sent in sends]
        self._metrics.observe_sends(batch, sends)
        return self._sender.parcel_of_sends(sends), self._sender.parcel_of_writes(effects.writes)

    def _run_included(self, stage: Stage, records: Sequence[object]) -> Iterator[Send]:
        for first in range(0, len(records), stage.batch):
            if first:
                self._replica.shared.give_way()
            yield from stage.run(records[first : first + stage.batch], self._worker).sends

    def _deliverable(self, sent: Send) -> Send:
        if sent.topic == Topic.RECOMMENDATIONS:
            key, value = encode_send(sent)
            if size_of([(key, value)]) > 0.99 * PUBLIC_MESSAGE_BYTES:
                cause = "the answer is too large for a Kafka message; ask for a smaller k"
                unsent = Envelope(value, key, partition=-1, offset=-1)
                return dead_letter(unsent, self._cluster.name(sent.topic), cause)
        return sent

    def _hand_over(self, outputs: Parcel, ends: Offsets) -> None:
        """What is stored for this worker's own stages need not wait to be fetched."""
        for tp, groups in outputs.items():
            if (inbox := self._inboxes.get(tp.topic)) is not None:
                inbox.offer(tp, as_stored(tp, groups, ends[tp]))

    async def _run_batches(self, stage: Stage, tasks: asyncio.TaskGroup) -> None:
        inbox, begun = self._inboxes[self._cluster.name(stage.source)], deque[_Batch]()
        while True:
            await inbox.wait()
            if stage.lingers and not inbox.has_batch(stage.batch):
                await asyncio.sleep(self._linger_seconds)
            if stage.pauses:
                await self._replica.until(lambda: not self._worker.view.forgotten.under_way)
            if records := inbox.take(stage.batch):
                earlier = begun[-1] if begun and not begun[-1].done() else None
                begun.append(batch := tasks.create_task(self._run_batch(stage, records, earlier)))
                self._batches.add(batch)
                batch.add_done_callback(self._batches.discard)
            # Only a backlog is worth overlapping: a batch does not see what those beside it write.
            while begun and (len(begun) >= stage.overlap or not inbox.has_batch(stage.batch)):
                if (sent := await begun.popleft()) and stage.after:
                    await self._until_done(sent, stage.after)

    async def _run_batch(
        self, stage: Stage, records: Sequence[ConsumerRecord], earlier: _Batch | None
    ) -> Offsets | None:
        try:
            return await self._process(stage, records, earlier)
        except EvictedError:
            log.warning("A batch of %s will be run again: its partitions moved", stage.source)
            self._inboxes[self._cluster.name(stage.source)].clear()
            return None

    async def _until_done(self, sent: Offsets, topic: Topic) -> None:
        """For this worker's own partitions. It only saves work, so it can give up."""
        own = {tp for tp in self.app.consumer.assignment() if tp.topic == self._cluster.name(topic)}
        ends = {tp: end for tp, end in sent.items() if tp in own}
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS), self._progress:
                await self._progress.wait_for(
                    lambda: all(self._finished.get(tp, 0) >= end for tp, end in ends.items())
                )

    async def _receive(self, stream: Any) -> None:
        async for event in stream.events():
            if self.app.is_current(event) and not self._draining:
                self._inboxes[event.message.topic].add(event.value)

    async def _on_revoked(self, *signal: object, **details: object) -> None:
        for inbox in self._inboxes.values():
            inbox.clear()
        self._revoking = True
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)
        if self._batches:
            await asyncio.wait(self._batches)
        await self._commits.now({})
        await self._tenure.end()
        self._revoking = False


def _ends(records: Sequence[ConsumerRecord]) -> Offsets:
    """Where one topic's records end in each partition."""
    lasts = {record.partition: record.offset for record in records}
    return {TopicPartition(records[0].topic, number): last + 1 for number, last in lasts.items()}

"""The journal as the loop's log. A batch changes the view at once, and the disk soon after."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

from tidemem.streams.http.metrics import Metrics
from tidemem.streams.local.database import Queued
from tidemem.streams.local.journal import Journal
from tidemem.streams.loop import run_lane, run_stages
from tidemem.streams.stage import Lane, Send, Stage, StageContext, Topic
from tidemem.streams.tasks import Watch
from tidemem.streams.topology import LANES, TOPOLOGY
from tidemem.streams.view_lock import StaleGenerationError, ViewLock

# A read waits for the batch that has the view, so batches are cut to last about this long.
_TURN_SECONDS_WITH_READS, _TURN_SECONDS = 0.004, 0.1
_READS_LAST_SECONDS = 0.25
_SMALLEST_BATCH = 8
_LINGER_SECONDS = 0.25
_FLUSH_SECONDS = 0.1  # a crash makes about this much work run again

log = logging.getLogger(__name__)


class Stages:
    """Runs every lane on the journal. It is the loop's `Log` in `serve`."""

    def __init__(
        self, context: StageContext, lock: ViewLock, journal: Journal, metrics: Metrics
    ) -> None:
        self.read_at = 0.0  # by the monotonic clock
        self._context, self._lock, self._journal, self._metrics = context, lock, journal, metrics
        self._moved = Watch()
        self._turn = asyncio.Lock()  # so that a read queues behind one batch, not one of each lane
        self._seconds_each = {stage.source: _TURN_SECONDS for stage in TOPOLOGY}
        self._unstored: list[tuple[dict[Topic, int], float]] = []  # each batch's sizes and start
        self._is_stopped = False

    async def run(self) -> None:
        """Run the lanes until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._flush_batches())
            for lane in LANES:
                tasks.create_task(run_lane(lane, self, self._context, _LINGER_SECONDS))

    async def stop(self) -> None:
        """Stop changing the view and the journal, whatever a model is yet to answer."""
        self._is_stopped = True
        await self._lock.run(lambda: None)

    async def send(self, sends: Sequence[Send], replacing: Sequence[Queued] = ()) -> None:
        """Queue the records, in the place of any dead letters, and return once that is stored."""
        self._journal.change(sends, done=replacing)
        flushed = self._journal.flush()
        self._moved.notify()
        await asyncio.wrap_future(flushed)

    def waiting(self, topic: Topic) -> int:
        return self._journal.untaken(topic)

    def has_batch(self, stage: Stage) -> bool:
        return self.waiting(stage.source) >= self._size(stage)

    def take(self, lane: Lane) -> "_Batch":
        taken = (self._journal.take(stage.source, self._size(stage)) for stage in lane.stages)
        return _Batch(self, [queued for own in taken for queued in own])

    async def until(self, holds: Callable[[], bool]) -> None:
        await self._moved.until(holds)

    async def barrier(self, topics: Iterable[Topic]) -> None:
        """For each topic in turn, wait until what it holds by then is done."""
        for topic in topics:
            await self.until(partial(self._journal.is_past, topic, self._journal.last_id))

    async def apply(self, lane: Lane, batch: Sequence[Queued]) -> None:
        """Run the batch, and change the view and the queues in the same turn."""
        began, stage = time.monotonic(), lane.stages[-1]
        waits_for_a_model = stage.slow or stage.source == Topic.ITEMS_BY_ID
        async with nullcontext() if waits_for_a_model else self._turn:
            sizes = await self._lock.run(partial(self._apply, lane, batch))
        self._unstored.append((sizes, began))
        self._moved.notify()

    def _apply(self, lane: Lane, batch: Sequence[Queued]) -> dict[Topic, int]:
        began = time.thread_time()
        ran = run_stages(lane, (Send(q.topic, q.key, q.record) for q in batch), self._context)
        if self._is_stopped:
            raise StaleGenerationError
        sends, writes = ran.effects.sends, ran.effects.writes
        self._journal.change(sends, writes, batch)
        self._context.apply(self._metrics.activity.watching(writes))
        self._metrics.observe_sends(ran.records.get(Topic.QUERIES, ()), sends)
        for sent in sends:
            if sent.topic == Topic.DEAD_LETTERS:
                log.warning("A record of %s was refused: %r", sent.record.topic, sent.record.error)
        each = max(time.thread_time() - began, 1e-6) / len(batch)
        self._seconds_each |= {stage.source: each for stage in lane.stages}
        return {topic: len(records) for topic, records in ran.records.items()}

    async def _flush_batches(self) -> None:
        """Store finished batches in the background. Until then, the disk still has their input."""
        while True:
            await self.until(lambda: bool(self._unstored))
            await asyncio.sleep(_FLUSH_SECONDS)
            batches, self._unstored = self._unstored, []
            await asyncio.wrap_future(self._journal.flush())
            for sizes, began in batches:
                self._metrics.observe_batch(sizes, time.monotonic() - began)

    def _size(self, stage: Stage) -> int:
        if stage.slow:
            return stage.batch
        has_reads = time.monotonic() - self.read_at < _READS_LAST_SECONDS
        turn = _TURN_SECONDS_WITH_READS if has_reads else _TURN_SECONDS
        return min(max(int(turn / self._seconds_each[stage.source]), _SMALLEST_BATCH), stage.batch)


class _Batch:
    def __init__(self, stages: Stages, records: Sequence[Queued]) -> None:
        self._stages, self._records = stages, records

    def __len__(self) -> int:
        return len(self._records)

    def running(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def run(self, lane: Lane) -> None:
        await self._stages.apply(lane, self._records)

    async def predates_erasure(self) -> bool:
        return False  # an erasure takes such records off the journal itself

    async def commit(self) -> None:
        """Do nothing: `run` gave the results to the journal, which stores them whole."""

    async def until_done(self, topic: Topic) -> None:
        await self._stages.barrier([topic])

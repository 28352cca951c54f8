"""Running the topology on a journal: a task for each stage, one batch at a time."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial

from tidemem.inference.lm import LmUnavailableError
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.local.database import Queued
from tidemem.streams.local.journal import Journal
from tidemem.streams.shared_view import OvertakenError, SharedView
from tidemem.streams.stage import Send, Stage, Topic, Worker
from tidemem.streams.topology import TOPOLOGY

# A read waits for the batch that has the view, so batches are cut to last about this long.
_TURN_SECONDS_WITH_READS, _TURN_SECONDS = 0.004, 0.1
_READS_LAST_SECONDS = 0.25
_SMALLEST_BATCH = 8
_LINGER_SECONDS = 0.25
_LM_RETRY_SECONDS = 2.0
_FLUSH_SECONDS = 0.1  # a crash makes about this much work run again

log = logging.getLogger(__name__)


class Stages:
    def __init__(
        self, worker: Worker, shared: SharedView, journal: Journal, metrics: Metrics
    ) -> None:
        self.read_at = 0.0  # by the monotonic clock
        self._worker, self._shared, self._journal, self._metrics = worker, shared, journal, metrics
        self._moved = asyncio.Condition()
        self._has_input = {stage.source: asyncio.Event() for stage in TOPOLOGY}
        self._turn = asyncio.Lock()  # so that a read queues behind one batch, not one of each stage
        self._seconds_each = {stage.source: _TURN_SECONDS for stage in TOPOLOGY}
        self._unstored: list[tuple[Topic, int, float]] = []  # each batch's stage, size and start
        self._is_stopped = False

    async def run(self) -> None:
        """Until cancelled. An error ends the server: no record is ever skipped."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._flush_batches())
            for stage in TOPOLOGY:
                tasks.create_task(self._run_batches(stage))

    async def stop(self) -> None:
        """After this the view and the journal stand still, whatever a model is yet to answer."""
        self._is_stopped = True
        await self._shared.run(lambda: None)

    async def send(self, sends: Sequence[Send]) -> None:
        """Return once they are on the disk."""
        self._journal.change(sends)
        flushed = self._journal.flush()
        await self._announce()
        await asyncio.wrap_future(flushed)

    async def until(self, holds: Callable[[], bool]) -> None:
        async with self._moved:
            await self._moved.wait_for(holds)

    async def barrier(self, topics: Iterable[Topic]) -> None:
        """For each topic in turn, wait until what it holds by then is done."""
        for topic in topics:
            await self.until(partial(self._is_past, topic, self._journal.last_id))

    def _is_past(self, topic: Topic, id_: int) -> bool:
        return all(queued.id > id_ for queued in self._journal.first(topic, 1))

    async def _flush_batches(self) -> None:
        """No stage waits for the disk, which has a batch's input until it has its results."""
        while True:
            await self.until(lambda: bool(self._unstored))
            await asyncio.sleep(_FLUSH_SECONDS)
            batches, self._unstored = self._unstored, []
            await asyncio.wrap_future(self._journal.flush())
            for topic, records, began in batches:
                self._metrics.observe_batch(topic, records, time.monotonic() - began)

    async def _run_batches(self, stage: Stage) -> None:
        journal, has_input = self._journal, self._has_input[stage.source]
        forgotten = self._worker.view.forgotten
        while True:
            while not journal.waiting(stage.source):
                has_input.clear()
                await has_input.wait()
            if stage.lingers and journal.waiting(stage.source) < self._size(stage):
                await asyncio.sleep(_LINGER_SECONDS)
            if stage.pauses:
                await self.until(lambda: not forgotten.under_way)
            try:
                with suppress(OvertakenError):
                    await self._process(stage)
            except LmUnavailableError:
                await asyncio.sleep(_LM_RETRY_SECONDS)
            if stage.after:
                await self.barrier([stage.after])

    async def _process(self, stage: Stage) -> None:
        began = time.monotonic()
        async with nullcontext() if _waits_for_a_model(stage) else self._turn:
            batch = self._journal.first(stage.source, self._size(stage))
            await self._shared.run(partial(self._run_stage, stage, batch))
        self._unstored.append((stage.source, len(batch), began))
        await self._announce()

    def _run_stage(self, stage: Stage, batch: Sequence[Queued]) -> None:
        began, records = time.thread_time(), [queued.record for queued in batch]
        effects = stage.run(records, self._worker)
        stage.check_ownership({queued.key for queued in batch}, effects.writes)
        if self._is_stopped:
            raise OvertakenError
        self._journal.change(effects.sends, effects.writes, batch)
        self._worker.apply(self._metrics.activity.watching(effects.writes))
        self._metrics.observe_sends(records, effects.sends)
        for sent in effects.sends:
            if sent.topic == Topic.DEAD_LETTERS:
                log.warning("A record of %s was refused: %r", sent.record.topic, sent.record.error)
        self._seconds_each[stage.source] = max(time.thread_time() - began, 1e-6) / (len(batch) or 1)

    def _size(self, stage: Stage) -> int:
        if stage.slow:
            return stage.batch
        has_reads = time.monotonic() - self.read_at < _READS_LAST_SECONDS
        turn = _TURN_SECONDS_WITH_READS if has_reads else _TURN_SECONDS
        return min(max(int(turn / self._seconds_each[stage.source]), _SMALLEST_BATCH), stage.batch)

    async def _announce(self) -> None:
        for topic, has_input in self._has_input.items():
            if self._journal.waiting(topic):
                has_input.set()
        async with self._moved:
            self._moved.notify_all()


def _waits_for_a_model(stage: Stage) -> bool:
    return stage.slow or stage.source == Topic.ITEMS_BY_ID

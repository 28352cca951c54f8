"""The loop of `serve` and of workers: take a batch, run its stages, and commit it once."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from tidemem.inference.lm import LmUnavailableError
from tidemem.schemas.batching import batched
from tidemem.streams.stage import Effects, Lane, Send, Stage, StageContext, Topic
from tidemem.streams.view_lock import StaleGenerationError

_LM_RETRY_SECONDS = 2.0


class PartitionsRevokedError(Exception):
    """The partitions are no longer this process's. Their next owner reads the records again."""


class Batch(Protocol):
    """Records that a lane has taken. They stay on the log until they are committed.

    If one batch's partitions are revoked, so are those of every batch taken before the rewind.
    """

    def __len__(self) -> int: ...

    def running(self) -> AbstractAsyncContextManager[None]:
        """Return a block that ends with `PartitionsRevokedError` if the partitions are revoked."""

    async def run(self, lane: Lane) -> None:
        """Call `run_stages` with the view locked, once the view has all that was committed."""

    async def predates_erasure(self) -> bool:
        """Return whether its records were queued before an erasure, and so must be filtered."""

    async def commit(self) -> None:
        """Store its rows and outputs, and take its records off the log: all of that, or none."""

    async def until_done(self, topic: Topic) -> None:
        """Wait for what it sent to that topic. This only saves work, so it may give up."""


class Log(Protocol):
    """The stages' queues, as a runtime supplies them."""

    def waiting(self, topic: Topic) -> int:
        """Return how many records have yet to be taken."""

    def has_batch(self, stage: Stage) -> bool:
        """Return whether waiting longer could not make the stage's next batch larger."""

    def take(self, lane: Lane) -> Batch: ...

    async def until(self, holds: Callable[[], bool]) -> None:
        """Wait until a condition on the queues or the view holds."""


async def run_lane(lane: Lane, log: Log, context: StageContext, linger_seconds: float) -> None:
    """Run the lane's batches until cancelled. An error ends it, so that no record is skipped."""
    stage, begun, stored = lane.stages[-1], deque[asyncio.Task[Batch | None]](), deque[Batch]()

    def has_input() -> bool:
        return any(log.waiting(each.source) for each in lane.stages)

    async with asyncio.TaskGroup() as tasks:
        while True:
            await log.until(has_input)
            if stage.lingers and not log.has_batch(stage):
                await asyncio.sleep(linger_seconds)
            if stage.is_paused(context):
                await log.until(lambda: not stage.is_paused(context))
            if batch := log.take(lane):
                earlier = begun[-1] if begun and not begun[-1].done() else None
                begun.append(tasks.create_task(_complete(batch, lane, context, earlier)))
            # Only a backlog is worth overlapping: a batch does not see what those beside it write.
            is_behind = len(batch) >= stage.batch and log.waiting(stage.source)
            allowed = stage.overlap if is_behind or log.has_batch(stage) else 0
            while begun and len(begun) >= allowed:
                if (done := await begun.popleft()) and stage.after:
                    stored.append(done)
            # In a backlog, the model would stand idle while the very last batch was followed up.
            while stage.after and len(stored) > allowed:
                await stored.popleft().until_done(stage.after)


async def _complete(
    batch: Batch, lane: Lane, context: StageContext, earlier: asyncio.Task[Batch | None] | None
) -> Batch | None:
    """Return the batch once it is committed, or None if it is left to another owner."""
    try:
        async with batch.running():
            await _run(batch, lane, context)
        if earlier:  # offsets are committed in order
            await earlier
        await batch.commit()
    except PartitionsRevokedError:
        return None
    return batch


async def _run(batch: Batch, lane: Lane, context: StageContext) -> None:
    """Run the batch, and again if an erasure overtakes it or its model was down."""
    while True:
        try:
            return await batch.run(lane)
        except StaleGenerationError:
            continue
        except LmUnavailableError:
            if not context.settings.answer_without_lm:  # a replay stops
                raise
        stage = lane.stages[-1]
        if stage.drop_forgotten and await batch.predates_erasure():
            lane = Lane((replace(stage, run=stage.drop_forgotten),))
        else:
            await asyncio.sleep(_LM_RETRY_SECONDS)


@dataclass(frozen=True, slots=True)
class LaneResult:
    effects: Effects
    records: dict[Topic, list[Any]]  # that each stage was given


def run_stages(
    lane: Lane,
    taken: Iterable[Send],
    context: StageContext,
    is_local: Callable[[Send], bool] = lambda sent: True,
    load: Callable[[Topic, Collection[Any]], None] = lambda topic, keys: None,
) -> LaneResult:
    """Run each stage on what was taken for it, and on what those before it sent to local keys.

    `load` is told the keys that a stage is about to read.
    """
    ran, taken = LaneResult(effects := Effects(), {}), list(taken)
    # An empty view has no item to offer until this batch is stored.
    for stage in (*lane.stages, *(lane.then if len(context.view.catalogue) else ())):
        batch = [sent for sent in taken if sent.topic == stage.source]
        sends, effects.sends = effects.sends, []
        for sent in sends:
            is_ours = sent.topic == stage.source and is_local(sent)
            (batch if is_ours else effects.sends).append(sent)
        if not batch:
            continue
        load(stage.source, keys := {sent.key for sent in batch})
        ran.records[stage.source] = records = [sent.record for sent in batch]
        step = len(records) if stage.tables else stage.batch  # a writer must see all of its input
        for number, part in enumerate(batched(records, step)):
            if number:
                context.give_way()
            own = stage.run(part, context)
            stage.check_ownership(keys, own.writes)
            effects.sends += own.sends
            effects.writes += own.writes
    return ran

"""The topology as Faust agents: one for each lane, which runs the loop on what Faust fetches."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from aiokafka import TopicPartition

from tidemem.streams.kafka.worker.batches import KafkaBatch, WorkerParts
from tidemem.streams.kafka.worker.erasing import AMEND
from tidemem.streams.kafka.worker.faust_app import App, Assignment
from tidemem.streams.kafka.worker.inbox import Inbox
from tidemem.streams.loop import run_lane
from tidemem.streams.stage import Lane, Stage, Topic
from tidemem.streams.topology import LANES

_LANES = (*LANES, Lane((AMEND,)))
_READING_ITEMS = (Topic.INTERACTIONS_BY_USER, Topic.QUERIES, Topic.SAID)
_STOCKING = (Topic.ITEMS, Topic.ITEMS_BY_ID)


class Agents:
    """Queues what Faust fetches, and is the loop's `Log` on Kafka."""

    def __init__(self, app: App, parts: WorkerParts, linger_seconds: float) -> None:
        self._app, self._parts, self._linger_seconds = app, parts, linger_seconds
        self._listener = parts.listener
        self._moved = parts.log.moved
        self._name = parts.cluster.name
        self._inboxes = {self._name(s.source): Inbox() for lane in _LANES for s in lane.stages}
        self._failure = asyncio.Future[None]()
        self._draining = self._awaits_items = False
        app.reader = self
        app.on_partitions_revoked.connect(self._on_revoked)
        for lane in _LANES:
            fetches = app.fetches_of(*(self._name(stage.source) for stage in lane.stages))
            app.agent(fetches, name=lane.stages[-1].run.__name__)(partial(self._agent, lane))

    async def run(self) -> None:
        """Raise the error of the first agent to fail. Faust would restart it, and skip records."""
        self._awaits_items = not self._parts.log.view.catalogue.rows
        await self._failure

    async def drain(self) -> None:
        """Finish the transaction in hand, and take no more records."""
        self._draining = True
        await self._on_revoked()

    def assigned(self, assignment: Assignment) -> None:
        if not self._draining:
            self._listener.assigned(assignment)

    def wants(self, tp: TopicPartition) -> bool:
        return not (self._listener.lease.is_over or self._inboxes[tp.topic].is_full(tp))

    def waiting(self, topic: Topic) -> int:
        return len(self._inboxes[self._name(topic)])

    def has_batch(self, stage: Stage) -> bool:
        return self._inboxes[self._name(stage.source)].has_batch(stage.batch)

    def take(self, lane: Lane) -> KafkaBatch:
        taken = {s: self._inboxes[self._name(s.source)].take(s.batch) for s in lane.stages}
        return KafkaBatch(self._parts, taken)

    async def until(self, holds: Callable[[], bool]) -> None:
        await self._moved.until(holds)

    async def _agent(self, lane: Lane, stream: Any) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                running = tasks.create_task(self._run_lane(lane))
                async for event in stream.events():
                    if self._app.is_current(event):
                        self._inboxes[event.message.topic].add(event.value)
                        self._moved.notify()
                running.cancel()
        except ExceptionGroup as errors:
            self._listener.lease.is_over = self._draining = True
            if not self._failure.done():
                self._failure.set_exception(errors)

    async def _run_lane(self, lane: Lane) -> None:
        parts = self._parts
        await self.until(lambda: any(self.waiting(stage.source) for stage in lane.stages))
        if lane.stages[-1].source in _READING_ITEMS and self._awaits_items:
            # A new memory's first lists and readings would go by whichever items had come by then.
            await parts.cluster.retrying(partial(parts.cluster.barrier, _STOCKING))
        await run_lane(lane, self, parts.context, self._linger_seconds)

    async def _on_revoked(self, *signal: object, **details: object) -> None:
        for inbox in self._inboxes.values():
            inbox.clear()
        await self._listener.let_go()

"""Reading a live stream into a shadow: validating it, merging it by time, and cutting steps."""

import heapq
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from tidemem.replay.evaluation.live.shadow import Shadow
from tidemem.schemas.batching import batched
from tidemem.schemas.messages import Envelope
from tidemem.schemas.settings import DAY, Settings
from tidemem.schemas.wire import Interaction
from tidemem.state.view import View
from tidemem.streams.stage import Effects, StageContext, Topic
from tidemem.streams.stages.validate import validate_interactions, validate_items

_LOOKAHEAD = 1000  # events of each partition, so that a stray timestamp holds none of them back
_STEP_EVENTS = 1000
_STEP_ITEMS = 256

Compute = Callable[[Callable[[], None]], Awaitable[None]]


class RecordSource(Protocol):
    """Topics, read in rounds. A round ends where the partitions ended when it began."""

    broker_up: bool
    expired: int  # records that were deleted before they were read

    @property
    def names(self) -> Mapping[Topic, str]: ...

    @property
    def waiting(self) -> int: ...

    async def begin(self, *, skip_interactions: bool) -> None: ...

    async def next_round(self) -> None: ...

    def unread(self, topic: Topic) -> Sequence[Hashable]:
        """Return the partitions that have records left in this round."""

    async def fetch(self, partition: Any) -> list[Envelope]: ...


class Feed:
    """Reads a source into a shadow.

    Events before `score_from` are only learned. With None, so is all of the first round.
    """

    def __init__(
        self, source: RecordSource, shadow: Shadow, score_from: float | None, compute: Compute
    ) -> None:
        self.is_caught_up = False
        self.buffered = 0  # records fetched, and not yet through a step
        self.source, self.shadow = source, shadow
        self._validator = StageContext(View(1), Settings(), shadow.harness.encoder)
        self._score_from, self._compute = score_from, compute

    async def run(self, *, until_caught_up: bool) -> None:
        while True:
            await self._items()
            async for step in self._steps():
                take = self.shadow.learn if self._is_history(step[0]) else self.shadow.step
                await self._compute(partial(take, step))
                self.buffered -= len(step)
                if self.shadow.is_done:
                    return
            if not self.is_caught_up:
                await self._compute(self.shadow.end_backlog)
                self.is_caught_up = True
            if until_caught_up:
                return
            await self.source.next_round()

    def _is_history(self, event: Interaction) -> bool:
        if self._score_from is None:
            return not self.is_caught_up
        return event.timestamp < self._score_from

    async def _valid(self, validate: Callable[..., Effects], partition: Hashable) -> list[Any]:
        """Fetch records, validate them as a worker does, and count those that are rejected."""
        passed, counts = [], self.shadow.counts
        for topic, _, record in validate(await self.source.fetch(partition), self._validator).sends:
            if topic == Topic.DEAD_LETTERS:
                place = f"{record.topic}, partition {record.partition}, offset {record.offset}"
                counts.rejected += 1
                counts.last_rejection = f"{place}: {record.error}"
            else:
                passed.append(record)
        return passed

    async def _items(self) -> None:
        describe = partial(self.shadow.describe, in_backlog=not self.is_caught_up)
        while partitions := self.source.unread(Topic.ITEMS):
            items = await self._valid(validate_items, partitions[0])
            self.buffered += len(items)
            for batch in batched(items, _STEP_ITEMS):
                await self._compute(partial(describe, batch))
                self.buffered -= len(batch)

    async def _steps(self) -> AsyncIterator[list[Interaction]]:
        """Cut the events into steps. Each keeps to one UTC day, as a replay's epoch does."""

        def kind(event: Interaction) -> tuple[float, bool]:
            return event.timestamp // DAY, self._is_history(event)

        step: list[Interaction] = []
        async for event in self._merged():
            if step and (len(step) == _STEP_EVENTS or kind(event) != kind(step[0])):
                yield step
                step = []
            step.append(event)
        if step:
            yield step

    async def _merged(self) -> AsyncIterator[Interaction]:
        """Yield the events of this round's partitions in time order, as far as it looks ahead."""
        heap: list[tuple[float, str, str, int, Hashable, Interaction]] = []
        held: Counter[Hashable] = Counter()
        arrivals, unread = itertools.count(), self.source.unread(Topic.INTERACTIONS)
        short = list(unread)
        while short or heap:
            for partition in short:
                while partition in unread and held[partition] < _LOOKAHEAD:
                    for e in await self._valid(validate_interactions, partition):
                        order = (e.timestamp, e.event_id, e.user_id, next(arrivals))
                        heapq.heappush(heap, (*order, partition, e))
                        held[partition] += 1
                        self.buffered += 1
                    unread = self.source.unread(Topic.INTERACTIONS)
            if not heap:
                return
            *_, partition, event = heapq.heappop(heap)
            held[partition] -= 1
            short = [partition]
            yield event

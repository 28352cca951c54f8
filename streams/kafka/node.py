"""One worker's life: rebuild the view, join the group, run until told to stop, drain."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from prometheus_client import generate_latest

from tidemem.inference.account import Account
from tidemem.inference.encoder import Encoder
from tidemem.inference.models import Model, Models
from tidemem.operators.notes.writer import Writer
from tidemem.operators.ranking.rank import standing_query
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.wire import DEFAULT_K
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.kafka.agents import Agents
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.connection import BROKER_ERRORS
from tidemem.streams.kafka.leftovers import Leftovers
from tidemem.streams.kafka.replica import Replica
from tidemem.streams.kafka.sender import Sender
from tidemem.streams.kafka.status import read_status
from tidemem.streams.shared_view import (
    OvertakenError,
    YieldingEncoder,
    YieldingModel,
    YieldingWriter,
)
from tidemem.streams.stage import Worker
from tidemem.streams.stages.serve import answers

_PROBE_SECONDS = 2.0
_SCRAPE_SECONDS = 5.0

_T = TypeVar("_T")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Tools:
    item_encoder: Encoder
    instruction_encoder: Encoder
    writer: Writer
    lms: Models
    account: Account
    cache: Path


class KafkaNode:
    def __init__(
        self,
        cluster: Cluster,
        replica: Replica,
        sender: Sender,
        settings: Settings,
        tools: Tools,
        *,
        linger_seconds: float,
        session_seconds: float,
    ) -> None:
        shared = replica.shared
        self._cluster, self._replica = cluster, replica
        self._metrics = metrics = Metrics(shared.view, tools.account, tools.lms)
        self.lm_outage = tools.lms.outage
        self._stopping = self.rebuilt = False

        def yielding(model: Model | None) -> YieldingModel | None:
            return YieldingModel(model.charged_to(tools.account), shared) if model else None

        self.worker = Worker(
            shared.view,
            settings,
            YieldingEncoder(tools.item_encoder, shared, metrics.encoded.inc),
            YieldingWriter(tools.writer, shared, metrics.written.inc),
            YieldingEncoder(tools.instruction_encoder, shared, metrics.encoded.inc),
            yielding(tools.lms.memory),
            yielding(tools.lms.rank),
        )
        self._agents = Agents(
            self.worker,
            cluster,
            replica,
            sender,
            metrics,
            linger_seconds=linger_seconds,
            session_seconds=session_seconds,
        )
        self._leftovers = Leftovers(cluster, replica, sender, tools.cache)

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. A failure sets it too."""
        try:
            async with asyncio.TaskGroup() as group:
                clearing = self._agents.retrying(self._leftovers.clear)
                work = (self._replica.follow(), self._agents.run(), self._join(), clearing)
                tasks = [group.create_task(part) for part in work]
                await stop.wait()
                self._stopping = True
                log.info("Finishing the batches in hand")
                await self._agents.drain()
                for task in tasks:
                    task.cancel()
        except ExceptionGroup as errors:
            raise _first(errors) from None
        finally:
            stop.set()
            # Leaving the group hands the partitions over now, not after the session times out.
            if self._agents.app.started:
                await self._agents.app.stop()

    async def unready(self) -> str | None:
        if self._stopping:
            return "the worker is stopping"
        if not self.rebuilt:
            return "the view is being rebuilt from the changelog"
        if not self._agents.app.joined:
            return "the worker is joining its group"
        return None if await self._caught_up() else "the view cannot catch up with the broker"

    async def read(self, work: Callable[[], _T]) -> tuple[_T, bool]:
        while True:
            is_current = await self._caught_up()
            with suppress(OvertakenError):
                return await self._replica.shared.run(work), is_current

    async def scrape(self) -> bytes:
        metrics, status = self._metrics, None
        with suppress(InputError, *BROKER_ERRORS):
            status = await asyncio.wait_for(read_status(self._cluster), _SCRAPE_SECONDS)
        metrics.broker_up.set(status is not None)
        if status:
            for topic, lag in status.lag.items():
                metrics.lag.labels(topic).set(lag.records)
                metrics.lag_seconds.labels(topic).set(lag.seconds)
            metrics.memory_backlog.set(status.memory_backlog)
            metrics.memory_staleness.set(status.memory_staleness_seconds)
        return generate_latest(metrics.registry)

    async def _join(self) -> None:
        """The view comes first, so that no partition waits for a worker that cannot run it."""
        began = time.monotonic()
        gc.disable()  # nothing that is loaded is garbage
        await self._agents.retrying(self._replica.catch_up)
        shared = self._replica.shared
        await shared.run(self._warm_up)
        gc.freeze()  # a pass over all that has been loaded would stall every stage
        gc.enable()
        self.rebuilt, seconds = True, time.monotonic() - began
        self._metrics.rebuild_seconds.set(seconds)
        records = self._replica.records_read
        log.info("Rebuilt the view from %d changelog records in %.1f s", records, seconds)
        app = self._agents.app
        await self._agents.retrying(self._cluster.workers)  # until the group has a coordinator
        await app.start()
        raise await app.until_crashed()

    def _warm_up(self) -> None:
        """Build and load what the first batch otherwise would, with queries waiting."""
        view = self.worker.view
        view.item_index.nearest(view.catalogue.vectors[:1], 1)
        answers([standing_query("", DEFAULT_K)], self.worker)

    async def _caught_up(self) -> bool:
        try:
            await asyncio.wait_for(self._replica.catch_up(), _PROBE_SECONDS)
        except BROKER_ERRORS:
            return False
        return True


def _first(errors: BaseException) -> BaseException:
    return _first(errors.exceptions[0]) if isinstance(errors, BaseExceptionGroup) else errors

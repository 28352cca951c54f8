"""One worker's life: rebuild the view, join the group, run until told to stop, drain."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Forgotten
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.http.node import UnavailableError
from tidemem.streams.kafka.agents import Agents
from tidemem.streams.kafka.cluster import WORKERS, Cluster
from tidemem.streams.kafka.connection import BROKER_ERRORS
from tidemem.streams.kafka.fence import require_fencing
from tidemem.streams.kafka.forget import forget_with
from tidemem.streams.kafka.leftovers import Leftovers
from tidemem.streams.kafka.replica import Replica
from tidemem.streams.kafka.sender import Sender
from tidemem.streams.kafka.status import read_status
from tidemem.streams.lag import Lag
from tidemem.streams.shared_view import OvertakenError
from tidemem.streams.stage import Send, Topic
from tidemem.streams.tools import Tools, warm_up

_PROBE_SECONDS = 2.0
_SCRAPE_SECONDS = 5.0
_ACCEPT_SECONDS = 10.0

_T = TypeVar("_T")

log = logging.getLogger(__name__)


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
        self.tools, self._cluster, self._replica, self._sender = tools, cluster, replica, sender
        self.metrics = metrics = Metrics(shared.view, settings, tools.account, tools.lms)
        self.lm_outage = tools.lms.outage
        self._stopping = self.rebuilt = False
        self.worker = tools.worker(shared, settings, metrics)
        replica.watching = metrics.activity.watching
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

    async def lag(self) -> dict[Topic, Lag] | None:
        with suppress(InputError, *BROKER_ERRORS):
            return (await asyncio.wait_for(read_status(self._cluster), _SCRAPE_SECONDS)).lag
        return None

    async def scrape(self) -> bytes:
        return self.metrics.scrape(await self.lag())

    async def accept(self, sends: Sequence[Send]) -> None:
        delivery = self._sender.deliver(self._sender.parcel_of_sends(sends))
        try:
            await asyncio.wait_for(delivery, _ACCEPT_SECONDS)
        except BROKER_ERRORS as error:
            raise UnavailableError(
                f"the broker did not confirm the records ({error!r}); send them all again"
            ) from None

    async def forget(self, user_id: str, until: float | None) -> tuple[Forgotten, bool] | None:
        try:
            return await forget_with(self._cluster, self._replica, user_id, until, log.debug)
        except BROKER_ERRORS as error:
            raise UnavailableError(f"the broker failed ({error!r}); ask again") from None

    async def _join(self) -> None:
        """The view comes first, so that no partition waits for a worker that cannot run it."""
        began = time.monotonic()
        gc.disable()  # nothing that is loaded is garbage
        await self._agents.retrying(self._replica.catch_up)
        shared = self._replica.shared
        await shared.run(partial(warm_up, self.worker))
        gc.freeze()  # a pass over all that has been loaded would stall every stage
        gc.enable()
        self.rebuilt, seconds = True, time.monotonic() - began
        self.metrics.rebuild_seconds.set(seconds)
        records = self._replica.records_read
        log.info("Rebuilt the view from %d changelog records in %.1f s", records, seconds)
        app = self._agents.app
        await self._agents.retrying(self._cluster.workers)  # until the group has a coordinator
        await require_fencing(self._cluster, self._cluster.name(WORKERS))
        await app.start()
        raise await app.until_crashed()

    async def _caught_up(self) -> bool:
        try:
            await asyncio.wait_for(self._replica.catch_up(), _PROBE_SECONDS)
        except BROKER_ERRORS:
            return False
        return True


def _first(errors: BaseException) -> BaseException:
    return _first(errors.exceptions[0]) if isinstance(errors, BaseExceptionGroup) else errors

"""A worker's life: load the shared state, join the group, run until told to stop, and drain."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Forgotten
from tidemem.state.owned.exposures import Tallies
from tidemem.streams.http.answering import RequestBatcher
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.http.node import ReadRequest, ReadResult, UnavailableError
from tidemem.streams.kafka.cluster import Cluster, as_input_error
from tidemem.streams.kafka.codec import Pair
from tidemem.streams.kafka.connection import BROKER_ERRORS, ignoring_outages, is_retriable
from tidemem.streams.kafka.forget import forget_with
from tidemem.streams.kafka.manifest import Manifest
from tidemem.streams.kafka.partitioner import partition_of_id
from tidemem.streams.kafka.rpc import RpcClient, RpcServer, open_rpc_client
from tidemem.streams.kafka.rpc_requests import (
    CancelModelCalls,
    GetTallies,
    PlanErasure,
    ReadUser,
    RowsRequest,
    RpcRequest,
    SearchUsers,
)
from tidemem.streams.kafka.sender import Sender, open_sender
from tidemem.streams.kafka.shared.partial_view import PartialView
from tidemem.streams.kafka.shared.shared_log import SharedLog, open_shared_log
from tidemem.streams.kafka.status import read_lag
from tidemem.streams.kafka.topics import watch_topics
from tidemem.streams.kafka.worker.agents import Agents
from tidemem.streams.kafka.worker.batches import WorkerParts
from tidemem.streams.kafka.worker.disk import Disk, claim_disk
from tidemem.streams.kafka.worker.erasing import ErasureReader, rows_for
from tidemem.streams.kafka.worker.erasure_cleanup import ErasureCleanup
from tidemem.streams.kafka.worker.faust_app import App
from tidemem.streams.kafka.worker.rebalancing import RebalanceListener
from tidemem.streams.kafka.worker.transactions import require_transactions
from tidemem.streams.kafka.worker.upkeep import Upkeep
from tidemem.streams.lag import Lag
from tidemem.streams.loop import PartitionsRevokedError
from tidemem.streams.placing import place_items
from tidemem.streams.retention import covering_expired, sweep
from tidemem.streams.stage import Send, Topic
from tidemem.streams.stages.erase import erasure_of
from tidemem.streams.tasks import running
from tidemem.streams.tools import Tools, warm_up
from tidemem.streams.view_lock import StaleGenerationError

_PROBE_SECONDS = 2.0
_SCRAPE_SECONDS = 5.0
_ACCEPT_SECONDS = 10.0
_HURRY_SECONDS = 2.0

_T = TypeVar("_T")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class WorkerOptions:
    data: Path
    linger_seconds: float
    session_seconds: float
    standbys: int


@asynccontextmanager
async def open_node(
    cluster: Cluster, manifest: Manifest, settings: Settings, tools: Tools, options: WorkerOptions
) -> AsyncIterator["KafkaNode"]:
    async with AsyncExitStack() as opened:
        enter = opened.enter_async_context
        disk = opened.enter_context(claim_disk(options.data, manifest.identity))
        app = App(
            cluster.connection,
            disk.folder,
            session_seconds=options.session_seconds,
            standbys=options.standbys,
        )
        view = PartialView(manifest.dimension, settings, manifest.partitions, app.store)
        shared_log = await enter(open_shared_log(cluster, view))
        sender = await enter(open_sender(cluster))
        rpc = await enter(open_rpc_client(cluster, sender))
        calls = await enter(cluster.connection.consumer(auto_offset_reset="latest"))
        rpc_server = RpcServer(cluster, sender, calls)
        yield KafkaNode(cluster, app, disk, shared_log, sender, rpc, rpc_server, tools, options)


class KafkaNode:
    """The `Node` of a worker."""

    def __init__(
        self,
        cluster: Cluster,
        app: App,
        disk: Disk,
        shared_log: SharedLog,
        sender: Sender,
        rpc: RpcClient,
        rpc_server: RpcServer,
        tools: Tools,
        options: WorkerOptions,
    ) -> None:
        view = self._view = shared_log.view
        self.tools, self._cluster, self._app, self._log = tools, cluster, app, shared_log
        self._sender, self._rpc, self._rpc_server, self._options = sender, rpc, rpc_server, options
        self.metrics = metrics = Metrics(view, view.settings, tools.account, tools.lms)
        self.lm_outage = tools.lms.outage
        self._stopping = self.rebuilt = False
        self._stale_until, cluster.count_retry = 0, metrics.broker_retries.inc
        self._cleanup = ErasureCleanup(cluster, shared_log, self._ask, sender, tools)
        self.context = tools.context(shared_log.lock, view.settings, metrics)
        self._answering = RequestBatcher(self)
        self._listener = RebalanceListener(app, cluster, shared_log, metrics)
        self._upkeep = Upkeep(cluster, shared_log, self._listener, disk)
        self._listener.on_serving, self._owned = rpc_server.answer_for, self._listener.ownership
        # Every worker counts every event, and the owner scores it.
        self._owned.on_stored = shared_log.on_copies = partial(
            metrics.activity.watching, counts=False
        )
        erasure_reader = ErasureReader(cluster, view.forgotten, self._ask)
        parts = (self.context, cluster, shared_log, sender, self._listener, erasure_reader, metrics)
        self._agents = Agents(app, WorkerParts(*parts, app.pace), options.linger_seconds)

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set. A failure sets it too."""
        try:
            async with running(self._log.follow(), self._join()):
                await stop.wait()
                self._stopping = True
                log.info("Finishing the transaction in hand")
                await self._agents.drain()
        finally:
            stop.set()
            # Leaving the group hands the partitions over now, not after the session times out.
            if self._app.started:
                await self._app.stop()
            await self._listener.lease.close()

    async def unready(self) -> str | None:
        if self._stopping:
            return "the worker is stopping"
        if not self.rebuilt:
            return "the shared state is being loaded"
        if not self._listener.joined:
            return "the worker is joining its group, and recovering its tables"
        is_following = await self._in_time(self._log.load())
        return None if is_following else "the view cannot catch up with the broker"

    async def read(self, work: Callable[[], _T], users: Collection[str] = ()) -> tuple[_T, bool]:
        def with_users() -> _T:
            with self._view.holding(users):
                return work()

        while True:
            is_current = await self._caught_up()
            with suppress(StaleGenerationError):
                return await self._log.lock.run(with_users), is_current

    async def answer(self, question: ReadRequest) -> ReadResult:
        """Answer from the user's owner or, while the broker is down, from a standby here."""
        user_id = question.query.user_id
        home = partition_of_id(user_id, self._view.partitions)
        with suppress(PartitionsRevokedError):
            if not user_id or self._owned.serves(home):
                return await self._answering.answer(question)
        with as_input_error(self._cluster.connection), ignoring_outages("A call"):
            patience = 2 * self._options.session_seconds
            return await self._rpc.call(home, ReadUser(question), ReadResult, patience)
        with suppress(PartitionsRevokedError):
            if self._app.store.holds(home):
                return ReadResult((await self._answering.answer(question)).json, is_current=False)
        raise UnavailableError("the broker does not answer, and another worker has that user")

    async def users_starting(self, prefix: str, count: int) -> list[str]:
        found = await self._ask_every_owner(SearchUsers(prefix, count), list[str])
        if None in found:
            raise UnavailableError(f"the owner of partition {found.index(None)} does not answer")
        return sorted(user_id for ids in found for user_id in ids or ())[:count]

    async def tallies(self) -> list[Tallies | None]:
        return await self._ask_every_owner(GetTallies(), Tallies)

    async def lag(self) -> dict[Topic, Lag] | None:
        try:
            lag = await asyncio.wait_for(read_lag(self._cluster), _SCRAPE_SECONDS)
        except (InputError, *BROKER_ERRORS) as error:
            log.warning("The lag cannot be read: %r", error)
            return None
        return self._cleanup.pending.added_to(lag)

    async def scrape(self) -> bytes:
        return self.metrics.scrape(await self.lag())

    async def accept(self, sends: Sequence[Send]) -> None:
        try:
            await asyncio.wait_for(self._sender.publish(sends), _ACCEPT_SECONDS)
        except BROKER_ERRORS as error:
            raise _failed("confirm the records", error, "send them all again") from None

    async def forget(self, user_id: str, until: float | None) -> tuple[Forgotten, bool] | None:
        asking = (self._cluster, self._sender, self._rpc)
        try:
            return await forget_with(*asking, user_id, until, log.debug)
        except BROKER_ERRORS as error:
            raise _failed("take the erasure", error, "ask again") from None

    async def _join(self) -> None:
        """Load the shared state, and then join the group, so that no partition waits for that."""
        began, shared_log, app = time.monotonic(), self._log, self._app
        gc.disable()  # nothing that is loaded is garbage
        await self._cluster.retrying(shared_log.load)
        await shared_log.lock.run(partial(warm_up, self.context))
        gc.freeze()  # a pass over all that has been loaded would stall every stage
        gc.enable()
        shared_log.on_events = self.metrics.activity.count_events
        self.rebuilt, seconds = True, time.monotonic() - began
        self.metrics.rebuild_seconds.set(seconds)
        log.info(
            "Loaded the shared state of %d items in %.1f s", len(self._view.catalogue), seconds
        )
        await self._cluster.retrying(self._cluster.workers)  # until the group has a coordinator
        await require_transactions(self._cluster)
        async with running(
            self._agents.run(),
            self._listener.run(),
            self._upkeep.trim_regularly(),
            self._upkeep.write_checkpoints(),
            self._rpc_server.run(self._handle),
            self._cluster.retrying(self._cleanup.clear_caches),
            self._cluster.retrying(partial(self._cleanup.rewrite_tables, self._owned)),
            sweep(self.context, self._served, self._expired, self._delete),
            place_items(shared_log.lock),
            watch_topics(self._cluster),
            app.start(),
        ):
            raise await app.until_crashed()

    def _served(self) -> list[int]:
        return list(filter(self._owned.serves, range(self._view.partitions)))

    async def _expired(self, partition: int, horizon: float) -> list[Send]:
        with suppress(PartitionsRevokedError):  # its next owner sweeps it
            return await asyncio.to_thread(self._app.store.expired, partition, horizon)
        return []

    async def _delete(self, sends: list[Send]) -> None:
        await self._cluster.retrying(partial(self._sender.publish, sends))
        await self._cluster.retrying(partial(self._cluster.barrier, {s.topic for s in sends}))

    async def _handle(self, partition: int, body: bytes) -> object:
        """Answer a call to one of this worker's partitions."""
        asked, lease = msgspec.msgpack.decode(body, type=RpcRequest), self._owned.lease
        if lease is None or not self._owned.serves(partition):
            raise PartitionsRevokedError
        if isinstance(asked, ReadUser):
            return await self._answering.answer(asked.question)
        if isinstance(asked, SearchUsers):
            return self._app.store.users_starting(partition, asked.prefix, asked.count)
        if isinstance(asked, GetTallies):
            return self._app.store.tallies(partition)
        if isinstance(asked, CancelModelCalls):
            with self.tools.lms.hurried():
                await asyncio.sleep(_HURRY_SECONDS)
            return None
        await lease.confirm()  # what an erasure goes by must not come from a replaced worker
        if isinstance(asked, PlanErasure):
            until = covering_expired(asked.until, self.context)
            find = partial(erasure_of, asked.user_id, self._view, until)
            erasure, _ = await self.read(find, [asked.user_id])
            forgotten = self._view.forgotten
            return erasure, forgotten.of(asked.user_id), bool(forgotten.under_way)
        return await asyncio.to_thread(lambda: list(rows_for(asked, self._app.store, partition)))

    async def _ask(self, partition: int, asked: RowsRequest) -> list[Pair]:
        return await self._cluster.retrying(partial(self._rpc.call, partition, asked, list[Pair]))

    async def _ask_every_owner(self, asked: RpcRequest, answer: type[_T]) -> list[_T | None]:
        """Return the answers by partition, with None where none comes soon."""

        async def ask(partition: int) -> _T | None:
            with suppress(UnavailableError), ignoring_outages("A call"):
                return await self._rpc.call(partition, asked, answer, _PROBE_SECONDS)
            return None

        return await asyncio.gather(*map(ask, range(self._view.partitions)))

    async def _caught_up(self) -> bool:
        """Try briefly to catch up, and return whether the view is current.

        After one wait in vain, as for a dead worker's transaction, reads wait no more for it.
        """
        if self._log.followed.offset < self._stale_until:
            return False
        if not (is_current := await self._in_time(self._listener.catch_up())):
            self._stale_until = self._log.known_end
        return is_current

    async def _in_time(self, catching_up: Awaitable[None]) -> bool:
        try:
            await asyncio.wait_for(catching_up, _PROBE_SECONDS)
        except BROKER_ERRORS as error:
            log.warning("The view may be stale: %r", error)
            return False
        return True


def _failed(step: str, error: Exception, retry: str) -> UnavailableError:
    cure = retry if is_retriable(error) else f"correct its topics or permissions, and {retry}"
    return UnavailableError(f"the broker did not {step} ({error!r}); {cure}")

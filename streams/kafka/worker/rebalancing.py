"""Taking partitions over after a rebalance, and handing them back before the next."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from aiokafka import TopicPartition

from tidemem.schemas.errors import InputError
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.codec import NO_ROW
from tidemem.streams.kafka.sender import ProduceBatch
from tidemem.streams.kafka.shared.shared_log import SharedLog
from tidemem.streams.kafka.topics import INTERNAL, SHARED
from tidemem.streams.kafka.worker.faust_app import App, Assignment
from tidemem.streams.kafka.worker.lease import PartitionLease
from tidemem.streams.kafka.worker.ownership import Ownership
from tidemem.streams.kafka.worker.positions import Positions
from tidemem.streams.loop import PartitionsRevokedError

_POLL_SECONDS = 0.02

log = logging.getLogger(__name__)


class RebalanceListener:
    """Gives each assignment a lease, and recovers its partitions before they are read."""

    def __init__(self, app: App, cluster: Cluster, shared_log: SharedLog, metrics: Metrics) -> None:
        self.ownership, self.joined = Ownership(app.store, shared_log, app.changelog), False
        self.on_serving: Callable[[Collection[int]], object] = len
        self._app, self._cluster, self._log, self._metrics = app, cluster, shared_log, metrics
        self.lease, self.positions = self._new_lease(()), Positions(cluster)
        self._assignments = asyncio.Queue[tuple[PartitionLease, Positions, Assignment]]()
        (self._shared,) = cluster.partitions(SHARED)

    async def run(self) -> None:
        """Take over each new assignment, until cancelled."""
        while True:
            handed = await self._assignments.get()
            with suppress(PartitionsRevokedError):  # another rebalance has begun
                await self._take_over(*handed)

    def assigned(self, assignment: Assignment) -> None:
        self.lease, self.positions = self._new_lease(assignment.streams), Positions(self._cluster)
        self._assignments.put_nowait((self.lease, self.positions, assignment))

    async def let_go(self) -> None:
        """Finish the transaction in hand, and stop serving the partitions."""
        self.on_serving(())
        self.ownership.lease = None
        await self.lease.end(self.positions.unsaved)
        self.ownership.give_up()

    async def catch_up(self) -> None:
        """Return when the view and the tables hold all that was committed before this call."""
        await self._log.catch_up()
        await self.lease.settle()
        own = self.lease.written.get(self._shared, 0)
        await self._log.until(lambda: self._log.followed.offset >= own)

    def _new_lease(self, partitions: Collection[TopicPartition]) -> PartitionLease:
        commit, keep = self._app.commit_offsets, self.ownership.keep
        return PartitionLease(self._cluster, partitions, commit, keep)

    async def _take_over(
        self, lease: PartitionLease, positions: Positions, assignment: Assignment
    ) -> None:
        """Fence the last owner, let Faust recover the tables, and only then read the streams."""
        began, internal = time.monotonic(), set(map(self._cluster.name, INTERNAL))
        partitions = {tp.partition for tp in assignment.streams if tp.topic in internal}
        needed = {(topic, n) for topic in (*internal, self._app.changelog) for n in partitions}
        if not needed <= {*assignment.streams, *assignment.changelog}:
            log.warning("The broker did not list every topic; waiting for the next rebalance")
            return
        await lease.fence()
        async with lease.held():
            starts = await self._cluster.retrying(partial(positions.begin, assignment.streams))
        store, changelog = self._app.store, self._app.changelog
        # All that earlier owners committed lies before a record that this one commits.
        own = [tp for tp in assignment.changelog if tp.partition in partitions]
        marks: ProduceBatch = {tp: [NO_ROW] for tp in (*own, self._shared)}
        await lease.begin(starts, positions.unsaved() | marks)
        ends = await self._cluster.retrying(partial(self._cluster.ends, assignment.changelog))
        ends |= {tp: lease.written[tp] for tp in own}
        if ahead := [tp for tp in own if store.end_of(tp.partition) >= ends[tp]]:
            raise InputError(
                f"{store.path} has rows that partition {ahead[0].partition} of {changelog} has "
                "lost. Restore a backup, or delete that folder to go on without them."
            )
        assignment.recover_to.set_result(ends)
        behind = sum(ends[changelog, number] - store.end_of(number) for number in partitions)
        async with lease.held():
            while any(store.end_of(number) < ends[changelog, number] for number in partitions):
                await asyncio.sleep(_POLL_SECONDS)
            await self._cluster.retrying(self.catch_up)
        await self.ownership.take_up(lease, partitions)
        self.on_serving(partitions)
        await self._app.start_streams(assignment, starts)
        self.joined, seconds = True, time.monotonic() - began
        self._metrics.recovery_seconds.set(seconds)
        standbys = sorted({tp.partition for tp in ends} - partitions)
        ready = "Ready, with partitions %s and standbys %s; recovered %d offsets in %.1f s"
        log.info(ready, sorted(partitions), standbys, behind, seconds)

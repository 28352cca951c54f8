"""A worker's right to write for its partitions, from one rebalance to the next.

Each commit names the producer that writes for those partitions, and the group refuses the commit of
a worker that it has replaced. So a successor finds every producer that may still write, and fences
it before reading anything. A worker that leaves in good order takes its name off.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from aiokafka import TopicPartition

from tidemem.schemas.tables import Write
from tidemem.streams.kafka.cluster import WORKERS, Cluster, Offsets
from tidemem.streams.kafka.connection import BROKER_ERRORS
from tidemem.streams.kafka.sender import ProduceBatch
from tidemem.streams.kafka.topics import CHANGELOG
from tidemem.streams.kafka.worker.transactions import Producer, fence, new_name, open_producer
from tidemem.streams.loop import PartitionsRevokedError

_RELEASE_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Transaction:
    outgoing: ProduceBatch = field(default_factory=lambda: defaultdict(list))
    offsets: Offsets = field(default_factory=dict)
    writes: list[Write] = field(default_factory=list)  # whose rows are in the batch
    ends: Offsets = field(default_factory=dict)  # of the batch, once its commit is asked for
    has_failed: bool = False
    is_committed: bool = False


class PartitionLease:
    """Commits transactions, one at a time, until the partitions move.

    `commit_to_group` takes offsets and a producer's name, and returns False if the partitions have
    moved. `keep` is given each committed transaction that has rows, before the next begins.
    """

    def __init__(
        self,
        cluster: Cluster,
        partitions: Collection[TopicPartition],
        commit_to_group: Callable[[Offsets, str], Awaitable[bool]],
        keep: Callable[[Transaction], Awaitable[None]],
    ) -> None:
        self._cluster, self._partitions, self._name = cluster, list(partitions), new_name(cluster)
        self._commit_to_group, self._keep = commit_to_group, keep
        self._producer: Producer | None = None
        self._opened = AsyncExitStack()
        self._committed: Offsets = {}
        self.written: Offsets = {}  # where its committed records end
        self._next, self._turn, self._settled = Transaction(), asyncio.Lock(), asyncio.Event()
        self._settled.set()
        self._waits: set[asyncio.Timeout] = set()
        self.is_over = False

    async def fence(self) -> None:
        """Abort the open transactions of earlier owners, and let them commit nothing more."""
        async with self.held():
            await self._cluster.retrying(self._fence)

    async def begin(self, starts: Offsets, first: ProduceBatch) -> None:
        self._committed = dict(starts)
        if starts:
            await self.commit(first)

    def require(self) -> None:
        if self.is_over:
            raise PartitionsRevokedError

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Cancel the block when the lease ends. A revocation within the block ends the lease."""
        self.require()
        self._waits.add(wait := asyncio.timeout(None))
        try:
            async with wait:
                yield
        except TimeoutError:
            if not wait.expired():  # the block's own, and so a failure
                raise
            raise PartitionsRevokedError from None
        except PartitionsRevokedError:
            self.is_over = True
            raise
        finally:
            self._waits.discard(wait)

    async def commit(
        self, outgoing: ProduceBatch, offsets: Offsets | None = None, writes: Sequence[Write] = ()
    ) -> Offsets:
        """Commit the records and offsets, and return the next offset in each partition written to.

        Callers that wait for the transaction in hand share the next one.
        """
        self.require()
        own = self._next
        for tp, messages in outgoing.items():
            own.outgoing[tp] += messages
        own.offsets |= offsets or {}
        own.writes += writes
        async with self._turn:
            if own is self._next and not self.is_over:
                self._next = Transaction()
                await self._complete(own)
        if not own.is_committed:
            raise PartitionsRevokedError
        return own.ends

    async def confirm(self) -> None:
        """Raise unless the partitions are still this worker's."""
        await self.commit({})

    async def settle(self) -> None:
        """Return when the tables have all that others can know to be committed."""
        await self._settled.wait()

    async def end(self, last: Callable[[], ProduceBatch]) -> None:
        """Finish the transaction in hand. If the broker is slow, the successor fences instead."""
        was_over, self.is_over = self.is_over, True
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)
        async with self._turn:
            with suppress(PartitionsRevokedError, *BROKER_ERRORS):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    if self._producer and not was_over:
                        await self._attempt(Transaction(last()))
                        await self._commit_as("", self._committed)
            self._settled.set()
            await self.close()

    async def close(self) -> None:
        self._producer = None
        with suppress(*BROKER_ERRORS):  # it would wait for a broker that is down
            await asyncio.wait_for(self._opened.aclose(), _RELEASE_SECONDS)

    async def _fence(self) -> None:
        found = await self._cluster.commits(self._partitions, WORKERS) if self._partitions else {}
        for name in {commit.metadata for commit in found.values()} - {""}:
            log.warning("Fencing %s, which did not hand its partitions over", name)
            await fence(self._cluster, name)

    async def _complete(self, own: Transaction) -> None:
        try:
            try:
                await self._attempt(own)
            except BROKER_ERRORS as error:  # a new producer may cure it at once
                log.info("A transaction failed, and is tried again: %r", error)
                await self._cluster.retrying(partial(self._attempt, own))
            self._committed |= own.offsets
            self.written |= own.ends
            if own.writes:
                await self._keep(own)
            own.is_committed = True
        except BaseException:
            self.is_over = True  # a later commit would skip these records
            raise
        finally:
            self._settled.set()

    async def _attempt(self, own: Transaction) -> None:
        try:
            if self._producer is None and await self._open(own):
                await self.close()  # the group has not been asked
            elif self._producer and own.outgoing:
                own.ends = await self._producer.send(own.outgoing, own.offsets)
                self._settled.clear()
                await self._producer.commit()
            else:
                await self._commit_as(self._name, own.offsets or self._committed)
        except BROKER_ERRORS:
            own.has_failed = True
            await self.close()
            raise

    async def _open(self, own: Transaction) -> bool:
        """Open the producer, and return whether a failed attempt had in fact committed.

        A producer is used only if the group, asked after it was opened, still has this worker.
        """
        producer = await self._opened.enter_async_context(open_producer(self._cluster, self._name))
        # A broker that had forgotten the old producer may have taken its records after the abort.
        await producer.abort_on(own.outgoing if own.has_failed else ())
        if own.ends and await self._was_committed(own):
            return True
        own.ends = {}
        await self._commit_as(self._name, self._committed)
        self._producer = producer
        return False

    async def _was_committed(self, own: Transaction) -> bool:
        """Return whether the broker has the transaction's last rows or, with none, its offsets."""
        changelog = self._cluster.name(CHANGELOG)
        # Other topics have other writers, whose open transactions would hold up the read.
        lasts = {tp: range(end - 1, end) for tp, end in own.ends.items() if tp.topic == changelog}
        if lasts or not own.offsets:
            return await self._cluster.has_records(lasts)
        found = await self._cluster.commits(list(own.offsets), WORKERS)
        return all(found[tp] == (at, self._name) for tp, at in own.offsets.items())

    async def _commit_as(self, name: str, offsets: Offsets) -> None:
        if not await self._commit_to_group(dict(offsets), name):
            log.warning("Its partitions moved, so this worker drops the batches in hand")
            raise PartitionsRevokedError

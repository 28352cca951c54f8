"""Clearing a worker's caches, indexes and files after an erasure."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from tidemem.inference.reply_cache import forget_replies, receipts_in, users_in
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Erasure
from tidemem.schemas.tables import ERASER, Forgotten, user_hash
from tidemem.streams.cleanup import CACHES, TABLES, CleanupFailures
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.codec import NO_ROW
from tidemem.streams.kafka.sender import Sender
from tidemem.streams.kafka.shared.shared_log import SharedLog
from tidemem.streams.kafka.topics import CHANGELOG, INTERNAL, LOGS
from tidemem.streams.kafka.worker.erasing import AskForRows, with_events
from tidemem.streams.kafka.worker.lease import PartitionLease
from tidemem.streams.kafka.worker.ownership import Ownership
from tidemem.streams.kafka.worker.tables import RocksStore
from tidemem.streams.kafka.worker.transactions import write_markers
from tidemem.streams.loop import PartitionsRevokedError
from tidemem.streams.stage import Send, Topic
from tidemem.streams.tools import Tools
from tidemem.streams.view_lock import StaleGenerationError

_REST_SECONDS = 3600.0
_POLL_SECONDS = 0.5
_REST_PER_SECOND, _LONGEST_REST_SECONDS = 10, 3600.0  # after a rewrite

log = logging.getLogger(__name__)


class ErasureCleanup:
    """Clears a worker's caches and rewrites its tables, in two loops.

    Both begin with the erasures that this worker was not running for.
    """

    def __init__(
        self, cluster: Cluster, log: SharedLog, ask: AskForRows, sender: Sender, tools: Tools
    ) -> None:
        self.pending = CleanupFailures()
        self._cluster, self._log, self._sender, self._tools = cluster, log, sender, tools
        self._view, self._ask = log.view, ask
        self._cleared = 0  # the generation

    async def rewrite_tables(self, ownership: Ownership) -> None:
        """Get erased rows out of RocksDB's files, spending at most a tenth of the time on it."""
        forgotten, cleanup = self._view.forgotten, self.pending
        while True:
            await self._log.until(lambda: bool(forgotten.generation) and not forgotten.under_way)
            began = time.monotonic()
            if ownership.lease:
                with suppress(PartitionsRevokedError), cleanup.clearing(TABLES):
                    await self._rewrite(ownership.store, ownership.lease, forgotten.generation)
            rest = min(_REST_PER_SECOND * (time.monotonic() - began), _LONGEST_REST_SECONDS)
            least = cleanup.retry_seconds if TABLES in cleanup.failures else _POLL_SECONDS
            await asyncio.sleep(max(rest, least))

    async def clear_caches(self) -> None:
        """Clear this worker's caches after each erasure, and close old segments every hour."""
        forgotten, cleanup = self._view.forgotten, self.pending

        def has_ended(generation: int) -> bool:
            return forgotten.generation != generation

        while True:
            generation = forgotten.generation
            await self._log.catch_up()
            if generation != self._cleared:
                with suppress(StaleGenerationError), cleanup.clearing(CACHES):
                    await self._clear_own(generation)
            if forgotten.under_way:
                await self._ask_again()
            if generation:
                await close_segments(self._cluster, self._sender)
            rest = cleanup.retry_seconds if CACHES in cleanup.failures else _REST_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._log.until(partial(has_ended, generation)), rest)

    async def _rewrite(self, store: RocksStore, lease: PartitionLease, generation: int) -> None:
        held = (tp for tp in self._cluster.partitions(CHANGELOG) if store.holds(tp.partition))
        if not (due := [tp for tp in held if store.rewritten_in(tp.partition) != generation]):
            return
        for (_, number), end in (await self._cluster.ends(due)).items():
            while number not in store.writing and store.end_of(number) < end:  # a standby is behind
                lease.require()
                await asyncio.sleep(_POLL_SECONDS)
            lease.require()
            await asyncio.to_thread(store.rewrite, number, generation)
        log.info("Rewrote this worker's tables after an erasure")

    async def _ask_again(self) -> None:
        """Queue each unfinished erasure again, in case its record expired unread."""
        markers = list(self._view.forgotten.under_way.values())
        sends = [Send(Topic.ERASURES, ERASER, Erasure(m.user_hash, m.until)) for m in markers]
        await self._sender.publish(sends)

    async def _clear_own(self, generation: int) -> None:
        """Purge the vector indexes and the reply cache."""
        lock, view = self._log.lock, self._view

        def look() -> list[Forgotten]:
            lock.require_generation(generation)
            view.memory.purge_indexes()
            return list(view.forgotten.rows.values())

        markers = await lock.run(look)
        # A reply that is still on its way would be cached after the rest had gone.
        with self._tools.lms.hurried():
            await lock.until_no_model_is_awaited(since_before=generation)
        await self._forget_replies(markers)
        self._cleared = generation

    async def _forget_replies(self, markers: list[Forgotten]) -> None:
        prefix, cache = self._cluster.connection.prefix, self._tools.cache
        had = await asyncio.to_thread(receipts_in, cache)
        every = {stable_id(prefix, m.user_hash, m.until, m.changes): m for m in markers}
        due = {receipt: marker for receipt, marker in every.items() if receipt not in had}
        if not due:
            return
        hashes = {marker.user_hash for marker in due.values()}
        suspects: set[str] = set()
        # The replies that carried a word from one user to another may be in other workers' caches.
        if any(marker.spread for marker in due.values()):
            cached = await asyncio.to_thread(users_in, cache)
            suspects = await with_events(cached, self._ask, self._view.partitions)
        await asyncio.to_thread(
            forget_replies, cache, lambda u: u in suspects or user_hash(u) in hashes, due
        )
        if any(marker.done for marker in due.values()):
            log.info("Cleared this worker's indexes and reply cache after an erasure")


async def close_segments(cluster: Cluster, sender: Sender) -> None:
    """Write to each partition, since a broker cleans a segment only once a write has closed it."""
    await sender.deliver({tp: [NO_ROW] for tp in cluster.partitions(CHANGELOG)})
    await write_markers(cluster, cluster.partitions(*INTERNAL, *LOGS))

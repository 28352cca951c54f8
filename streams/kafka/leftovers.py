"""What an erasure leaves to each worker: its own cache, indexes and files, and quiet topics."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tidemem.inference.reply_cache import forget_replies, receipts_in
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Erasure
from tidemem.schemas.tables import ERASER, Forgotten, Table, Write, user_hash
from tidemem.streams.kafka.cluster import WORKERS, Cluster
from tidemem.streams.kafka.codec import encode_write
from tidemem.streams.kafka.fence import fence
from tidemem.streams.kafka.sender import Sender
from tidemem.streams.kafka.shared_log import SharedLog
from tidemem.streams.kafka.tables import Store
from tidemem.streams.kafka.tenure import EvictedError
from tidemem.streams.kafka.topics import CHANGELOG, INTERNAL, LOGS
from tidemem.streams.shared_view import OvertakenError
from tidemem.streams.stage import Send, Topic

_REST_SECONDS = 3600.0
_REST_PER_SECOND = 10  # of compaction
_POLL_SECONDS = 0.05
_NOBODY = Write(Table.FORGOTTEN, ("",), None)

log = logging.getLogger(__name__)


class Leftovers:
    def __init__(
        self, cluster: Cluster, log: SharedLog, store: Store, sender: Sender, cache: Path
    ) -> None:
        self._cluster, self._log, self._sender, self._cache = cluster, log, sender, cache
        self._view, self._store = log.view, store
        self._cleared = 0  # the era

    async def clear(self) -> None:
        """Until cancelled. It begins with the erasures that this worker was not there for."""
        forgotten = self._view.forgotten
        while True:
            era = forgotten.era
            await self._log.catch_up()
            if era != self._cleared:
                with suppress(OvertakenError):
                    await self._clear_own(era)
            if forgotten.under_way:
                await self._ask_again()
            if era:
                await close_segments(self._cluster, self._sender)
            with suppress(TimeoutError):
                moved_on = self._log.until(lambda: forgotten.era != self._cleared)
                await asyncio.wait_for(moved_on, _REST_SECONDS)

    async def compact(self, is_serving: Callable[[], bool]) -> None:
        """Until cancelled. It rewrites all of the tables' files, so it rests in between."""
        forgotten, mark = self._view.forgotten, self._store.path / "compacted-in-era"
        while True:
            await self._log.until(lambda: bool(forgotten.era) and not forgotten.under_way)
            era, began = forgotten.era, time.monotonic()
            if is_serving() and not (mark.exists() and mark.read_text() == str(era)):
                with suppress(EvictedError):
                    await self._until_standbys_have_it(is_serving)
                    began = time.monotonic()
                    await asyncio.to_thread(self._store.compact)
                    mark.write_text(str(era))
                    log.info("Rewrote this worker's tables after an erasure")
            rest = min(_REST_PER_SECOND * (time.monotonic() - began), _REST_SECONDS)
            await asyncio.sleep(max(rest, 10 * _POLL_SECONDS))

    async def _until_standbys_have_it(self, is_serving: Callable[[], bool]) -> None:
        store, partitions = self._store, self._cluster.partitions(CHANGELOG)
        followed = [tp for tp in partitions if store.holds(tp.partition)]
        for tp, end in (await self._cluster.ends(followed)).items():
            while tp.partition not in store.writing and store.end_of(tp.partition) < end:
                await asyncio.sleep(_POLL_SECONDS)
        if not is_serving():
            raise EvictedError

    async def _ask_again(self) -> None:
        """Had the request expired unread, notes would wait for its erasure for ever."""
        markers = list(self._view.forgotten.under_way.values())
        sends = [Send(Topic.ERASURES, ERASER, Erasure(m.user_hash, m.until)) for m in markers]
        await self._sender.deliver(self._sender.parcel_of_sends(sends))

    async def _clear_own(self, era: int) -> None:
        shared, view = self._log.shared, self._view

        def look() -> list[Forgotten]:
            shared.require_era(era)
            view.memory.purge_indexes()
            return list(view.forgotten.rows.values())

        markers = await shared.run(look)
        # A reply that is still on its way would be cached after the rest had gone.
        while await shared.run(lambda: shared.awaits_a_model_since_before(era)):
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.to_thread(self._forget_replies, markers)
        self._cleared = era

    def _forget_replies(self, markers: list[Forgotten]) -> None:
        prefix, had = self._cluster.connection.prefix, receipts_in(self._cache)
        every = {stable_id(prefix, m.user_hash, m.until, m.changes): m for m in markers}
        due = {receipt: marker for receipt, marker in every.items() if receipt not in had}
        if not due:
            return
        hashes = {marker.user_hash for marker in due.values()}
        # The replies that carried a word from one user to another may be in other workers' caches.
        has_spread = any(marker.spread for marker in due.values())
        forget_replies(self._cache, lambda u: has_spread or user_hash(u) in hashes, due)
        if any(marker.done for marker in due.values()):
            log.info("Cleared this worker's indexes and reply cache after an erasure")


async def close_segments(cluster: Cluster, sender: Sender) -> None:
    """A broker cleans only closed segments, and closes an old one only when written to."""
    await sender.deliver({tp: [[encode_write(_NOBODY)]] for tp in cluster.partitions(CHANGELOG)})
    # Fencing nobody writes a marker, which no stage has to read.
    await fence(cluster, f"{cluster.name(WORKERS)}-{secrets.token_hex(8)}", (*INTERNAL, *LOGS))

"""A read view that follows the changelog. Nothing else changes it, not even its own worker."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from itertools import chain

from aiokafka import AIOKafkaConsumer, ConsumerRecord

from tidemem.operators.pruning.absorb import absorb
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Write
from tidemem.state.view import View
from tidemem.streams.kafka.cluster import Cluster, Offsets
from tidemem.streams.kafka.codec import NOTE_KEYS, decode_write
from tidemem.streams.kafka.manifest import Manifest
from tidemem.streams.kafka.topics import CHANGELOG, TOMBSTONE_SECONDS
from tidemem.streams.shared_view import SharedView


class Replica:
    def __init__(
        self, cluster: Cluster, shared: SharedView, settings: Settings, consumer: AIOKafkaConsumer
    ) -> None:
        self._settings = settings
        self.shared = shared
        self.records_read = 0
        self.watching: Callable[[Iterable[Write]], Iterable[Write]] = iter  # once it is rebuilt
        self._cluster = cluster
        self._consumer = consumer
        self._read_to: Offsets = dict.fromkeys(cluster.partitions(CHANGELOG), 0)
        self._positions = self._read_to  # up to which the view has it all
        self._moved = asyncio.Condition()
        self._current_at = time.time()
        consumer.assign(list(self._positions))

    async def follow(self) -> None:
        await self._rebuild()
        while True:
            fetched = await self._fetch()
            if fetched:
                await self.shared.run(partial(self._apply, fetched))
            await self._announce()

    async def catch_up(self) -> None:
        """Return when the view holds every write that was acknowledged before this call."""
        asked_at = time.time()
        ends = await self._cluster.ends(list(self._positions))
        await self.until(lambda: all(self._positions[tp] >= ends[tp] for tp in ends))
        if time.time() - self._current_at > TOMBSTONE_SECONDS:
            raise InputError(
                f"this worker has not followed {self._cluster.name(CHANGELOG)} for a day, and may "
                "have missed deletions; restart the worker, to rebuild its view"
            )
        self._current_at = max(self._current_at, asked_at)

    async def until(self, holds: Callable[[], bool]) -> None:
        async with self._moved:
            await self._moved.wait_for(holds)

    async def _rebuild(self) -> None:
        """Notes come last, so that of a note's many versions only the latest is decoded.

        Events are absorbed only then, and so in time order over all partitions.
        """
        notes: dict[bytes, ConsumerRecord] = {}
        while True:
            fetched = await self._fetch()
            others = []
            for record in fetched:
                if (record.key or b"").startswith(NOTE_KEYS):
                    notes[record.key] = record
                else:
                    others.append(record)
            await self.shared.run(partial(self.shared.view.apply, map(decode_write, others)))
            if all(at >= (self._consumer.highwater(tp) or 0) for tp, at in self._read_to.items()):
                break
        # Each is let go as it is applied, or the notes would be held twice.
        await self.shared.run(partial(self._apply, map(notes.pop, list(notes))))
        await self._announce()

    async def _fetch(self) -> list[ConsumerRecord]:
        # With no cap on the count, a fetch holds whole batches, and so whole changes.
        fetched = await self._consumer.getmany(timeout_ms=500)
        positions = {tp: await self._consumer.position(tp) for tp in self._positions}
        if any(positions[tp] < self._read_to[tp] for tp in positions):
            raise InputError(
                f"{self._cluster.name(CHANGELOG)} has lost records that this worker read; "
                "restart the worker, to rebuild its view from what is left"
            )
        self._read_to = positions
        self.records_read += sum(map(len, fetched.values()))
        return list(chain.from_iterable(fetched.values()))

    async def _announce(self) -> None:
        async with self._moved:
            self._positions = self._read_to
            self._moved.notify_all()

    def _apply(self, records: Iterable[ConsumerRecord]) -> None:
        self.shared.view.apply(self.watching(map(decode_write, records)))
        absorb(self.shared.view, self._settings)


@asynccontextmanager
async def open_replica(
    cluster: Cluster, shared: SharedView, settings: Settings
) -> AsyncIterator[Replica]:
    async with cluster.connection.consumer(fetch_max_wait_ms=250) as consumer:
        yield Replica(cluster, shared, settings, consumer)


async def read_view(cluster: Cluster, manifest: Manifest, advance: Callable[[int], None]) -> View:
    """The tables as they stand, for a reader that will not follow them."""
    view = View(manifest.dimension)
    async for record in cluster.read(await cluster.spans(CHANGELOG)):
        view.apply([decode_write(record)])
        advance(1)
    absorb(view, manifest.settings)
    return view

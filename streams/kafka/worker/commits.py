"""Committing the offsets of finished batches: at once, or together while batches come fast."""

import asyncio
from collections.abc import Awaitable, Callable

from tidemem.streams.kafka.cluster import Offsets

_GATHER_SECONDS = 0.25


class Commits:
    def __init__(self, commit: Callable[[Offsets], Awaitable[None]]) -> None:
        self._commit = commit
        self._due: Offsets = {}
        self._gathering = asyncio.Event()
        self._sending = asyncio.Lock()

    def soon(self, offsets: Offsets) -> None:
        self._due |= offsets
        self._gathering.set()

    async def now(self, offsets: Offsets) -> None:
        """With all that was gathered."""
        self._due |= offsets
        async with self._sending:
            due, self._due = self._due, {}
            if due:
                await self._commit(due)

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            await self._gathering.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self._gathering.clear()
            await self.now({})

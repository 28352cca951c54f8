"""The dead letters of `serve`, which stay in its data folder until they are dealt with."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import cast

from tidemem.schemas.messages import Envelope
from tidemem.streams.dead_letters import Dismissed, Retried, is_about
from tidemem.streams.http.node import Changes
from tidemem.streams.local.database import Queued
from tidemem.streams.local.journal import Journal
from tidemem.streams.local.stages import Stages
from tidemem.streams.stage import Send, Topic

_AT_ONCE = 1000


class DeadLetters:
    def __init__(self, journal: Journal, stages: Stages) -> None:
        self._journal, self._stages = journal, stages
        self._turn = asyncio.Lock()  # so that no letter is retried twice

    async def page(self, after: int, until: int | None) -> Changes:
        end = self._journal.last_id if until is None else until
        found = await self._read(after, end)
        reached = found[-1].id if len(found) == _AT_ONCE else max(end, after)
        return Changes([letter.record for letter in found], reached, end)

    async def retry(self) -> Retried:
        """Queue each letter's record again. One that is still bad becomes a new letter."""
        sent = incomplete = 0
        async with self._turn:
            async for letters in self._pages():
                whole = [letter for letter in letters if not letter.record.truncated]
                sends = [
                    Send(Topic(q.record.topic), q.key, Envelope(q.record.payload)) for q in whole
                ]
                await self._stages.send(sends, replacing=whole)
                sent += len(whole)
                incomplete += len(letters) - len(whole)
        return Retried(sent, incomplete)

    async def dismiss(self, only_of: Callable[[str], object] | None = None) -> Dismissed:
        """Delete every letter, or only those of the users whose ids pass a test."""
        count = 0
        async with self._turn:
            async for letters in self._pages(only_of):
                await self._stages.send([], replacing=letters)
                count += len(letters)
        return Dismissed(count)

    async def has_any_of(self, user_id: str) -> bool:
        return any([bool(letters) async for letters in self._pages(user_id.__eq__)])

    async def _pages(
        self, only_of: Callable[[str], object] | None = None
    ) -> AsyncIterator[list[Queued]]:
        """Yield the letters that there are now, and none that come meanwhile."""
        after, end = 0, self._journal.last_id
        while letters := await self._read(after, end):
            yield [
                q for q in letters if not only_of or is_about(cast(bytes, q.key), q.record, only_of)
            ]
            after = letters[-1].id

    async def _read(self, after: int, until: int) -> list[Queued]:
        reading = self._journal.after_storing(
            lambda data: data.dead_letters(after, until, _AT_ONCE)
        )
        return await asyncio.wrap_future(reading)

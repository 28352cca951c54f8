"""The life of `serve` on a data folder, and what its routes ask of it."""

import asyncio
import heapq
import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from tidemem.inference.cache import forget_user_text
from tidemem.inference.reply_cache import forget_replies
from tidemem.schemas.messages import Reflection
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import ERASER, CatalogueItem, Event, Forgotten, Table, user_hash
from tidemem.schemas.wire import Interaction, Item
from tidemem.state.owned.exposures import Tallies
from tidemem.state.view import View
from tidemem.streams.cleanup import CACHES, TABLES, CleanupFailures
from tidemem.streams.dead_letters import Dismissed, Retried
from tidemem.streams.http.answering import RequestBatcher
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.http.node import Changes, ReadRequest, ReadResult, UnavailableError
from tidemem.streams.lag import BEFORE_AN_ERASURE, FEEDS_NOTES, Lag
from tidemem.streams.local.database import Database
from tidemem.streams.local.dead_letters import DeadLetters
from tidemem.streams.local.journal import Journal
from tidemem.streams.local.stages import Stages
from tidemem.streams.placing import place_items
from tidemem.streams.retention import covering_expired, deletions, sweep
from tidemem.streams.stage import Send, Topic
from tidemem.streams.stages.erase import erasure_of, is_done
from tidemem.streams.tasks import running
from tidemem.streams.tools import Tools
from tidemem.streams.topology import TOPOLOGY
from tidemem.streams.view_lock import StaleGenerationError, ViewLock

_MOST_WAITING = 100_000  # records that need no language model
_CHANGES_AT_ONCE = 1000
_SCRUB_RETRY_SECONDS = 5.0
_AFTER_AN_ERASURE = (
    *(stage.source for stage in TOPOLOGY if stage.keyed_by and not stage.drop_forgotten),
    Topic.ERASURES,
    Topic.QUERIES,
    Topic.RERANKS,  # the way of the notice to subscribers
)

_T = TypeVar("_T")

log = logging.getLogger(__name__)


class LocalNode:
    """The `Node` of `serve`."""

    rebuilt = True  # the view is loaded before anything listens

    def __init__(self, journal: Journal, view: View, settings: Settings, tools: Tools) -> None:
        self.tools, self._journal, self._lock = tools, journal, ViewLock(view)
        self.metrics = Metrics(view, settings, tools.account, tools.lms)
        self.context = tools.context(self._lock, settings, self.metrics)
        self._stages = Stages(self.context, self._lock, journal, self.metrics)
        self._letters = DeadLetters(journal, self._stages)
        self._answering = RequestBatcher(self)
        self._scrubbed = -1  # the generation
        self._has_scrubbed, self._cleanup = asyncio.Condition(), CleanupFailures()

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set. A failure sets it too."""
        expiring = sweep(self.context, lambda: [0], self._expired, self._delete)
        try:
            async with running(
                self._stages.run(), self._scrub(), expiring, place_items(self._lock)
            ):
                await stop.wait()
        finally:
            stop.set()
            await self._stages.stop()

    async def save_derived(self) -> None:
        """Save the derived state after a stop, so that the next start gives the same lists."""

        def save(database: Database) -> None:
            with database.transaction():
                database.save_derived(self.context.view)

        await self._lock.run(lambda: self._journal.after_storing(save).result())

    async def unready(self) -> str | None:
        return None

    def lm_outage(self) -> str | None:
        return self.tools.lms.outage()

    async def lag(self) -> dict[Topic, Lag]:
        return self._cleanup.added_to(self._journal.lag())

    async def scrape(self) -> bytes:
        return self.metrics.scrape(await self.lag())

    async def answer(self, question: ReadRequest) -> ReadResult:
        return await self._answering.answer(question)

    async def read(self, work: Callable[[], _T], users: Collection[str] = ()) -> tuple[_T, bool]:
        self._stages.read_at = time.monotonic()
        while True:
            with suppress(StaleGenerationError):
                return await self._lock.run(work), True

    async def users_starting(self, prefix: str, count: int) -> list[str]:
        ids, _ = await self.read(lambda: list(self.context.view.events.user_ids()))
        found = (user_id for user_id in ids if user_id.startswith(prefix))
        return await asyncio.to_thread(heapq.nsmallest, count, found)

    async def tallies(self) -> list[Tallies | None]:
        return [self.context.view.exposures.tallies]

    async def accept(self, sends: Sequence[Send]) -> None:
        topics = {*FEEDS_NOTES, Topic.EXAMPLES}
        if (waiting := sum(map(self._journal.waiting, topics))) >= _MOST_WAITING:
            raise UnavailableError(
                f"{waiting:,} records wait, so none was stored; send more slowly"
            )
        await self._stages.send(sends)

    async def forget(self, user_id: str, until: float | None) -> tuple[Forgotten, bool] | None:
        view = self.context.view
        with self.tools.lms.hurried():
            await self._stages.barrier(BEFORE_AN_ERASURE)
        until = covering_expired(until, self.context)
        if await self._letters.has_any_of(user_id):  # which may be all that is left of them
            marker = view.forgotten.of(user_id)
            until = max(until or 0.0, math.nextafter(marker.until, math.inf) if marker else 0.0)
        erasure = await self._lock.run(lambda: erasure_of(user_id, view, until))
        if erasure is None:
            return None
        if not (was_done := is_done(erasure, view.forgotten.of(user_id))):
            erasure = replace(erasure, asked_at=time.time())
            await self._stages.send([Send(Topic.ERASURES, ERASER, erasure)])
            await self._stages.until(lambda: is_done(erasure, view.forgotten.of(user_id)))
        generation = view.forgotten.generation
        async with self._has_scrubbed:
            await self._has_scrubbed.wait_for(lambda: self._scrubbed >= generation)
        if cause := self._cleanup.failures.get(CACHES):
            raise UnavailableError(f"the memory has forgotten the user, but {cause}")
        return view.forgotten.rows[erasure.user_hash,], was_done

    async def changes(self, topic: Topic, after: int, until: int | None) -> Changes:
        if topic == Topic.DEAD_LETTERS:
            return await self._letters.page(after, until)
        table = Table.EVENTS if topic == Topic.INTERACTIONS else Table.ITEMS

        def read(database: Database) -> Changes:
            end = database.end(table) if until is None else until
            found = list(database.rows(table, after, end, _CHANGES_AT_ONCE))
            reached = found[-1][0] if len(found) == _CHANGES_AT_ONCE else max(end, after)
            return Changes([_as_sent(row) for _, row in found], reached, end)

        return await self._on_database(read)

    async def retry_letters(self) -> Retried:
        return await self._letters.retry()

    async def dismiss_letters(self) -> Dismissed:
        return await self._letters.dismiss()

    async def _expired(self, partition: int, horizon: float) -> list[Send]:
        view, run = self.context.view, self._lock.run
        users = await run(lambda: view.users.with_steps_before(horizon))
        notes = await run(lambda: list(view.memory.notes.values()))
        edits = await run(lambda: list(view.edits.values()))
        exposures = await run(lambda: list(view.exposures.rows()))
        return await asyncio.to_thread(deletions, users, exposures, [*notes, *edits], horizon)

    async def _delete(self, sends: list[Send]) -> None:
        await self._stages.send(sends)
        await self._stages.barrier({sent.topic for sent in sends})

    async def _scrub(self) -> None:
        """Clear what erasures leave in files, beginning with any that a crash cut short."""
        forgotten = self.context.view.forgotten
        scrubbed = await self._on_database(lambda database: database.fact("scrubbed", int)) or 0
        while True:
            async with self._has_scrubbed:
                self._scrubbed = scrubbed
                self._has_scrubbed.notify_all()
            retry_in = self._cleanup.retry_seconds if self._cleanup.failures else None
            with suppress(TimeoutError):
                async with asyncio.timeout(retry_in):
                    await self._stages.until(lambda: forgotten.generation != self._scrubbed)
            await self._stages.until(lambda: not forgotten.under_way)
            scrubbed = forgotten.generation
            await self._scrub_files(scrubbed)

    async def _scrub_files(self, generation: int) -> None:
        lock, view, cache = self._lock, self.context.view, self.tools.cache
        if generation != self._scrubbed:
            with self.tools.lms.hurried():
                # The notice to subscribers names the user.
                await self._stages.barrier(_AFTER_AN_ERASURE)
                # A reply that is still on its way would be cached after the rest had gone.
                await lock.until_no_model_is_awaited(since_before=generation)
            await lock.run(lambda: self._journal.drop(Topic.REFLECTIONS, self._is_forgotten))
            await self._letters.dismiss(only_of=view.forgotten.of)
        gone = {marker.user_hash for marker in list(view.forgotten.rows.values())}
        if generation != self._scrubbed or CACHES in self._cleanup.failures:
            with self._cleanup.clearing(CACHES):
                await asyncio.to_thread(forget_replies, cache, lambda u: user_hash(u) in gone)
                await asyncio.to_thread(forget_user_text, cache)
        await asyncio.wrap_future(self._journal.flush())  # a failure to store ends the server
        with self._cleanup.clearing(TABLES):
            while not await self._on_database(Database.scrub):
                log.warning("An erasure waits for a reader of the data folder, such as an export")
                await asyncio.sleep(_SCRUB_RETRY_SECONDS)
        if not self._cleanup.failures:
            await self._on_database(lambda database: database.set_fact("scrubbed", generation))

    def _is_forgotten(self, reflection: Reflection) -> bool:
        event = reflection.event
        return self.context.view.forgotten.covers(event.user_id, event.timestamp)

    async def _on_database(self, work: Callable[[Database], _T]) -> _T:
        return await asyncio.wrap_future(self._journal.after_storing(work))


def _as_sent(row: object) -> Interaction | Item:
    if isinstance(row, CatalogueItem):
        return row.item
    assert isinstance(row, Event)
    return row.as_interaction()

"""Answering queries from HTTP. Those that arrive together are ranked together."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from functools import partial

import msgspec

from tidemem.operators.explain.explanation import Explanation, explain
from tidemem.schemas.messages import Query
from tidemem.schemas.requests import Recommendation
from tidemem.schemas.tables import user_owner
from tidemem.streams.http.node import Node, ReadRequest, ReadResult, UnavailableError
from tidemem.streams.stage import Send, Topic
from tidemem.streams.stages.serve import answers, exposing
from tidemem.streams.stages.understand import reads_with_a_model
from tidemem.streams.topology import STAGE_OF

_AT_ONCE = 32
_WAITING_FOR_MODELS = 8  # each holds one of the view's threads

_Listed = tuple[Recommendation, bool]  # and whether the view was known to be up to date

log = logging.getLogger(__name__)


class RequestBatcher:
    """Ranks concurrent requests in batches, and keeps those that wait for a model apart."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._waiting: list[tuple[Query, asyncio.Future[_Listed]]] = []
        self._unstored = deque[Send]()  # exposures; the view's threads add them
        self._storing: asyncio.Task[None] | None = None
        self._task: asyncio.Task[None] | None = None
        self._encoder_slots = asyncio.Semaphore(_WAITING_FOR_MODELS)
        self._lm_slots = asyncio.Semaphore(_WAITING_FOR_MODELS)

    async def answer(self, question: ReadRequest) -> ReadResult:
        query = question.query
        found: tuple[object, bool]
        if question.wants == "memory":
            found = await self._node.read(partial(self._explained, query), [query.user_id])
        else:
            found = await (self._online if question.wants == "online" else self._by_method)(query)
        if self._unstored and (self._storing is None or self._storing.done()):
            self._storing = asyncio.create_task(self._store_exposures())
        return ReadResult(None if found[0] is None else msgspec.json.encode(found[0]), found[1])

    async def _store_exposures(self) -> None:
        """Store exposures in the background, so that no list waits for the disk or the broker."""
        while sends := [self._unstored.popleft() for _ in range(len(self._unstored))]:
            # A user may have been forgotten while their request waited for a model.
            covers = self._node.context.view.forgotten.covers
            sends = [s for s in sends if not covers(s.record.user_id, s.record.exposure.known)]
            try:
                await self._node.accept(sends)
            except UnavailableError as error:
                log.warning("%d users join a split only at their next list: %s", len(sends), error)

    async def _online(self, query: Query) -> _Listed:
        """Return a list by the online ranker, with no language model."""
        if query.instruction:  # it waits for the encoder, which the others must not
            async with self._encoder_slots:
                (found,), is_current = await self._read_lists([query])
            return found, is_current
        answer: asyncio.Future[_Listed] = asyncio.get_running_loop().create_future()
        self._waiting.append((query, answer))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._answer_waiting())
        return await answer

    async def _by_method(self, query: Query) -> _Listed:
        """Return a list as the requests topic would, where a model may read or rerank."""
        context = self._node.context
        is_read = query.instruction and reads_with_a_model(context)
        if context.settings.method.ranker == "online" and not is_read:
            return await self._online(query)
        async with self._lm_slots:
            return await self._node.read(partial(self._through_stages, query), [query.user_id])

    async def _answer_waiting(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_AT_ONCE], self._waiting[_AT_ONCE:]
            try:
                found, is_current = await self._read_lists([query for query, _ in batch])
            except Exception as error:
                for _, answer in batch:
                    if not answer.done():
                        answer.set_exception(error)
                continue
            for (_, answer), recommendation in zip(batch, found, strict=True):
                if not answer.done():
                    answer.set_result((recommendation, is_current))

    async def _read_lists(self, queries: Sequence[Query]) -> tuple[list[Recommendation], bool]:
        users = [query.user_id for query in queries]
        return await self._node.read(partial(self._ranked, queries), users)

    def _explained(self, query: Query) -> Explanation | None:
        view, user_id = self._node.context.view, query.user_id
        is_known = user_id in view.events.user_ids() or view.memory.of(user_owner(user_id))
        return explain(user_id, query.k, view, self._node.context.settings) if is_known else None

    def _ranked(self, queries: Sequence[Query]) -> list[Recommendation]:
        found = answers(queries, self._node.context)
        self._node.metrics.activity.served(found)
        for query, answer in zip(queries, found, strict=True):
            self._unstored.extend(exposing(query, answer, self._node.context))
        return found

    def _through_stages(self, query: Query) -> Recommendation:
        sent = Send(Topic.QUERIES, query.user_id, query)
        while sent.topic != Topic.RECOMMENDATIONS:
            *exposures, sent = STAGE_OF[sent.topic].run([sent.record], self._node.context).sends
            self._unstored.extend(exposures)
        found: Recommendation = sent.record
        self._node.metrics.activity.served([found])
        return found

"""The routes of `serve` and of a worker."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from msgspec import Struct

from tidemem.inference.lm import LmUnavailableError
from tidemem.operators.explain.explanation import Explanation
from tidemem.schemas.errors import RecordError
from tidemem.schemas.limits import ID_CHARACTERS
from tidemem.schemas.parsing import parse_id, parse_time
from tidemem.schemas.requests import DEFAULT_K, Recommendation
from tidemem.schemas.scenarios import Base
from tidemem.schemas.tables import Removed
from tidemem.schemas.wire import Understood
from tidemem.streams.dead_letters import Dismissed, Retried
from tidemem.streams.http.finding import FoundItem, find_items
from tidemem.streams.http.inputs import records_of_body, understood_of
from tidemem.streams.http.node import (
    Changes,
    KeepsRecords,
    Node,
    ReadRequest,
    ReadResult,
    UnavailableError,
)
from tidemem.streams.http.overview import Overview, overview
from tidemem.streams.http.parameters import (
    NARROWING,
    parameters,
    query_of_body,
    query_of_parameters,
)
from tidemem.streams.http.profile import Profile, profile_of
from tidemem.streams.http.server import json_body, json_response
from tidemem.streams.stage import Topic

_Fields = Mapping[str, Any]  # from the URL's parameters
_Handle = Callable[[Any, web.Request, _Fields], Awaitable[web.Response]]  # a method of Handlers

_MOST_FOUND = 1000
_READ_AT_ONCE = 100  # preferences of one post


class Stored(Struct, frozen=True, omit_defaults=True):
    stored: int
    warnings: tuple[str, ...] = ()  # of what was ignored, guessed or dropped


class StoredPreferences(Stored, frozen=True, omit_defaults=True):
    understood: Understood | tuple[Understood, ...] | None = None  # an array, for an array


class FoundItems(Struct, frozen=True):
    items: list[FoundItem]


class FoundUser(Struct, frozen=True):
    user_id: str


class FoundUsers(Struct, frozen=True):
    users: list[FoundUser]


class Erased(Struct, frozen=True):
    user_id: str
    until: float
    already_forgotten: bool
    removed: Removed


class Route(NamedTuple):
    """One route, from which both the server and its OpenAPI description are made."""

    method: str
    path: str
    summary: str
    handle: _Handle
    answer: type
    parameters: tuple[str, ...]
    body: Topic | None  # whose record it takes


ROUTES: list[Route] = []


def _route(
    line: str, answer: type, *parameters: str, body: Topic | None = None
) -> Callable[[_Handle], _Handle]:
    """Add a handler to `ROUTES` under "METHOD PATH". Its docstring is the route's summary."""

    def add(handle: _Handle) -> _Handle:
        method, path = line.split()
        ROUTES.append(Route(method, path, handle.__doc__ or "", handle, answer, parameters, body))
        return handle

    return add


class Handlers:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._reading = asyncio.Semaphore(2)  # each holds one of the view's threads

    @_route("POST /interactions", Stored, body=Topic.INTERACTIONS)
    @_route("POST /items", Stored, body=Topic.ITEMS)
    async def store(self, request: web.Request, fields: _Fields) -> web.Response:
        """Store one record or an array of them for good, or none if any is bad."""
        topic = Topic(request.url.name)
        sends, warnings = records_of_body(await json_body(request), topic, self._node.context)
        await self._node.accept(sends)
        return json_response(Stored(len(sends), warnings), 202)

    @_route("POST /preferences", StoredPreferences, body=Topic.PREFERENCES)
    async def state(self, request: web.Request, fields: _Fields) -> web.Response:
        """Store one record or an array, or none if any is bad, and say what was understood."""
        body, context = await json_body(request), self._node.context
        sends, warnings = records_of_body(body, Topic.PREFERENCES, context)
        await self._node.accept(sends)
        understood: Understood | tuple[Understood, ...] | None = None
        if len(sends) <= _READ_AT_ONCE and self._node.rebuilt:
            with suppress(LmUnavailableError):  # they are stored, and are read when it is back
                async with self._reading:
                    found, _ = await self._node.read(partial(understood_of, sends, context))
                understood = found if body.lstrip().startswith(b"[") else found[0]
        return json_response(StoredPreferences(len(sends), warnings, understood), 202)

    @_route("POST /recommendations", Recommendation, body=Topic.REQUESTS)
    async def request(self, request: web.Request, fields: _Fields) -> web.Response:
        """Answer a request, with the language model if the method has one."""
        query = query_of_body(await json_body(request), self._node.context)
        return await self._answer(ReadRequest("by-method", query))

    @_route("GET /users/{user}/recommendations", Recommendation, *NARROWING, "item")
    async def for_user(self, request: web.Request, fields: _Fields) -> web.Response:
        """Return a user's list, by the online ranker."""
        return await self._online({**fields, "user_id": request.match_info["user"]})

    @_route("GET /recommendations", Recommendation, *NARROWING, "item", "user")
    async def for_anyone(self, request: web.Request, fields: _Fields) -> web.Response:
        """Return a list that needs no user, by the online ranker."""
        return await self._online(fields)

    @_route("GET /items/{item}/similar", Recommendation, *NARROWING, "user")
    async def similar(self, request: web.Request, fields: _Fields) -> web.Response:
        """Return what is like an item or, with scenario=bought-together, what goes with it."""
        item_id = parse_id(request.match_info["item"], "the item")
        if self._node.rebuilt and not await self._knows(item_id):
            raise web.HTTPNotFound(reason="there is no such item")
        return await self._online({"scenario": Base.SIMILAR.value, **fields, "items": [item_id]})

    @_route("GET /users/{user}/memory", Explanation, "k")
    async def memory(self, request: web.Request, fields: _Fields) -> web.Response:
        """Return a user's notes, links and list. It names other users."""
        context = self._node.context
        query = query_of_parameters({**fields, "user_id": request.match_info["user"]}, context)
        return await self._answer(ReadRequest("memory", query))

    @_route("GET /users/{user}/profile", Profile)
    async def profile(self, request: web.Request, fields: _Fields) -> web.Response:
        """Return a user's notes, fit to show to them. It names no one else."""
        asked = {"user_id": request.match_info["user"], "k": 1}
        answer = await self._ask(
            ReadRequest("memory", query_of_parameters(asked, self._node.context))
        )
        profile = profile_of(msgspec.json.decode(answer.json or b"", type=Explanation))
        return _response(ReadResult(msgspec.json.encode(profile), answer.is_current))

    @_route("GET /items", FoundItems, "q", "k")
    async def items(self, request: web.Request, fields: _Fields) -> web.Response:
        """Find the items whose title and id have every word of q, the closest first."""
        text, count = _search_of(fields)
        self._require_view()
        catalogue = self._node.context.view.catalogue
        ids, is_current = await self._node.read(lambda: list(catalogue.numbers.in_use()))
        # With the view let go, so that no list waits for the search.
        found = await asyncio.to_thread(find_items, map(catalogue.item, ids), text, count)
        return _response(ReadResult(msgspec.json.encode(FoundItems(found)), is_current))

    @_route("GET /users", FoundUsers, "q", "k")
    async def users(self, request: web.Request, fields: _Fields) -> web.Response:
        """Find the users whose id begins with q."""
        found = await self._node.users_starting(*_search_of(fields))
        return json_response(FoundUsers(list(map(FoundUser, found))))

    @_route("DELETE /users/{user}", Erased, "until")
    async def forget(self, request: web.Request, fields: _Fields) -> web.Response:
        """Forget a user."""
        user_id = parse_id(request.match_info["user"], "the user")
        until = parse_time(fields["until"], "until") if "until" in fields else None
        self._require_view()
        if (done := await self._node.forget(user_id, until)) is None:
            raise web.HTTPNotFound(reason="there is no memory of that user, so nothing was changed")
        marker, was_done = done
        removed = Removed() if was_done or not marker.removed else marker.removed
        return json_response(Erased(user_id, marker.until, was_done, removed))

    @_route("GET /status", Overview)
    async def status(self, request: web.Request, fields: _Fields) -> web.Response:
        """Return rates, lag, spend and problems."""
        return json_response(await overview(self._node))

    @_route("GET /changes/interactions", Changes, "after", "end")
    @_route("GET /changes/items", Changes, "after", "end")
    @_route("GET /dead-letters", Changes, "after", "end")
    async def changes(self, request: web.Request, fields: _Fields) -> web.Response:
        """Return the stored records, a page at a time. Only serve has this."""
        topic, after, end = Topic(request.url.name), fields.get("after", 0), fields.get("end")
        return json_response(await self._keeper(topic).changes(topic, after, end))

    @_route("POST /dead-letters/retry", Retried)
    async def retry(self, request: web.Request, fields: _Fields) -> web.Response:
        """Send each dead letter's record again. Only serve has this."""
        return json_response(await self._keeper(Topic.DEAD_LETTERS).retry_letters())

    @_route("DELETE /dead-letters", Dismissed)
    async def dismiss(self, request: web.Request, fields: _Fields) -> web.Response:
        """Delete the dead letters. Only serve has this."""
        return json_response(await self._keeper(Topic.DEAD_LETTERS).dismiss_letters())

    def _keeper(self, topic: Topic) -> KeepsRecords:
        if not isinstance(self._node, KeepsRecords):
            raise web.HTTPNotFound(reason=f"a worker keeps no changes; read the {topic} topic")
        return self._node

    async def _knows(self, item_id: str) -> bool:
        numbers = self._node.context.view.catalogue.numbers
        if numbers.find(item_id) is not None:
            return True
        is_known, _ = await self._node.read(lambda: numbers.find(item_id) is not None)
        return is_known

    async def _online(self, fields: _Fields) -> web.Response:
        query = query_of_parameters(fields, self._node.context)
        return await self._answer(ReadRequest("online", query))

    async def _answer(self, question: ReadRequest) -> web.Response:
        return _response(await self._ask(question))

    async def _ask(self, question: ReadRequest) -> ReadResult:
        self._require_view()
        if (answer := await self._node.answer(question)).json is None:
            raise web.HTTPNotFound(reason="there is no memory of that user")
        return answer

    def _require_view(self) -> None:
        if not self._node.rebuilt:
            raise UnavailableError("the shared state is being loaded")


def _response(answer: ReadResult) -> web.Response:
    headers = {} if answer.is_current else {"Tidemem-Stale": "true"}
    return web.Response(body=answer.json, content_type="application/json", headers=headers)


def _search_of(fields: _Fields) -> tuple[str, int]:
    """Return what to look for, and how many to find."""
    text, count = fields.get("q", ""), fields.get("k", DEFAULT_K)
    if not text.strip() or len(text) > ID_CHARACTERS:
        raise RecordError(f"q must be the text to look for, of up to {ID_CHARACTERS} characters")
    if not 1 <= count <= _MOST_FOUND:
        raise RecordError(f"k is {count}; expected 1 to {_MOST_FOUND:,}")
    return text, count


def memory_routes(node: Node) -> list[web.RouteDef]:
    handlers = Handlers(node)

    def defined(route: Route) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            return await route.handle(handlers, request, parameters(request, route.parameters))

        # By default a path's variable cannot hold braces.
        return web.route(route.method, route.path.replace("}", ":[^/]+}"), handle)

    return list(map(defined, ROUTES))

"""A worker's HTTP routes. Its view holds every user, so any worker answers for any of them."""

import errno
import hmac
import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Protocol, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tidemem.operators.explain.explanation import explain
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import DEFAULT_PORT
from tidemem.streams.stage import Worker
from tidemem.streams.stages.serve import answers
from tidemem.streams.stages.validate import query_for

_PROBES = ("/health", "/ready")  # they tell nothing of any user, so they need no token

_T = TypeVar("_T")

log = logging.getLogger(__name__)


class Node(Protocol):
    """What the routes ask of a running worker."""

    @property
    def worker(self) -> Worker: ...

    @property
    def rebuilt(self) -> bool: ...

    async def unready(self) -> str | None:
        """Why it is not ready."""

    def lm_outage(self) -> str | None:
        """Why the language model cannot be asked."""

    async def read(self, work: Callable[[], _T]) -> tuple[_T, bool]:
        """Run work on the view, and say whether the view was known to be up to date."""

    async def scrape(self) -> bytes: ...


def bind(host: str, port: int | None, token: str) -> socket.socket:
    if not token and not _is_loopback(host):
        raise InputError(
            f"listening on {host} would show users' memory to the network; "
            "set TIDEMEM_HTTP_TOKEN, or http_token in the config file"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    wanted = DEFAULT_PORT if port is None else port
    try:
        return socket.create_server((host, wanted), family=family)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            log.warning("Port %d is taken, so HTTP will use a free one", DEFAULT_PORT)
            return bind(host, 0, token)
        raise InputError(
            f"cannot listen on {host}, port {wanted}: {error.strerror}. Check --host and --port."
        ) from None


@asynccontextmanager
async def serving(node: Node, listener: socket.socket, token: str) -> AsyncIterator[None]:
    runner = web.AppRunner(application(node, token), access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        site = web.SockSite(runner, listener)
        await site.start()
        log.info("HTTP on %s", site.name)
        yield
    finally:
        await runner.cleanup()


def application(node: Node, token: str) -> web.Application:
    async def health(request: web.Request) -> web.Response:
        return _json({"status": "alive"})

    async def ready(request: web.Request) -> web.Response:
        cause = await node.unready()
        # Recommendations go on without the model, so its outage takes no worker out of service.
        outage = node.lm_outage()
        if outage and _refusal(request, token) is not None:
            outage = "the language model cannot be asked; the log has the cause"
        stale = {"memory_waits": outage} if outage else {}
        return _error(503, cause) if cause else _json({"status": "ready", **stale})

    async def metrics(request: web.Request) -> web.Response:
        body = await node.scrape()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def recommendations(request: web.Request) -> web.Response:
        query = _query(request, node.worker)
        return await from_view(lambda: answers([query], node.worker)[0])

    async def memory(request: web.Request) -> web.Response:
        query, worker = _query(request, node.worker), node.worker

        def explained() -> object:
            if query.user_id not in worker.view.events.user_ids():
                raise web.HTTPNotFound(reason="there is no memory of that user")
            return explain(query.user_id, query.k, worker.view, worker.settings)

        return await from_view(explained)

    async def from_view(work: Callable[[], object]) -> web.Response:
        if not node.rebuilt:
            return _error(503, "the view is being rebuilt from the changelog")
        found, is_current = await node.read(work)
        response = _json(found)
        if not is_current:
            response.headers["Tidemem-Stale"] = "true"
        return response

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _PROBES and (refusal := _refusal(request, token)) is not None:
            return refusal
        try:
            return await handler(request)
        except RecordError as error:
            return _error(400, str(error))
        except InputError as error:  # such as an encoder that will not load
            return _error(503, str(error))
        except web.HTTPError as error:
            return _error(error.status, error.reason)

    app = web.Application(middlewares=[guard])
    app.add_routes(
        [
            web.get("/health", health),
            web.get("/ready", ready),
            web.get("/metrics", metrics),
            web.get("/users/{user:[^/]+}/recommendations", recommendations),
            web.get("/users/{user:[^/]+}/memory", memory),
        ]
    )
    return app


def _query(request: web.Request, worker: Worker) -> Query:
    k = request.query.get("k")
    fields = {
        "request_id": "http",
        "user_id": request.match_info["user"],
        "k": int(k) if k and k.isdecimal() and len(k) < 10 else k,
        "instruction": request.query.get("instruction"),
        "candidates": request.query.getall("candidate", None),
    }
    return query_for(fields, worker.settings.limits)


def _refusal(request: web.Request, token: str) -> web.Response | None:
    if token:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if hmac.compare_digest(offered, f"Bearer {token}".encode(errors="replace")):
            return None
        response = _error(401, "send the header Authorization: Bearer TOKEN")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    # A web page can point its own domain at 127.0.0.1, and would then read users' memory.
    host = request.host if request.host.endswith("]") else request.host.rsplit(":", 1)[0]
    if _is_loopback(host.strip("[]")):
        return None
    return _error(403, "without a token, only a loopback Host header is served")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


def _error(status: int, cause: str) -> web.Response:
    return _json({"error": cause}, status)

"""The routes that a supervisor and Prometheus call."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tidemem.streams.http.node import Probed
from tidemem.streams.http.server import error_response, json_response, refusal


def probe_routes(node: Probed, token: str) -> list[web.RouteDef]:
    async def health(request: web.Request) -> web.Response:
        return json_response({"status": "alive"})

    async def ready(request: web.Request) -> web.Response:
        cause = await node.unready()
        # Recommendations go on without the model, so its outage takes no worker out of service.
        outage = node.lm_outage()
        if outage and refusal(request, token) is not None:
            outage = "the language model cannot be asked; the log has the cause"
        stale = {"memory_waits": outage} if outage else {}
        return error_response(503, cause) if cause else json_response({"status": "ready", **stale})

    async def metrics(request: web.Request) -> web.Response:
        body = await node.scrape()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    return [web.get("/health", health), web.get("/ready", ready), web.get("/metrics", metrics)]

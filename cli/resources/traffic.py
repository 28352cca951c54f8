"""`tidemem serve --demo`: the synthetic shop's customers, who use the routes as a shop would."""

import asyncio
import itertools
import logging
import time
from collections.abc import Iterator, Sequence

import msgspec

from tidemem.replay.publish import HttpSink
from tidemem.replay.shop import endless_shop
from tidemem.schemas.batching import batched
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import BODY_RECORDS
from tidemem.schemas.wire import Interaction, Item
from tidemem.streams.http.client import Client, open_client
from tidemem.streams.http.node import UnavailableError

_SECONDS_A_DAY = 4
_DAYS_OF_HISTORY = 100

log = logging.getLogger(__name__)


def demo_shop(now: float) -> tuple[list[Item], Iterator[Interaction]]:
    """Return the items, and endless events of which those before `now` are the shop's history."""
    return endless_shop(now - _DAYS_OF_HISTORY * _SECONDS_A_DAY, _SECONDS_A_DAY)


async def send_traffic(url: str, token: str) -> None:
    """Send the shop's items and events until cancelled, and ask for a list before each event."""
    log.info("The shop and its customers are synthetic. Ctrl-C stops it")
    try:
        async with open_client(url, token) as client:
            await _shop(client)
    except (InputError, UnavailableError) as error:
        log.error("The demo's traffic has stopped: %s", error)


async def _shop(client: Client) -> None:
    async def send(path: str, records: Sequence[object]) -> None:
        for batch in batched(records, BODY_RECORDS):
            await client.call("POST", path, batch, msgspec.Raw)

    (items, events), server = demo_shop(time.time()), HttpSink(client)
    await send("/items", items)
    await server.settle()  # notes are better formed with the items' text
    now = time.time()
    history = list(itertools.takewhile(lambda event: event.timestamp < now, events))
    await send("/interactions", history)
    await server.settle()  # a first start compiles its kernels here
    for event in events:
        await asyncio.sleep(event.timestamp - time.time())
        await client.call("POST", "/recommendations", {"user_id": event.user_id}, msgspec.Raw)
        await send("/interactions", [event])

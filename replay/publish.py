"""Sending a log to Kafka or over HTTP, as a live stream: its items, then its events in order."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import msgspec
from msgspec import Struct

from tidemem.replay.evaluation.protocols import EVENT_ORDER
from tidemem.replay.progress import Progress
from tidemem.replay.readers.dataset import Dataset
from tidemem.schemas.batching import batched
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import BODY_BYTES, BODY_RECORDS, Limits
from tidemem.schemas.messages import Envelope
from tidemem.schemas.wire import Interaction, Item
from tidemem.streams.http.client import BadRequestError, Client
from tidemem.streams.http.node import UnavailableError
from tidemem.streams.kafka.cluster import WORKERS, Cluster, Offsets
from tidemem.streams.kafka.sender import Sender, open_sender
from tidemem.streams.lag import FEEDS_NOTES, Lag
from tidemem.streams.stage import Send, Topic

_SENT_AT_ONCE = 500
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 300  # with a server that is full, or restarting
_MOST_WARNINGS = 20
_EVENTS = "SELECT *, NULL AS label FROM events"

_T = TypeVar("_T")


class Published(Struct):
    items: int = 0
    events: int = 0
    too_large: int = 0  # not sent: workers would refuse them, if the broker did not


class Sink(Protocol):
    """Where a log is published."""

    async def deliver(self, sends: Sequence[Send]) -> int:
        """Store records of one topic for good, and return how many were accepted."""

    async def settle(self) -> None:
        """Wait until the items that were delivered are embedded."""


async def publish(
    cluster: Cluster, dataset: Dataset, speed: float | None, progress: Progress
) -> Published:
    async with open_sender(cluster) as sender:
        return await publish_to(_KafkaSink(cluster, sender), dataset, speed, progress)


async def publish_to(
    sink: Sink, dataset: Dataset, speed: float | None, progress: Progress
) -> Published:
    """Send the items and then the events, at `speed` times real time, or with None, flat out."""
    done, advance = Published(), progress("Publishing items", len(dataset.items))
    for items in batched(dataset.items, _SENT_AT_ONCE):
        done.items += await sink.deliver(_sends(Topic.ITEMS, items, done))
        advance(len(items))
    if done.items:  # events may come first, but memory is better and cheaper if they do not
        progress("Waiting for the items to be embedded", None)
        await sink.settle()
    advance = progress("Publishing events", dataset.summary.events)
    await _publish_events(sink, dataset, speed, done, advance)
    return done


class _KafkaSink:
    def __init__(self, cluster: Cluster, sender: Sender) -> None:
        self._cluster, self._sender = cluster, sender
        self._ends: Offsets = {}

    async def deliver(self, sends: Sequence[Send]) -> int:
        self._ends |= await self._sender.deliver(self._sender.batch_of_sends(sends))
        return len(sends)

    async def settle(self) -> None:
        cluster, ends = self._cluster, self._ends
        while Topic.ITEMS_BY_ID in cluster.partition_counts and (await cluster.workers())[0]:
            committed = await cluster.committed(list(ends), WORKERS)
            validated = all(committed[tp] >= end for tp, end in ends.items())
            if validated and not await cluster.unread([Topic.ITEMS_BY_ID]):
                return
            await asyncio.sleep(_POLL_SECONDS)


async def _publish_events(
    sink: Sink,
    dataset: Dataset,
    speed: float | None,
    done: Published,
    advance: Callable[[int], None],
) -> None:
    due: list[Interaction] = []
    began = time.monotonic()

    async def flush() -> None:
        done.events += await sink.deliver(_sends(Topic.INTERACTIONS, due, done))
        advance(len(due))
        due.clear()

    def early_by(event: Interaction) -> float:
        if speed is None:
            return 0.0
        return began + (event.timestamp - dataset.summary.first) / speed - time.monotonic()

    for event, _ in dataset.interactions(_EVENTS, EVENT_ORDER):
        if len(due) == _SENT_AT_ONCE or early_by(event) > 0:
            await flush()
            await asyncio.sleep(early_by(event))
        due.append(event)
    await flush()


def _sends(topic: Topic, records: Iterable[Interaction | Item], done: Published) -> list[Send]:
    sends = []
    for record in records:
        payload = msgspec.json.encode(record)
        if len(payload) > Limits().record_bytes:
            done.too_large += 1
        else:
            key = record.item_id if isinstance(record, Item) else record.user_id
            sends.append(Send(topic, key, Envelope(payload)))
    return sends


class _Status(Struct):
    lag: dict[str, Lag] | None


class _Stored(Struct):
    warnings: tuple[str, ...] = ()


class HttpSink:
    """A `Sink` that posts to a server. A refused record is counted, and the rest go on."""

    def __init__(self, client: Client) -> None:
        self.refused, self.first_refusal = 0, ""
        self.warnings: dict[str, None] = {}  # the server's first few, in order
        self._client = client

    async def check(self) -> None:
        """Fail at once on a wrong address or token."""
        try:
            await self._client.call("GET", "/status", None, _Status)
        except UnavailableError as error:
            raise InputError(f"{error}. Start `tidemem serve`, or check --url.") from None

    async def deliver(self, sends: Sequence[Send]) -> int:
        """Post the records, halving a batch that is too large or refused."""
        payloads = [send.record.payload for send in sends]
        size = 1 + sum(len(payload) + 1 for payload in payloads)
        if not sends:
            return 0
        if size <= BODY_BYTES and len(sends) <= BODY_RECORDS:
            try:
                body = list(map(msgspec.Raw, payloads))
                stored = await self._call("POST", f"/{sends[0].topic}", body, _Stored)
            except BadRequestError as error:  # none is stored if one is bad
                if len(sends) == 1:
                    self.refused += 1
                    self.first_refusal = self.first_refusal or str(error)
                    return 0
            else:
                room = _MOST_WARNINGS - len(self.warnings)
                self.warnings |= dict.fromkeys(stored.warnings[:room])
                return len(sends)
        half = len(sends) // 2
        return await self.deliver(sends[:half]) + await self.deliver(sends[half:])

    async def settle(self) -> None:
        """Wait until lists and notes reflect all that was delivered. Others' records may go on."""
        for topic in FEEDS_NOTES:
            began = time.monotonic()
            while True:
                waited = time.monotonic() - began
                lag = (await self._call("GET", "/status", None, _Status)).lag
                if lag and (not lag[topic].records or lag[topic].seconds + 1 < waited):
                    break
                await asyncio.sleep(_POLL_SECONDS)

    async def _call(self, method: str, path: str, body: object, answer: type[_T]) -> _T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                found: _T = await self._client.call(method, path, body, answer)
                return found
            except UnavailableError as error:
                if time.monotonic() > deadline:
                    raise InputError(
                        f"{error}. Publish again once it is well: no record is counted twice."
                    ) from None
            await asyncio.sleep(_POLL_SECONDS)

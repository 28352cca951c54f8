"""What `tidemem serve` has stored, read in rounds as a broker's topics are."""

import asyncio
import logging

import msgspec
from msgspec import Struct

from tidemem.schemas.errors import InputError
from tidemem.schemas.messages import Envelope
from tidemem.streams.http.client import Client
from tidemem.streams.http.node import UnavailableError
from tidemem.streams.stage import Topic

_POLL_SECONDS = 0.25
_TOPICS = (Topic.INTERACTIONS, Topic.ITEMS)  # so that a round has the items of its events
_PAST_THE_END = 10**17

log = logging.getLogger(__name__)


class _Changes(Struct):
    records: list[msgspec.Raw]
    next: int
    end: int


class ServedSource:
    """A `RecordSource` that polls a server's `/changes` routes."""

    expired = 0

    def __init__(self, client: Client) -> None:
        self.names = {topic: f"{client.url}/changes/{topic}" for topic in _TOPICS}
        self.broker_up = True
        self._client = client
        self._next = dict.fromkeys(_TOPICS, 0)
        self._ends: dict[Topic, int] = {}

    @property
    def waiting(self) -> int:
        return sum(end - self._next[topic] for topic, end in self._ends.items())

    async def begin(self, *, skip_interactions: bool) -> None:
        await self._read_ends()
        if skip_interactions:
            self._next[Topic.INTERACTIONS] = self._ends[Topic.INTERACTIONS]

    async def next_round(self) -> None:
        await asyncio.sleep(_POLL_SECONDS)
        await self._read_ends()

    def unread(self, topic: Topic) -> list[Topic]:
        return [topic] if self._next[topic] < self._ends[topic] else []

    async def fetch(self, partition: Topic) -> list[Envelope]:
        query = f"after={self._next[partition]}&end={self._ends[partition]}"
        changes = await self._changes(partition, query)
        self._next[partition] = changes.next
        return [Envelope(bytes(record), topic=self.names[partition]) for record in changes.records]

    async def _read_ends(self) -> None:
        ends = {t: (await self._changes(t, f"after={_PAST_THE_END}")).end for t in _TOPICS}
        if any(end < self._next[topic] for topic, end in ends.items()):
            raise InputError(
                f"{self._client.url} now ends before what was read of it, so it has another "
                "memory. Start again."
            )
        self._ends = ends

    async def _changes(self, topic: Topic, query: str) -> _Changes:
        """Fetch a page of records. If a server that has answered once is down, wait for it."""
        while True:
            try:
                path = f"/changes/{topic}?{query}"
                found: _Changes = await self._client.call("GET", path, None, _Changes)
            except UnavailableError as error:
                if not self._ends:
                    raise InputError(f"{error}. Check --url.") from None
                if self.broker_up:
                    log.warning("Waiting for the server: %s", error)
                self.broker_up = False
                await asyncio.sleep(_POLL_SECONDS)
            else:
                self.broker_up = True
                return found

"""RPC to a partition's owner over two topics, so that workers need no address for each other.

A call only reads, so the client repeats it until someone answers, as during a rebalance.
"""

import asyncio
import logging
import math
import random
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from msgspec import Struct

from tidemem.schemas.batching import batched
from tidemem.schemas.errors import InputError
from tidemem.streams.http.node import UnavailableError
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.codec import decode_record
from tidemem.streams.kafka.connection import ignoring_outages, is_retriable
from tidemem.streams.kafka.sender import BATCH_BYTES, Sender
from tidemem.streams.kafka.topics import CALLS, REPLIES
from tidemem.streams.loop import PartitionsRevokedError

_REPEAT_SECONDS = 0.5
_SEND_SECONDS = 2.0

_T = TypeVar("_T")
Handle = Callable[[int, bytes], Awaitable[object]]  # of a partition, and what is asked there

log = logging.getLogger(__name__)


class _Call(Struct, frozen=True):
    reply_to: int
    asked: bytes


class _Reply(Struct, frozen=True):
    """One part of an answer. With `parts` of 0, it says that the owner is still at work."""

    attempt: int = 0
    part: int = 0
    parts: int = 0
    body: bytes = b""
    failure: str | None = None


@dataclass(slots=True)
class _Awaited:
    answer: asyncio.Future[bytes]
    heard_at: float = field(default_factory=time.monotonic)
    parts: dict[int, dict[int, bytes]] = field(default_factory=dict)  # by attempt


class RpcClient:
    """Calls the owner of a partition, by way of the `calls` and `replies` topics."""

    def __init__(self, cluster: Cluster, sender: Sender, consumer: AIOKafkaConsumer) -> None:
        self._cluster, self._sender, (self._replies,) = cluster, sender, consumer.assignment()
        self.listening = asyncio.create_task(self._listen(consumer))
        self._awaited: dict[bytes, _Awaited] = {}

    async def call(
        self, partition: int, asked: object, answer: type[_T], patience: float = math.inf
    ) -> _T:
        """Return the answer of the partition's owner.

        It raises if the broker is down, or if no owner has been heard from in `patience` seconds.
        """
        tp, key = TopicPartition(self._cluster.name(CALLS), partition), secrets.token_bytes(12)
        value = msgspec.msgpack.encode(
            _Call(self._replies.partition, msgspec.msgpack.encode(asked))
        )
        self._awaited[key] = awaited = _Awaited(asyncio.get_running_loop().create_future())
        try:
            while not awaited.answer.done():
                if self.listening.done():
                    self.listening.result()
                if time.monotonic() - awaited.heard_at > patience:
                    raise UnavailableError(f"no worker has taken up partition {partition} yet")
                async with asyncio.timeout(_SEND_SECONDS):
                    await self._sender.send(tp, key, value)
                await asyncio.wait([awaited.answer], timeout=_REPEAT_SECONDS)
            return msgspec.msgpack.decode(awaited.answer.result(), type=answer)
        finally:
            del self._awaited[key]

    async def _listen(self, consumer: AIOKafkaConsumer) -> None:
        while True:
            for record in (await consumer.getmany(timeout_ms=1000)).get(self._replies, ()):
                if (awaited := self._awaited.get(record.key)) and not awaited.answer.done():
                    _take(decode_record(record, _Reply), awaited)


def _take(reply: _Reply, awaited: _Awaited) -> None:
    awaited.heard_at = time.monotonic()
    if reply.failure:
        awaited.answer.set_exception(UnavailableError(reply.failure))
    elif reply.parts:
        parts = awaited.parts.setdefault(reply.attempt, {})
        parts[reply.part] = reply.body
        if len(parts) == reply.parts:
            awaited.answer.set_result(b"".join(parts[at] for at in range(reply.parts)))


@asynccontextmanager
async def open_rpc_client(cluster: Cluster, sender: Sender) -> AsyncIterator[RpcClient]:
    replies = random.choice(cluster.partitions(REPLIES))
    async with cluster.connection.consumer(auto_offset_reset="latest") as consumer:
        consumer.assign([replies])
        await consumer.position(replies)
        rpc = RpcClient(cluster, sender, consumer)
        try:
            yield rpc
        finally:
            rpc.listening.cancel()
            with suppress(asyncio.CancelledError):
                await rpc.listening


class RpcServer:
    """Answers the calls to this worker's partitions."""

    def __init__(self, cluster: Cluster, sender: Sender, consumer: AIOKafkaConsumer) -> None:
        self._cluster, self._sender, self._consumer = cluster, sender, consumer
        self._in_hand: set[bytes] = set()

    def answer_for(self, partitions: Collection[int]) -> None:
        name = self._cluster.name(CALLS)
        self._consumer.assign([TopicPartition(name, number) for number in partitions])

    async def run(self, handle: Handle) -> None:
        """Answer the calls to this worker's partitions, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                if not self._consumer.assignment():
                    await asyncio.sleep(0.05)
                    continue
                for tp, records in (await self._consumer.getmany(timeout_ms=100)).items():
                    for record in records:
                        call = decode_record(record, _Call)
                        tasks.create_task(self._answer(handle, tp.partition, record.key, call))

    async def _answer(self, handle: Handle, partition: int, key: bytes, call: _Call) -> None:
        if key in self._in_hand:
            return await self._reply(key, call, [_Reply()])
        self._in_hand.add(key)
        try:
            await self._reply(key, call, await self._replies(handle, partition, call))
        finally:
            self._in_hand.discard(key)

    async def _replies(self, handle: Handle, partition: int, call: _Call) -> list[_Reply]:
        try:
            body = msgspec.msgpack.encode(await handle(partition, call.asked))
        except PartitionsRevokedError:  # it will be asked again
            return []
        except (InputError, UnavailableError) as error:
            return [_Reply(failure=str(error))]
        except Exception as error:
            if is_retriable(error):
                log.warning("A call waits for the broker: %r", error)
                return []
            log.exception("A call to partition %d failed", partition)
            return [_Reply(failure=f"the owner of partition {partition} failed; see its log")]
        attempt, parts = random.getrandbits(31), list(batched(body, BATCH_BYTES))
        return [_Reply(attempt, at, len(parts), part) for at, part in enumerate(parts)]

    async def _reply(self, key: bytes, call: _Call, replies: list[_Reply]) -> None:
        """Send the replies. A refusal ends the worker, or its clients would ask for ever."""
        tp = TopicPartition(self._cluster.name(REPLIES), call.reply_to)
        with ignoring_outages("A reply"):
            for reply in replies:
                await self._sender.send(tp, key, msgspec.msgpack.encode(reply))

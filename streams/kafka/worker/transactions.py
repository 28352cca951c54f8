"""Kafka's transactions, through aiokafka's producer. A "name" here is a `transactional.id`.

Opening a name ends its open transaction, and has the broker refuse whoever had that name before.
"""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import cast

from aiokafka import AIOKafkaProducer, TopicPartition, errors

from tidemem.schemas.errors import InputError
from tidemem.streams.kafka.cluster import WORKERS, Cluster, Offsets, with_retries
from tidemem.streams.kafka.connection import BROKER_ERRORS, is_retriable
from tidemem.streams.kafka.sender import ProduceBatch, Sender

_TRANSACTIONS = 1  # the kind of coordinator
_ENDED = errors.IllegalOperation
_STALE = (
    errors.ProducerFenced,  # also when a transaction has timed out
    errors.InvalidProducerIdMapping,
    errors.InvalidTxnState,
    errors.OutOfOrderSequenceNumber,
    errors.UnknownProducerId,  # before Kafka 2.5, whenever a partition has been trimmed
)


class StaleProducerError(ConnectionError):
    """The broker no longer takes this producer. Its name may be opened again."""


class Producer:
    """Writes one transaction at a time. After any failure it must be replaced."""

    def __init__(self, cluster: Cluster, name: str, client: AIOKafkaProducer) -> None:
        self._name, self._group, self._client = name, cluster.name(WORKERS), client
        self._sender = Sender(cluster, client, in_transactions=True)

    async def send(self, outgoing: ProduceBatch, offsets: Offsets) -> Offsets:
        """Begin a transaction with these, and return where its records end in each partition."""
        with _by_its_cause():
            await self._begin(outgoing)
            # Both are awaited, since aiokafka would commit a transaction of which a batch failed.
            sending = (self._sender.deliver(outgoing), self._send_offsets(offsets))
            ends, added = await asyncio.gather(*sending, return_exceptions=True)
            for outcome in (added, ends):
                if isinstance(outcome, BaseException) and not isinstance(outcome, _ENDED):
                    raise outcome
            if isinstance(ends, BaseException) or added:
                await self._client.commit_transaction()  # it only raises what ended it
            return cast(Offsets, ends)

    async def commit(self) -> None:
        with _by_its_cause():
            await self._client.commit_transaction()

    async def abort_on(self, partitions: Iterable[TopicPartition]) -> None:
        """Write an abort marker to each partition, to void what this id left uncommitted there."""
        with _by_its_cause():
            await self._begin(partitions)
            await self._client.abort_transaction()

    async def _begin(self, partitions: Iterable[TopicPartition]) -> None:
        """Add the partitions first. Were one refused, aiokafka would still write to the rest."""
        await self._client.begin_transaction()
        await self._sender.deliver({tp: [] for tp in partitions})

    async def _send_offsets(self, offsets: Offsets) -> None:
        if named := {tp: (at, self._name) for tp, at in offsets.items()}:
            await self._client.send_offsets_to_transaction(named, self._group)


@asynccontextmanager
async def open_producer(cluster: Cluster, name: str) -> AsyncIterator[Producer]:
    async with AsyncExitStack() as opened:
        with _by_its_cause():
            opening = cluster.connection.producer(
                transactional_id=name, **cluster.by_live_brokers()
            )
            client = await opened.enter_async_context(opening)
        yield Producer(cluster, name, client)


def new_name(cluster: Cluster) -> str:
    return f"{cluster.name(WORKERS)}-{secrets.token_hex(8)}"


async def fence(cluster: Cluster, name: str) -> None:
    async with open_producer(cluster, name):
        pass


async def write_markers(cluster: Cluster, partitions: Iterable[TopicPartition]) -> None:
    """Write something that no reader sees, which lets a broker close an old segment."""
    async with open_producer(cluster, new_name(cluster)) as producer:
        await producer.abort_on(partitions)


async def require_transactions(cluster: Cluster) -> None:
    """Raise, with the cure, if the broker gives no transaction coordinator."""
    name = cluster.name(WORKERS)
    try:
        await with_retries(lambda: cluster.admin.find_coordinator(name, _TRANSACTIONS))
    except BROKER_ERRORS as error:
        cure = (
            "with fewer than three brokers, lower transaction.state.log.replication.factor and "
            "transaction.state.log.min.isr"
            if is_retriable(error)
            else f"allow Describe and Write on the transactional ids {name}*"
        )
        raise InputError(f"Kafka gave no transaction coordinator: {error!r}; {cure}") from None


@contextmanager
def _by_its_cause() -> Iterator[None]:
    """Raise the broker's own error, which aiokafka wraps, so that a caller can tell its kind."""
    try:
        yield
    except (InputError, errors.KafkaError) as error:
        cause: BaseException = error
        while type(cause) in (InputError, errors.KafkaError) and (inner := _behind(cause)):
            cause = inner
        raise (StaleProducerError(repr(cause)) if isinstance(cause, _STALE) else cause) from None


def _behind(error: BaseException) -> BaseException | None:
    return error.__cause__ or error.__context__


def _is_news(record: logging.LogRecord) -> bool:
    """Return False for a failed producer's error, which it logs once for each of its futures."""
    return not (record.exc_info and isinstance(record.exc_info[1], errors.KafkaError))


for _logger in ("asyncio", "aiokafka.producer.sender"):
    logging.getLogger(_logger).addFilter(_is_news)

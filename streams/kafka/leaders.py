"""Finding the broker that leads a partition or a group, when one broker may be out of date.

A broker that wakes from a hang thinks that it still leads, until it has rejoined the cluster. It
reports offsets that lack what its successor has stored. Java's clients tell by the leader's epoch,
which aiokafka does not read. So a leader counts here only when two brokers name it.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    NodeNotReadyError,
    StaleMetadata,
    for_code,
)
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest

_SILENT_SECONDS = 0.5  # after which the next broker is asked as well
_MOST_ASKED = 3

_Send = Callable[[int, Any], Awaitable[Any]]

_update_from_any_broker = AIOKafkaClient._metadata_update

log = logging.getLogger(__name__)


async def update_metadata(client: AIOKafkaClient, cluster: Any, topics: Collection[str]) -> bool:
    """Refresh a client's metadata from two brokers that agree, and return whether they did."""

    async def send(broker: int, request: Any) -> Any:
        # At a timeout `client.send` closes the connection, under others' requests. A refresh runs
        # in the background, and so times out whenever its event loop is left idle.
        if not (connection := await client._get_conn(broker)):
            raise NodeNotReadyError(f"there is no connection to broker {broker}")
        return await connection.send(request)

    if len(client.cluster.brokers()) < 2:
        return bool(await _update_from_any_broker(client, cluster, topics))
    try:
        cluster.update_metadata(await _agreed_metadata(client, send, topics))
    except KafkaError as error:
        log.info("The leaders are not known yet: %r", error)
        return False
    return True


async def confirm_leaders(client: AIOKafkaClient, topics: Collection[str]) -> None:
    """Return once the client knows the topics' present leaders, or raise a retriable error."""
    for topic in topics:  # it would take 100 ms to find out about each
        client.add_topic(topic)
    if not topics or len(client.cluster.brokers()) < 2:
        return
    leaders = _leaders(await _agreed_metadata(client, client.send, topics))

    def is_known() -> bool:
        return all(client.cluster.leader_for_partition(tp) == at for tp, at in leaders.items())

    if not is_known():
        await client.force_metadata_update()
    if not is_known():
        raise StaleMetadata("the partitions' leaders are changing")


async def find_coordinator(client: AIOKafkaClient, group: str) -> int:
    """Return the broker that now keeps the group's offsets."""
    request = FindCoordinatorRequest(group, 0)
    found = await _agreed(client, client.send, request, lambda r: r.coordinator_id)
    if found.error_code:
        raise for_code(found.error_code)(f"no broker coordinates {group}")
    return int(found.coordinator_id)


async def _agreed_metadata(client: AIOKafkaClient, send: _Send, topics: Collection[str]) -> Any:
    request = MetadataRequest(list(topics) or None, allow_auto_topic_creation=False)
    return await _agreed(client, send, request, lambda r: (set(r.brokers), _leaders(r)))


def _leaders(metadata: Any) -> dict[TopicPartition, int]:
    return {
        TopicPartition(topic, number): leader
        for _, topic, *_, partitions in metadata.topics
        for _, number, leader, *_ in partitions
    }


async def _agreed(
    client: AIOKafkaClient, send: _Send, request: Any, gist: Callable[[Any], object]
) -> Any:
    """Ask one broker after another, and return the answer whose gist two of them share.

    If only one can be reached, its answer stands.
    """

    async def answer_of(broker: int) -> Any:
        try:
            return await send(broker, request)
        except (KafkaError, OSError) as error:
            log.warning("Broker %d did not say which brokers lead: %r", broker, error)
            return None

    brokers = [broker.nodeId for broker in client.cluster.brokers()]
    unasked = random.sample(brokers, min(len(brokers), _MOST_ASKED))
    answers: list[Any] = []
    asking: set[asyncio.Task[Any]] = set()
    try:
        # Two that differ will soon agree, and asking them again is quicker than a hung third.
        while unasked or (asking and len(answers) < 2):
            if unasked:
                asking.add(asyncio.create_task(answer_of(unasked.pop())))
            done, asking = await asyncio.wait(
                asking, timeout=_SILENT_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            for answer in filter(None, (task.result() for task in done)):
                if gist(answer) in map(gist, answers):
                    return answer
                answers.append(answer)
    finally:
        for task in asking:
            task.cancel()
    if not answers:
        raise KafkaConnectionError("no broker answers")
    if len(answers) > 1:
        raise StaleMetadata("the brokers disagree on which of them leads")
    return answers[0]

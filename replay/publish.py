"""A log as a live stream: its items, then its events in timestamp order."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec import Struct

from tidemem.replay.evaluation.protocols import EVENT_ORDER
from tidemem.replay.progress import Progress
from tidemem.replay.readers.dataset import Dataset
from tidemem.schemas.messages import Envelope
from tidemem.schemas.settings import Limits
from tidemem.schemas.wire import Interaction, Item
from tidemem.streams.kafka.cluster import WORKERS, Cluster, Offsets
from tidemem.streams.kafka.sender import Sender, open_sender
from tidemem.streams.stage import Send, Topic

_SENT_AT_ONCE = 500
_POLL_SECONDS = 0.25
_EVENTS = "SELECT *, NULL AS label FROM events"


class Published(Struct):
    items: int = 0
    events: int = 0
    too_large: int = 0  # not sent: workers would refuse them, if the broker did not


async def publish(
    cluster: Cluster, dataset: Dataset, speed: float | None, progress: Progress
) -> Published:
    """With a speed, an hour of the log takes 1/speed hours; with None, there is no pause."""
    done = Published()
    async with open_sender(cluster) as sender:
        ends: Offsets = {}
        advance = progress("Publishing items", len(dataset.items))
        for first in range(0, len(dataset.items), _SENT_AT_ONCE):
            items = dataset.items[first : first + _SENT_AT_ONCE]
            sends = list(_sends(Topic.ITEMS, items, done))
            ends |= await sender.deliver(sender.parcel_of_sends(sends))
            done.items += len(sends)
            advance(len(items))
        await _await_catalogue(cluster, ends, progress)
        advance = progress("Publishing events", dataset.summary.events)
        await _publish_events(sender, dataset, speed, done, advance)
    return done


async def _await_catalogue(cluster: Cluster, ends: Offsets, progress: Progress) -> None:
    """Events may come before their items, but memory is better and cheaper if they do not."""
    if not ends or Topic.ITEMS_BY_ID not in cluster.partition_counts:
        return
    progress("Waiting for the workers to embed the items", None)
    while (await cluster.workers())[0]:
        committed = await cluster.committed(list(ends), WORKERS)
        validated = all(committed[tp] >= end for tp, end in ends.items())
        if validated and not await cluster.unread([Topic.ITEMS_BY_ID]):
            return
        await asyncio.sleep(_POLL_SECONDS)


async def _publish_events(
    sender: Sender,
    dataset: Dataset,
    speed: float | None,
    done: Published,
    advance: Callable[[int], None],
) -> None:
    due: list[Interaction] = []
    began = time.monotonic()

    async def flush() -> None:
        sends = list(_sends(Topic.INTERACTIONS, due, done))
        await sender.deliver(sender.parcel_of_sends(sends))
        done.events += len(sends)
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


def _sends(topic: Topic, records: Iterable[Interaction | Item], done: Published) -> Iterator[Send]:
    for record in records:
        payload = msgspec.json.encode(record)
        if len(payload) > Limits().record_bytes:
            done.too_large += 1
        else:
            key = record.item_id if isinstance(record, Item) else record.user_id
            yield Send(topic, key, Envelope(payload))

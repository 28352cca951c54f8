"""How far behind a deployment is, from the broker alone."""

import time

from msgspec import Struct

from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.dead_letters import RETRIES
from tidemem.streams.lag import Lag, memory_backlog, memory_staleness
from tidemem.streams.stage import Topic
from tidemem.streams.topology import TOPOLOGY

STAGED = tuple(stage.source for stage in TOPOLOGY)


class Status(Struct, frozen=True):
    workers: int
    lag: dict[Topic, Lag]
    memory_backlog: int
    memory_staleness_seconds: float
    dead_letters: int  # not yet retried


async def read_status(cluster: Cluster) -> Status:
    cluster.require(*STAGED, Topic.DEAD_LETTERS)
    unread = await cluster.unread(STAGED)
    # A span can hold nothing to read: the marker that ends a transaction has an offset too.
    oldest = {
        (record.topic, record.partition): record.timestamp / 1000
        async for record in cluster.read(unread, most=1)
    }
    now, lag = time.time(), {}
    for topic in STAGED:
        waiting = [tp for tp in cluster.partitions(topic) if tp in oldest]
        seconds = max((now - oldest[tp] for tp in waiting), default=0.0)
        lag[topic] = Lag(sum(len(unread[tp]) for tp in waiting), round(max(seconds, 0.0), 1))
    workers, _ = await cluster.workers()
    letters = await cluster.unread([Topic.DEAD_LETTERS], RETRIES)
    return Status(
        workers,
        lag,
        memory_backlog=memory_backlog(lag),
        memory_staleness_seconds=memory_staleness(lag),
        dead_letters=sum(map(len, letters.values())),
    )

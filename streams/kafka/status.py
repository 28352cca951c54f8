"""Measuring a deployment's lag from the broker alone."""

import time
from collections import defaultdict

from aiokafka import ConsumerRecord, TopicPartition
from msgspec import Struct

from tidemem.schemas.messages import Erasure
from tidemem.streams.kafka.cluster import WORKERS, Cluster, Offsets
from tidemem.streams.kafka.codec import decode_record
from tidemem.streams.kafka.dead_letters import waiting_letters
from tidemem.streams.kafka.progress import ReadPosition, read_progress
from tidemem.streams.lag import Lag, memory_backlog, memory_staleness
from tidemem.streams.stage import Topic
from tidemem.streams.topology import TOPOLOGY

STAGED = (*(stage.source for stage in TOPOLOGY), Topic.AMENDMENTS)


class Status(Struct, frozen=True):
    workers: int
    lag: dict[Topic, Lag]
    memory_backlog: int
    memory_staleness_seconds: float
    dead_letters: int  # not yet retried or dismissed


async def read_status(cluster: Cluster) -> Status:
    cluster.require(*STAGED, Topic.DEAD_LETTERS)
    lag, (workers, _) = await read_lag(cluster), await cluster.workers()
    letters = sum([1 async for _ in cluster.read(await waiting_letters(cluster))])
    return Status(
        workers,
        lag,
        memory_backlog=memory_backlog(lag),
        memory_staleness_seconds=memory_staleness(lag),
        dead_letters=letters,
    )


async def read_lag(cluster: Cluster) -> dict[Topic, Lag]:
    unread, lost = await _unread_and_lost(cluster)
    firsts: defaultdict[TopicPartition, list[ConsumerRecord]] = defaultdict(list)
    async for record in cluster.read(unread, peek=True):
        firsts[TopicPartition(record.topic, record.partition)].append(record)
    now, lag = time.time(), {}
    for topic in STAGED:
        waiting = {tp: firsts[tp] for tp in cluster.partitions(topic) if tp in firsts}
        times = [own[0].timestamp / 1000 for own in waiting.values()]
        # An erasure is queued anew at each step, so it carries the time that it was asked for.
        if topic == Topic.ERASURES:
            erasures = (
                decode_record(record, Erasure) for own in waiting.values() for record in own
            )
            times += [erasure.asked_at or now for erasure in erasures]
        lag[topic] = Lag(
            sum(_count(own, unread[tp]) for tp, own in waiting.items()),
            round(now - min([now, *times]), 1),
            sum(lost[tp] for tp in cluster.partitions(topic)),
        )
    return lag


def _count(firsts: list[ConsumerRecord], span: range) -> int:
    """Estimate a span's records: its first ones exactly, and the rest by their offsets."""
    rest: int = span.stop - firsts[-1].offset - 1
    return len(firsts) + (rest if rest > 1 else 0)


async def _unread_and_lost(cluster: Cluster) -> tuple[dict[TopicPartition, range], Offsets]:
    """Return each partition's unread offsets, and how many records were deleted unread."""
    partitions = cluster.partitions(*STAGED)
    firsts = await cluster.beginnings(partitions)  # first, or a trim would look like a gap
    commits, saved = await cluster.commits(partitions, WORKERS), await read_progress(cluster)
    ends = await cluster.ends(partitions)
    unread, lost = {}, {}
    for tp in partitions:
        at = commits[tp].offset
        known = saved.get(tp) or ReadPosition(at if at >= 0 else firsts[tp])
        at = at if at >= 0 else known.read_to
        unread[tp] = range(max(at, firsts[tp]), ends[tp])
        lost[tp] = known.lost + max(firsts[tp] - max(at, known.read_to), 0)
    return unread, lost

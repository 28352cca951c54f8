"""The `progress` topic: how far each partition has been read. It outlasts a group's offsets."""

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.codec import decode_record
from tidemem.streams.kafka.sender import ProduceBatch
from tidemem.streams.kafka.topics import PROGRESS


class ReadPosition(Struct, frozen=True):
    """How far one partition has been read, and how many of its records were lost."""

    read_to: int
    lost: int = 0  # records that the broker deleted before they were read


async def read_progress(cluster: Cluster) -> dict[TopicPartition, ReadPosition]:
    if PROGRESS not in cluster.partition_counts:  # no worker of this release has started yet
        return {}
    latest = {record.key: record for record in await cluster.records(PROGRESS)}
    return {_partition(cluster, key): decode_record(r, ReadPosition) for key, r in latest.items()}


def batch_of_progress(cluster: Cluster, rows: dict[TopicPartition, ReadPosition]) -> ProduceBatch:
    prefix, encode = cluster.connection.prefix, msgspec.msgpack.encode
    keys = (f"{tp.topic.removeprefix(prefix)}/{tp.partition}".encode() for tp in rows)
    messages = list(zip(keys, map(encode, rows.values()), strict=True))
    return {TopicPartition(cluster.name(PROGRESS), 0): [*messages]} if rows else {}


def _partition(cluster: Cluster, key: bytes) -> TopicPartition:
    topic, _, number = key.decode().partition("/")
    return TopicPartition(cluster.name(topic), int(number))

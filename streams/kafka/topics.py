"""The topics that a deployment needs: create those that are missing, and check the rest."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code

from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import DEFAULT_PARTITIONS
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.connection import REQUEST_SECONDS
from tidemem.streams.stage import INPUTS, OUTPUTS, Topic

CHANGELOG = "changelog"
MANIFEST = "manifest"
SPEND = "lm-spend"  # made by the first worker that has a budget
PUBLIC = (*INPUTS, *OUTPUTS)
# An owner has the same partition number in all of these.
OWNED = (*(topic for topic in Topic if topic not in PUBLIC), CHANGELOG)
ALL = (MANIFEST, *OWNED, *PUBLIC)

PUBLIC_MESSAGE_BYTES = 1_000_000
OWNED_MESSAGE_BYTES = 8_000_000
COMPACTION_SECONDS = 86_400  # until a replaced or deleted row is due for compaction
TOMBSTONE_SECONDS = 86_400  # that a deletion is kept for replicas to see

_COMPACTION_LAG = "max.compaction.lag.ms"
_NEVER = 2**63 - 1
_MOST_REPLICAS = 3
_CHANGELOG_SEGMENT_BYTES = 64 * 2**20  # the open segment is never compacted
_SPEND_SEGMENT_BYTES = 2**20


async def ensure_topics(
    cluster: Cluster,
    topics: Sequence[str] = ALL,
    partitions: int | None = None,
    replicas: int | None = None,
) -> None:
    counts = cluster.partition_counts
    partitions = partitions or counts.get(CHANGELOG, DEFAULT_PARTITIONS)
    # Checked first as well, so that a refusal leaves nothing behind.
    await _check(cluster, [topic for topic in topics if topic in counts], partitions)
    if missing := [topic for topic in topics if topic not in counts]:
        await _create(cluster, missing, partitions, replicas)
        await _check(cluster, missing, partitions)  # another worker may have got there first


async def delete_topics(cluster: Cluster) -> None:
    await cluster.refresh()
    names = [cluster.name(topic) for topic in (*ALL, SPEND) if topic in cluster.partition_counts]
    response = await cluster.admin.delete_topics(names)
    for name, code in response.topic_error_codes:
        if code:
            raise InputError(f"cannot delete the topic {name}: {for_code(code).__name__}")


async def has_compaction_deadline(cluster: Cluster) -> bool:
    settings = (await _settings(cluster, [CHANGELOG]))[CHANGELOG]
    return int(settings.get(_COMPACTION_LAG, _NEVER)) != _NEVER


def _configs(topic: str) -> dict[str, str]:
    # The broker's clock dates a record, for validation, staleness and retention alike.
    configs = {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime"}
    if topic in (CHANGELOG, MANIFEST, SPEND):
        configs["cleanup.policy"] = "compact"
    if topic == CHANGELOG:
        configs["segment.bytes"] = str(_CHANGELOG_SEGMENT_BYTES)
        configs[_COMPACTION_LAG] = str(1000 * COMPACTION_SECONDS)
        configs["delete.retention.ms"] = str(1000 * TOMBSTONE_SECONDS)
    if topic == SPEND:
        configs["segment.bytes"] = str(_SPEND_SEGMENT_BYTES)
    if topic in OWNED:
        configs["max.message.bytes"] = str(OWNED_MESSAGE_BYTES)
    return configs


async def _create(
    cluster: Cluster, topics: Sequence[str], partitions: int, replicas: int | None
) -> None:
    brokers = len((await cluster.admin.describe_cluster())["brokers"])
    replicas = replicas or min(brokers, _MOST_REPLICAS)
    response = await cluster.admin.create_topics(
        [
            NewTopic(
                cluster.name(topic),
                1 if topic in (MANIFEST, SPEND) else partitions,
                replicas,
                topic_configs=_configs(topic),
            )
            for topic in topics
        ]
    )
    for name, code, *message in response.topic_errors:
        if code and for_code(code) is not TopicAlreadyExistsError:
            cause = next(filter(None, message), for_code(code).__name__)
            raise InputError(f"cannot create the topic {name}: {cause}")
    for _ in range(10 * REQUEST_SECONDS):
        await cluster.refresh()
        if cluster.partition_counts.keys() >= set(topics):
            return
        await asyncio.sleep(0.1)
    raise InputError(
        f"the broker accepted the topic {cluster.name(topics[0])}, but never listed it"
    )


async def _settings(cluster: Cluster, topics: Sequence[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, cluster.name(t)) for t in topics]
    (response,) = await cluster.admin.describe_configs(resources)
    settings = {}
    for code, message, _, name, entries in response.resources:
        if code:
            cause = message or for_code(code).__name__
            raise InputError(f"cannot read the settings of the topic {name}: {cause}")
        topic = name.removeprefix(cluster.connection.prefix)
        settings[topic] = {key: value for key, value, *_ in entries}
    return settings


async def _check(cluster: Cluster, topics: Sequence[str], partitions: int) -> None:
    if not topics:
        return
    faults = []
    for topic, found in (await _settings(cluster, topics)).items():
        name = cluster.name(topic)
        found["partitions"] = str(cluster.partition_counts[topic])
        faults += [f"{name} has {fault}" for fault in _faults(topic, found, partitions)]
    if faults:
        raise InputError(f"{'. '.join(faults)}. Correct that, or choose another --prefix.")


def _faults(topic: str, found: Mapping[str, str], partitions: int) -> Iterator[str]:
    policy, needed = found["cleanup.policy"], _configs(topic)["cleanup.policy"]
    # To keep only each user's latest recommendation is the subscribers' choice.
    if policy != needed and topic != Topic.RECOMMENDATIONS:
        yield f"cleanup.policy={policy}, which would lose records; it needs {needed}"
    size = int(found["max.message.bytes"])
    least = OWNED_MESSAGE_BYTES if topic in OWNED else PUBLIC_MESSAGE_BYTES * (topic in OUTPUTS)
    if size < least:
        yield f"max.message.bytes={size}; it needs at least {least}"
    if topic in OWNED and int(found["partitions"]) != partitions:
        yield f"{found['partitions']} partitions; it needs {partitions}, as do all internal topics"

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
PROGRESS = "progress"
SHARED = "shared"
CHECKPOINTS = "checkpoints"
CALLS, REPLIES = "calls", "replies"
SPEND = "lm-spend"  # made by the first worker that has a budget
PUBLIC = (*INPUTS, *OUTPUTS)
INTERNAL = tuple(topic for topic in Topic if topic not in PUBLIC)
OWNED = (*INTERNAL, CHANGELOG, CALLS, REPLIES)  # an owner has the same partition number in all
LOGS = (SHARED, CHECKPOINTS)  # in one partition, which every worker reads
PRIVATE = (*OWNED, *LOGS)
ALL = (MANIFEST, PROGRESS, *PRIVATE, *PUBLIC)

PUBLIC_MESSAGE_BYTES = 1_000_000
OWNED_MESSAGE_BYTES = 8_000_000
COMPACTION_SECONDS = 86_400  # until a replaced or deleted row is due for compaction
TOMBSTONE_SECONDS = 86_400  # that a deletion is kept for standbys and stopped workers to see
PUBLIC_SECONDS = 7 * 86_400  # that an output is kept, and an input that has been read

_SINGLE = (MANIFEST, PROGRESS, SPEND)  # compacted, in one partition
# A century. No one else would choose it, so it also tells the inputs that are ours to trim.
_UNTIL_TRIMMED = {"retention.ms": str(1000 * 86_400 * 36_500), "retention.bytes": "-1"}
# A broker deletes whole segments, and only closed ones.
_HOURLY, _DAILY = {"segment.ms": str(1000 * 3600)}, {"segment.ms": str(1000 * 86_400)}
_BRIEFLY = dict.fromkeys(("retention.ms", "segment.ms"), str(1000 * 600))
_SET_ON_TOPIC = 1  # as the source of a setting
_COMPACTION_LAG = "max.compaction.lag.ms"
_NEVER = 2**63 - 1
_MOST_REPLICAS = 3
_CHANGELOG_SEGMENT_BYTES = 64 * 2**20  # the open segment is never compacted
_SINGLE_SEGMENT_BYTES = 2**20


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


async def inputs_to_trim(cluster: Cluster) -> list[str]:
    settings = await _settings(cluster, INPUTS)
    return [topic for topic in INPUTS if _UNTIL_TRIMMED.items() <= settings[topic].items()]


async def keep_unread(cluster: Cluster) -> None:
    """Give the internal topics of an earlier release the retention that new ones get."""
    topics = [topic for topic in INTERNAL if topic in cluster.partition_counts]
    # The call replaces all of a topic's own settings.
    for topic, own in (await _settings(cluster, topics, only_own=True)).items():
        name, configs = cluster.name(topic), own | _UNTIL_TRIMMED | _HOURLY
        resource = ConfigResource(ConfigResourceType.TOPIC, name, configs)
        (response,) = await cluster.admin.alter_configs([resource])
        for code, message, *_ in response.resources:
            if code:
                cause = message or for_code(code).__name__
                raise InputError(f"cannot change the retention of the topic {name}: {cause}")


def _configs(topic: str) -> dict[str, str]:
    # The broker's clock dates a record, for validation, staleness and retention alike.
    configs = {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime"}
    if topic in (*INTERNAL, *LOGS):
        configs |= _UNTIL_TRIMMED | _HOURLY
    if topic in (CALLS, REPLIES):
        configs |= _BRIEFLY
    if topic in (*LOGS, CALLS, REPLIES):
        configs["segment.bytes"] = str(_CHANGELOG_SEGMENT_BYTES)
    if topic in INPUTS:
        configs |= _UNTIL_TRIMMED | _DAILY
    if topic in OUTPUTS:
        configs |= {"retention.ms": str(1000 * PUBLIC_SECONDS)} | _DAILY
    if topic in (CHANGELOG, *_SINGLE):
        configs["cleanup.policy"] = "compact"
    if topic == CHANGELOG:
        configs["segment.bytes"] = str(_CHANGELOG_SEGMENT_BYTES)
        configs[_COMPACTION_LAG] = str(1000 * COMPACTION_SECONDS)
        configs["delete.retention.ms"] = str(1000 * TOMBSTONE_SECONDS)
    if topic in (PROGRESS, SPEND):
        configs |= {"segment.bytes": str(_SINGLE_SEGMENT_BYTES)} | _HOURLY
    if topic in PRIVATE:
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
                1 if topic in (*_SINGLE, *LOGS) else partitions,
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


async def _settings(
    cluster: Cluster, topics: Sequence[str], *, only_own: bool = False
) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, cluster.name(t)) for t in topics]
    (response,) = await cluster.admin.describe_configs(resources)
    settings = {}
    for code, message, _, name, entries in response.resources:
        if code and for_code(code).retriable:  # as from a broker that has just started
            raise for_code(code)(name)
        if code:
            cause = message or for_code(code).__name__
            raise InputError(f"cannot read the settings of the topic {name}: {cause}")
        topic = name.removeprefix(cluster.connection.prefix)
        settings[topic] = {
            key: value
            for key, value, _, source, *_ in entries
            if source == _SET_ON_TOPIC or not only_own
        }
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
    least = OWNED_MESSAGE_BYTES if topic in PRIVATE else PUBLIC_MESSAGE_BYTES * (topic in OUTPUTS)
    if size < least:
        yield f"max.message.bytes={size}; it needs at least {least}"
    if topic in OWNED and int(found["partitions"]) != partitions:
        yield f"{found['partitions']} partitions; it needs {partitions}, as do all internal topics"

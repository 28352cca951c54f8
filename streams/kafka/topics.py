"""The topics that a deployment needs: create those that are missing, and check the rest."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    NotControllerError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)

from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import DEFAULT_PARTITIONS
from tidemem.streams.kafka.cluster import Cluster, with_retries
from tidemem.streams.kafka.connection import ignoring_outages, is_retriable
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
SINGLE = (MANIFEST, PROGRESS, SPEND)  # compacted, in one partition
ALL = (MANIFEST, PROGRESS, *PRIVATE, *PUBLIC)

PUBLIC_MESSAGE_BYTES = 1_000_000
OWNED_MESSAGE_BYTES = 8_000_000
COMPACTION_SECONDS = 86_400  # until a replaced or deleted row is due for compaction
TOMBSTONE_SECONDS = 86_400  # that a deletion is kept for standbys and stopped workers to see
PUBLIC_SECONDS = 7 * 86_400  # that an output is kept, and an input that has been read

# A century. No one else would choose it, so it also tells the public topics that are ours to trim.
UNTIL_TRIMMED = {"retention.ms": str(1000 * 86_400 * 36_500), "retention.bytes": "-1"}
IN_SYNC = "min.insync.replicas"
# What a broker may refuse, and what it costs to do without.
COSTS = {
    IN_SYNC: "a record is acknowledged by too few brokers, and can be lost with one of them",
    "segment.ms": "erased records stay on the broker's disk until it closes their segment",
    "max.compaction.lag.ms": "the broker may keep erased rows indefinitely",
    "delete.retention.ms": "an erased user's id stays longer, in the keys of tombstones",
    "segment.bytes": "a topic takes more of the broker's disk, and longer to read at a start",
    "message.timestamp.type": "records are dated by their producers' clocks, which lag relies on",
}

# A broker deletes whole segments, and only closed ones.
_HOURLY, _DAILY = {"segment.ms": str(1000 * 3600)}, {"segment.ms": str(1000 * 86_400)}
_BRIEFLY = dict.fromkeys(("retention.ms", "segment.ms"), str(1000 * 600))
_CHANGELOG_SEGMENT_BYTES = 64 * 2**20  # the open segment is never compacted
_SINGLE_SEGMENT_BYTES = 2**20
_SET_ON_TOPIC = 1  # as the source of a setting
_MOST_REPLICAS = 3
_SIZE_HINT = "offsets.topic.replication.factor"  # no group can form on fewer brokers
_REFUSALS = (InvalidConfigurationError.errno, PolicyViolationError.errno)
_WATCH_SECONDS = 30.0

log = logging.getLogger(__name__)


def settings_for(topic: str, replicas: int) -> dict[str, str]:
    """Return the settings that a new topic is created with."""
    # The broker's clock dates a record, for validation, staleness and retention alike.
    configs = {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime"}
    configs[IN_SYNC] = str(replicas // 2 + 1)
    if topic in (*INTERNAL, *LOGS):
        configs |= UNTIL_TRIMMED | _HOURLY
    if topic in (CALLS, REPLIES):
        configs |= _BRIEFLY
    if topic in (*LOGS, CALLS, REPLIES):
        configs["segment.bytes"] = str(_CHANGELOG_SEGMENT_BYTES)
    if topic in OUTPUTS:
        configs |= {"retention.ms": str(1000 * PUBLIC_SECONDS)} | _DAILY
    if topic in (*INPUTS, Topic.DEAD_LETTERS):
        configs |= UNTIL_TRIMMED | _DAILY
    if topic in (CHANGELOG, *SINGLE):
        configs["cleanup.policy"] = "compact"
    if topic == CHANGELOG:
        configs["segment.bytes"] = str(_CHANGELOG_SEGMENT_BYTES)
        configs["max.compaction.lag.ms"] = str(1000 * COMPACTION_SECONDS)
        configs["delete.retention.ms"] = str(1000 * TOMBSTONE_SECONDS)
    if topic in (PROGRESS, SPEND):
        configs |= {"segment.bytes": str(_SINGLE_SEGMENT_BYTES)} | _HOURLY
    if topic in PRIVATE:
        configs["max.message.bytes"] = str(OWNED_MESSAGE_BYTES)
    return configs


def faults_of(topic: str, found: Mapping[str, str], has: int, partitions: int) -> Iterator[str]:
    """Yield each reason why a topic with those settings, which `has` so many partitions, fails."""
    policy, needed = found["cleanup.policy"], settings_for(topic, 1)["cleanup.policy"]
    # To keep only each user's latest recommendation is the subscribers' choice.
    if policy != needed and topic != Topic.RECOMMENDATIONS:
        yield f"cleanup.policy={policy}, which would lose records; it needs {needed}"
    size = int(found["max.message.bytes"])
    least = OWNED_MESSAGE_BYTES if topic in PRIVATE else PUBLIC_MESSAGE_BYTES
    if size < least and topic not in INPUTS:
        yield f"max.message.bytes={size}; it needs at least {least}"
    if topic in OWNED and has != partitions:
        yield f"{has} partitions; it needs {partitions}, as do all internal topics"
    if topic in LOGS and has != 1:
        yield f"{has} partitions; it needs 1"
    for limit in _limits_in(found) if topic in LOGS else ():
        yield f"{limit}={found[limit]}, which would lose the shared state; it needs -1"


def shortfalls_of(topic: str, found: Mapping[str, str], replicas: int) -> Iterator[tuple[str, str]]:
    """Yield each setting that a usable topic does without, as `KEY=VALUE`, and what that costs."""
    for key, wanted in settings_for(topic, replicas).items():
        if key == IN_SYNC:
            is_met = int(found.get(key, wanted)) >= int(wanted)
        elif key not in COSTS or topic in PUBLIC:  # those may be their users' own
            continue
        elif wanted.isdigit():
            is_met = key in found and int(found[key]) <= int(wanted)
        else:
            is_met = found.get(key) == wanted
        if not is_met:
            yield f"{key}={wanted}", COSTS[key]
    if topic == Topic.DEAD_LETTERS and any(_limits_in(found)):
        settings = " and ".join(map("=".join, UNTIL_TRIMMED.items()))
        yield settings, "a refused record can expire before anyone has read it"


def _limits_in(found: Mapping[str, str]) -> Iterator[str]:
    if 0 <= int(found["retention.ms"]) < int(UNTIL_TRIMMED["retention.ms"]):
        yield "retention.ms"
    if int(found["retention.bytes"]) >= 0:
        yield "retention.bytes"


async def ensure_topics(
    cluster: Cluster,
    topics: Sequence[str] = ALL,
    partitions: int | None = None,
    replicas: int | None = None,
) -> None:
    """Create the missing topics, refuse unfit ones, and log the settings that they lack."""
    counts = cluster.partition_counts
    partitions = partitions or counts.get(CHANGELOG, DEFAULT_PARTITIONS)
    # Checked first as well, so that a refusal leaves nothing behind.
    await _check(cluster, [topic for topic in topics if topic in counts], partitions)
    if missing := [topic for topic in topics if topic not in counts]:
        await _create(cluster, missing, partitions, replicas or await _default_replicas(cluster))
        await _check(cluster, missing, partitions)  # another worker may have got there first
    for shortfall in await shortfalls(cluster, topics):
        log.warning("%s", shortfall)


async def shortfalls(cluster: Cluster, topics: Sequence[str]) -> list[str]:
    """Return a sentence for each setting that some of the topics do without, with its cost."""
    lacking = defaultdict(list)
    for topic, found in (await topic_settings(cluster, topics)).items():
        for shortfall in shortfalls_of(topic, found, cluster.replicas[topic]):
            lacking[shortfall].append(cluster.name(topic))
    return [
        f"Without {setting}, {cost}: {', '.join(sorted(names))}"
        for (setting, cost), names in lacking.items()
    ]


async def watch_topics(cluster: Cluster) -> None:
    """Raise once a topic has been deleted, since its clients would wait for it for ever."""
    needed = {cluster.name(topic): cluster.partition_counts[topic] for topic in ALL}
    suspects: set[str] = set()
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        with ignoring_outages("A look at the topics"):
            listed = {
                t["topic"]: len(t["partitions"]) for t in await cluster.admin.describe_topics()
            }
            gone = {name for name, count in needed.items() if listed.get(name, 0) < count}
            if gone & suspects:
                raise InputError(
                    f"the topic {min(gone & suspects)} was deleted, or access to it withdrawn. "
                    "Restore it, or start the worker again to have it made anew."
                )
            suspects = gone if listed else set()  # a broker that has just started lists none


async def delete_topics(cluster: Cluster) -> None:
    async def delete() -> None:
        await cluster.refresh()
        names = [cluster.name(t) for t in (*ALL, SPEND) if t in cluster.partition_counts]
        for name, code in (await cluster.admin.delete_topics(names)).topic_error_codes:
            if code == NotControllerError.errno:  # another broker has just become that
                raise NotControllerError(name)
            if code:
                raise InputError(f"cannot delete the topic {name}: {for_code(code).__name__}")

    await with_retries(delete)


async def ours_to_trim(cluster: Cluster, topics: Sequence[str]) -> list[str]:
    """Return those of the topics whose retention leaves the deleting of records to us."""
    settings = await topic_settings(cluster, topics)
    return [topic for topic in topics if UNTIL_TRIMMED.items() <= settings[topic].items()]


async def upgrade_topics(cluster: Cluster) -> None:
    """Give an earlier release's topics the retention and the in-sync replicas that new ones get."""
    topics = [topic for topic in (*ALL, SPEND) if topic in cluster.partition_counts]
    effective = await topic_settings(cluster, topics)
    # The call replaces all of a topic's own settings.
    for topic, own in (await topic_settings(cluster, topics, only_own=True)).items():
        wanted, configs = settings_for(topic, cluster.replicas[topic]), dict(own)
        is_limited = not UNTIL_TRIMMED.items() <= own.items()
        if topic in INPUTS and is_limited:
            continue  # its users made it
        is_ours = own.get("retention.ms") == str(1000 * PUBLIC_SECONDS)
        if (topic in INTERNAL and is_limited) or (topic == Topic.DEAD_LETTERS and is_ours):
            configs |= UNTIL_TRIMMED | {"segment.ms": wanted["segment.ms"]}
        if IN_SYNC not in own and int(effective[topic][IN_SYNC]) < int(wanted[IN_SYNC]):
            configs[IN_SYNC] = wanted[IN_SYNC]
        if configs != own:
            await _alter(cluster, topic, configs)


async def topic_settings(
    cluster: Cluster, topics: Sequence[str], *, only_own: bool = False
) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, cluster.name(t)) for t in topics]

    async def ask() -> dict[str, dict[str, str]]:
        (response,) = await cluster.admin.describe_configs(resources)
        settings = {}
        for code, message, _, name, entries in response.resources:
            if code and is_retriable(error := for_code(code)(message or name)):
                raise error  # this broker has yet to hear of a new topic, or has just woken
            if code:
                cause = message or for_code(code).__name__
                raise InputError(f"cannot read the settings of the topic {name}: {cause}")
            settings[name.removeprefix(cluster.connection.prefix)] = {
                key: value
                for key, value, _, source, *_ in entries
                if source == _SET_ON_TOPIC or not only_own
            }
        return settings

    return await with_retries(ask) if topics else {}


async def _alter(cluster: Cluster, topic: str, configs: Mapping[str, str]) -> None:
    resource = ConfigResource(ConfigResourceType.TOPIC, cluster.name(topic), dict(configs))
    (response,) = await cluster.admin.alter_configs([resource])
    for code, message, *_ in response.resources:
        if code:
            cause = message or for_code(code).__name__
            raise InputError(f"cannot change the settings of the topic {resource.name}: {cause}")


async def _default_replicas(cluster: Cluster) -> int:
    """Return three, or fewer on a smaller cluster. Metadata lists only the brokers that are up."""
    up = [broker["node_id"] for broker in (await cluster.admin.describe_cluster())["brokers"]]
    if CHANGELOG in cluster.replicas:
        size = cluster.replicas[CHANGELOG]
    elif (size := _MOST_REPLICAS) > len(up):
        size = min(await _known_size(cluster, up), _MOST_REPLICAS)
    if size > len(up):
        raise InputError(
            f"new topics need {size} brokers, and only {len(up)} of them answered. Start the rest, "
            f"or give `tidemem worker` --replicas {len(up)} to keep fewer copies for good."
        )
    if size < _MOST_REPLICAS:
        log.info("New topics get a replication factor of %d", size)
    return size


async def _known_size(cluster: Cluster, up: Sequence[int]) -> int:
    """Return how many brokers there are by their own settings, and by others' topics."""
    partitions = (p for t in await cluster.admin.describe_topics() for p in t["partitions"])
    known = {*up, *(node for partition in partitions for node in partition["replicas"])}
    asked = ConfigResource(ConfigResourceType.BROKER, str(up[0]), {_SIZE_HINT: None})
    (response,) = await cluster.admin.describe_configs([asked])
    ((code, _, _, _, entries),) = response.resources
    if code:
        log.warning("The cluster does not tell its size; the brokers seen are %s", sorted(known))
    return max([len(known), *(int(value) for key, value, *_ in entries if key == _SIZE_HINT)])


async def _create(cluster: Cluster, topics: Sequence[str], partitions: int, replicas: int) -> None:
    """Create the topics, without any optional setting that the broker refuses."""

    async def create(
        wanted: Mapping[str, dict[str, str]], *, trial: bool = False
    ) -> dict[str, str]:
        """Return the broker's cause for each topic whose settings it refuses."""
        new = [
            NewTopic(
                cluster.name(topic),
                1 if topic in (*SINGLE, *LOGS) else partitions,
                replicas,
                topic_configs=configs,
            )
            for topic, configs in wanted.items()
        ]
        response = await with_retries(
            partial(cluster.admin.create_topics, new, validate_only=trial)
        )
        refused = {}
        for name, code, *message in response.topic_errors:
            cause = next(filter(None, message), for_code(code).__name__)
            if code in _REFUSALS:
                refused[name.removeprefix(cluster.connection.prefix)] = cause
            elif code and code != TopicAlreadyExistsError.errno:
                raise InputError(f"cannot create the topic {name}: {cause}")
        return refused

    wanted = {topic: settings_for(topic, replicas) for topic in topics}
    if refused := await create(wanted):
        # Brokers word their refusals as they like, so each setting is tried by itself.
        taken = {topic: _only(wanted[topic], wanted[topic].keys() - COSTS) for topic in refused}
        for key in COSTS:
            tried = {topic: taken[topic] | _only(wanted[topic], [key]) for topic in taken}
            refused = await create(tried, trial=True)
            taken |= {topic: tried[topic] for topic in tried.keys() - refused}
        for topic, cause in (await create(taken)).items():
            raise InputError(f"cannot create the topic {cluster.name(topic)}: {cause}")
    await with_retries(partial(_require_listed, cluster, topics))


def _only(settings: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key in keys}


async def _require_listed(cluster: Cluster, topics: Sequence[str]) -> None:
    await cluster.refresh()
    if unlisted := set(topics) - cluster.partition_counts.keys():
        raise UnknownTopicOrPartitionError(
            f"{cluster.name(min(unlisted))} was made, and is not listed"
        )


async def _check(cluster: Cluster, topics: Sequence[str], partitions: int) -> None:
    faults = [
        f"{cluster.name(topic)} has {fault}"
        for topic, found in (await topic_settings(cluster, topics)).items()
        for fault in faults_of(topic, found, cluster.partition_counts[topic], partitions)
    ]
    if faults:
        raise InputError(f"{'. '.join(faults)}. Correct that, or choose another --prefix.")

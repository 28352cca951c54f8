"""Nothing unread is deleted by our topics, and what another topic loses is told."""

import json

import pytest
from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.protocol.admin import DeleteGroupsRequest
from builders import event
from live import eventually

from tidemem.streams.kafka import topics
from tidemem.streams.kafka.status import read_status
from tidemem.streams.kafka.worker import trimming
from tidemem.streams.stage import Topic

pytestmark = pytest.mark.slow

YEAR_MS = 365 * 86_400_000


def create(stack, name, partitions, **configs):
    configs = {key.replace("_", "."): str(value) for key, value in configs.items()}
    topic = NewTopic(stack.prefix + name, partitions, 1, topic_configs=configs)
    stack.run(stack.cluster.admin.create_topics([topic]))
    eventually(lambda: stack.run(stack.cluster.refresh()) or name in stack.cluster.partition_counts)


def held(stack, topic):
    return sum(map(len, stack.run(stack.cluster.spans(topic)).values()))


def test_our_topics_keep_what_is_unread_and_only_ours_are_trimmed(stack, monkeypatch):
    create(stack, "items", 1, retention_ms=-1)
    create(stack, "queries", 4, max_message_bytes=9_000_000)  # as the last release left it
    stack.create_topics().run(topics.keep_unread(stack.cluster))
    settings = stack.run(topics._settings(stack.cluster, topics.ALL))
    for topic in (Topic.INTERACTIONS, *topics.INTERNAL):
        assert int(settings[topic]["retention.ms"]) > 10 * YEAR_MS
    assert settings["queries"]["max.message.bytes"] == "9000000"

    written = (Topic.ITEMS, Topic.INTERACTIONS, Topic.QUERIES)
    for topic in written:
        stack.produce(topic, [b"x"] * 10, keyed=False)
    ends = stack.run(stack.cluster.ends(stack.cluster.partitions(*written)))
    read_to = {tp: max(end - 3, 0) for tp, end in ends.items()}
    stack.run(trimming.trim(stack.cluster, read_to))
    assert [held(stack, topic) for topic in written] == [10, 10, 3]
    monkeypatch.setattr(trimming, "PUBLIC_SECONDS", -60)  # a week has passed
    stack.run(trimming.trim(stack.cluster, read_to))
    assert [held(stack, topic) for topic in written] == [10, 3, 3]


def test_records_that_expired_unread_are_counted_though_the_offsets_expired_too(stack, tidemem):
    create(stack, "interactions", 1)
    (tp,) = stack.create_topics().cluster.partitions(Topic.INTERACTIONS)
    admin = stack.cluster.admin

    def lost():
        lag = stack.run(read_status(stack.cluster)).lag
        return {topic: each.lost for topic, each in lag.items() if each.lost}

    def expire(count):
        stack.produce(Topic.INTERACTIONS, [event("bob", "tea0", n) for n in range(count)])
        stack.run(admin.delete_records({tp: RecordsToDelete(-1)}))

    first = stack.start()
    stack.send([event("ann", "tea0", day) for day in range(5)])
    stack.runtime.drain()
    assert (first.stop(), lost()) == (0, {})
    expire(100)
    stack.run(admin._send_request(DeleteGroupsRequest([stack.prefix + "workers"])))
    assert stack.run(stack.cluster.committed([tp], "workers")) == {tp: 0}
    assert lost() == {"interactions": 100}
    assert "100 records of interactions lost" in tidemem("status", *stack.flags)[1]

    stack.send([event("ann", "tea1", 9)])
    second = stack.start()
    stack.verify()
    assert "100 records of" in second.log
    assert second.metric("lost_records", stage="interactions") == 100
    # What the first worker had read is gone, which is no loss.
    eventually(lambda: held(stack, Topic.INTERACTIONS_BY_USER) <= 1)
    status = json.loads(tidemem("status", *stack.flags, "--json")[1])
    assert [lag["lost"] for lag in status["lag"].values() if lag["lost"]] == [100]

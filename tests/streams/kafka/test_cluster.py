"""Several brokers, of which one may be down, hung, or behind the others."""

import asyncio
import signal
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiokafka.errors import (
    KafkaConnectionError,
    NotControllerError,
    UnknownError,
    UnknownTopicOrPartitionError,
)
from broker import OF_THREE, Broker, free_port
from builders import shelf, tasteful_log
from live import Stack, eventually

from tidemem.schemas.errors import InputError
from tidemem.streams.kafka.cluster import WORKERS
from tidemem.streams.kafka.connection import Connection, is_retriable
from tidemem.streams.kafka.remote import open_remote
from tidemem.streams.kafka.topics import (
    ALL,
    CHANGELOG,
    IN_SYNC,
    SHARED,
    delete_topics,
    topic_settings,
)
from tidemem.streams.kafka.worker.transactions import open_producer
from tidemem.streams.stage import Topic

pytestmark = pytest.mark.slow


def test_on_three_brokers_a_record_has_two_copies_and_a_hung_broker_is_left_behind(tmp_path):
    def brokers():
        return len(stack.run(cluster.admin.describe_cluster())["brokers"])

    def leader_of_the_shared_log():
        (topic,) = stack.run(cluster.admin.describe_topics([cluster.name(SHARED)]))
        return topic["partitions"][0]["leader"]

    async def offsets_by(cluster):
        ends = await cluster.ends(cluster.partitions(SHARED, CHANGELOG))
        return ends | await cluster.committed(cluster.partitions(Topic.INTERACTIONS), WORKERS)

    log = sorted(tasteful_log(users=12), key=lambda row: row["timestamp"])
    # Some of the woken broker's threads will wait for ZooKeeper, and others must be left to answer.
    with (
        Broker(tmp_path, free_port(), OF_THREE | {"num.io.threads": 32}) as broker,
        Stack(broker.address, tmp_path) as stack,
    ):
        cluster = stack.cluster
        with pytest.raises(InputError, match="need 3 brokers, and only 1 of them answered"):
            stack.create_topics()
        broker.start(1)
        broker.start(2)
        eventually(lambda: brokers() == 3)
        worker = stack.start().ready()
        stack.run(cluster.refresh())
        assert set(cluster.replicas.values()) == {3}
        assert {own[IN_SYNC] for own in stack.run(topic_settings(cluster, ALL)).values()} == {"2"}
        stack.produce(Topic.ITEMS, shelf())
        stack.send(log[:30])
        stack.runtime.drain()

        broker.send_signal(signal.SIGSTOP, hung := leader_of_the_shared_log())
        stack.sent += log[30:]
        eventually(lambda: worker.call("POST", "/interactions", log[30:])[0] == 202)
        eventually(lambda: worker.metric("view_rows", kind="events") == len(log))
        eventually(lambda: worker.get("/ready").status == 200)
        # Until it has rejoined, it thinks that it leads, and reports the ends that it last knew.
        with broker.admitting_no_broker():
            stored = stack.run(offsets_by(cluster))
            broker.send_signal(signal.SIGCONT, hung)
            assert len(stack.runtime.view().events) == len(log)
            for _ in range(10):  # a client asks brokers at random
                with open_remote(Connection(broker.address_of(hung), stack.prefix), int) as late:
                    found = late.run(offsets_by(late.cluster))
                assert [tp for tp in stored if found[tp] < stored[tp]] == []
        stack.verify()


@pytest.mark.parametrize("error", [UnknownTopicOrPartitionError, UnknownError])
def test_a_broker_that_has_yet_to_hear_of_the_topics_or_has_just_woken_is_asked_again(
    stack, monkeypatch, error
):
    admin, behind = stack.cluster.admin, [True, True]
    describe = admin.describe_configs

    async def from_a_slow_broker(resources):
        (response,) = await describe(resources)
        if resources[0].name.startswith(stack.prefix) and behind and behind.pop():
            response.resources[0] = (error.errno, *response.resources[0][1:])
        return [response]

    monkeypatch.setattr(admin, "describe_configs", from_a_slow_broker)
    assert (stack.create_topics().cluster.partition_counts.keys(), behind) == (set(ALL), [])


def test_topics_are_deleted_though_the_controller_has_just_moved(stack, monkeypatch):
    admin, refusals = stack.cluster.admin, [NotControllerError.errno]
    delete = admin.delete_topics

    async def of_a_former_controller(names):
        if refusals:
            return SimpleNamespace(topic_error_codes=[(names[0], refusals.pop())])
        return await delete(names)

    monkeypatch.setattr(admin, "delete_topics", of_a_former_controller)
    stack.make_topic(SHARED, 1)
    stack.run(delete_topics(stack.cluster))
    assert not refusals
    eventually(lambda: not (stack.run(stack.cluster.refresh()) or stack.cluster.partition_counts))


def test_a_producer_that_meets_a_starting_broker_can_be_opened_again(monkeypatch):
    async def opening():
        async with open_producer(cluster, "name"):
            pass

    monkeypatch.setattr("aiokafka.client.AIOKafkaClient.bootstrap", AsyncMock())  # it names none
    cluster = SimpleNamespace(connection=Connection("127.0.0.1:1", "p."), by_live_brokers=dict)
    with pytest.raises(KafkaConnectionError) as raised:
        asyncio.run(opening())
    assert is_retriable(raised.value)

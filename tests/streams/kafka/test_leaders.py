"""Whichever brokers a client asks first, one that was deposed does not mislead it."""

import asyncio
from itertools import permutations
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.client import ConnectionGroup
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest, MetadataResponse_v5

from tidemem.streams.kafka import leaders
from tidemem.streams.kafka.connection import is_retriable

LOG = TopicPartition("log", 0)
DEPOSED, SUCCESSOR = 0, 1


def metadata(leader):
    brokers = [(number, "127.0.0.1", 1, None) for number in range(3)]
    partition = (0, LOG.partition, leader, [0, 1, 2], [0, 1, 2], [])
    return MetadataResponse_v5(0, brokers, "", leader, [(0, LOG.topic, False, [partition])])


def ask(question, states, monkeypatch):
    """Ask a client that last heard from the deposed broker. It tries them in the order given."""

    def connection_to(number):
        async def send(request, **options):
            if states[number] == "hung":
                await asyncio.Future()
            if states[number] == "late":
                raise TimeoutError
            leader = DEPOSED if states[number] == "stale" else SUCCESSOR
            found = SimpleNamespace(error_code=0, coordinator_id=leader)
            return metadata(leader) if isinstance(request, MetadataRequest) else found

        return SimpleNamespace(send=send, close=Mock())

    async def connect(number, group=ConnectionGroup.DEFAULT):
        return None if states[number] == "down" else connections[number, group]

    async def asking():
        client = AIOKafkaClient()
        client.cluster.update_metadata(metadata(DEPOSED))
        client._conns, client._get_conn, client._topics = connections, connect, {LOG.topic}
        client.force_metadata_update = lambda: client._metadata_update(client.cluster, [LOG.topic])
        return await asyncio.wait_for(question(client), 60)

    connections = {(n, ConnectionGroup.DEFAULT): connection_to(n) for n in range(3)}
    monkeypatch.setattr(leaders, "_SILENT_SECONDS", 0.001)
    monkeypatch.setattr(leaders.random, "sample", lambda brokers, count: [2, 1, 0])
    return asyncio.run(asking())


async def leader_of_the_log(client):
    await leaders.confirm_leaders(client, [LOG.topic])
    return client.cluster.leader_for_partition(LOG)


async def coordinator(client):
    return await leaders.find_coordinator(client, "group")


@pytest.mark.parametrize("question", [leader_of_the_log, coordinator])
@pytest.mark.parametrize("odd", ["stale", "hung", "down"])
def test_two_brokers_outvote_one_that_is_stale_and_wait_for_none(question, odd, monkeypatch):
    for states in set(permutations([odd, "up", "up"])):
        assert ask(question, states, monkeypatch) == SUCCESSOR


@pytest.mark.parametrize("question", [leader_of_the_log, coordinator])
def test_the_only_broker_that_can_be_reached_is_believed(question, monkeypatch):
    for states in set(permutations(["up", "down", "down"])):
        assert ask(question, states, monkeypatch) == SUCCESSOR


@pytest.mark.parametrize("question", [leader_of_the_log, coordinator])
@pytest.mark.parametrize(
    "brokers", [("stale", "up", "down"), ("stale", "up", "hung"), ("down",) * 3]
)
def test_with_no_agreement_the_caller_must_ask_again(question, brokers, monkeypatch):
    for states in set(permutations(brokers)):
        with pytest.raises(KafkaError) as raised:
            ask(question, states, monkeypatch)
        assert is_retriable(raised.value)


def test_a_refresh_that_times_out_leaves_the_connection_to_its_other_users(monkeypatch):
    async def refresh(client):
        assert await client.force_metadata_update()
        return [connection.close.called for connection in client._conns.values()]

    assert ask(refresh, ("late", "up", "up"), monkeypatch) == [False] * 3

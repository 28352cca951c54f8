"""The uses of Faust's private names that a worker could go a long time without missing.

Without any of the others, no worker recovers its tables or gets a record.
"""

import asyncio
import inspect
from operator import attrgetter
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import Fetcher

from tidemem.streams.kafka.connection import Connection
from tidemem.streams.kafka.worker import faust_app, tables
from tidemem.streams.kafka.worker.faust_app import App, Assignment

CHANGELOG = TopicPartition("p.changelog", 0)


@pytest.fixture
def with_app(tmp_path):
    """Run some work on an app that is never started."""

    async def run(work):
        app = App(Connection("127.0.0.1:1", "p."), tmp_path, session_seconds=6, standbys=0)
        app.assigned = Assignment([], [CHANGELOG])
        return await asyncio.wait_for(work(app), 10)

    return lambda work: asyncio.run(run(work))


@pytest.mark.parametrize(
    ("ours", "names"),
    [
        (App, "_on_partitions_revoked _on_partitions_assigned _new_transport"),
        (faust_app._Thread, "_create_worker_consumer _fetch_records"),
        (faust_app._Consumer, "_new_consumer_thread _to_message"),
        (tables.FaustTable, "_new_store"),
    ],
)
def test_these_are_the_private_methods_that_are_replaced(ours, names):
    private = (name for name in vars(ours) if name.startswith("_") and not name.endswith("__"))
    replaced = {name for name in private if inspect.isfunction(getattr(ours.__base__, name, None))}
    assert replaced == set(names.split())


@pytest.mark.parametrize("part", ["consumer", "consumer._thread", "_fetcher", "tables.recovery"])
def test_a_part_of_faust_that_gives_up_ends_the_worker(with_app, part):
    async def crash(app):
        await attrgetter(part)(app).crash(ZeroDivisionError())
        return await app.until_crashed()

    assert isinstance(with_app(crash), ZeroDivisionError)


def test_nothing_is_passed_on_once_a_rebalance_has_begun(with_app):
    async def revoke(app):
        app.assigned.passed_on[CHANGELOG] = 5
        await app._on_partitions_revoked(set())
        return app.assigned.passed_on

    assert with_app(revoke) == {}


def test_a_changelog_that_is_rewound_is_not_dropped_as_seen(with_app):
    async def rewind(app):
        async def fetched(timeout):
            yield CHANGELOG, app.consumer._to_message(CHANGELOG, tables.Fetched(offsets.pop(0), []))
            await thread.rewind(app.assigned, {CHANGELOG: 0})
            if not offsets:
                app._fetcher._stopped.set()

        async def passed_on(message):
            seen.append(message.offset)

        thread, offsets, seen = app.consumer._thread, [range(9), range(4)], []
        thread._consumer = SimpleNamespace(assignment=lambda: {CHANGELOG}, seek=lambda *to: None)
        app.consumer.getmany, app.consumer.callback = fetched, passed_on
        await app.consumer._drain_messages(app._fetcher)
        return seen

    assert with_app(rewind) == [8, 3]


def test_a_fetch_gathers_records_only_while_input_keeps_coming(with_app):
    async def paced(app):
        fetcher, paces = SimpleNamespace(), []
        for _ in range(4):
            app.consumer._thread._pace(fetcher)
            paces.append(fetcher._fetch_min_bytes > 1)
            app.note_fetch([TopicPartition("p.interactions", 0)])
        return paces, vars(fetcher)

    paces, changed = with_app(paced)
    assert paces == [False, False, False, True]
    assert set(changed) <= set(Fetcher.__init__.__code__.co_names)

"""The inbox, the codec and the cutting of batches, with no broker."""

import itertools
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from builders import Driver, event, reviewed, shelf, tasteful_log
from hypothesis import given
from hypothesis import strategies as st
from scripted_lm import scripted

from tidemem.schemas.errors import InputError
from tidemem.schemas.methods import method_named
from tidemem.schemas.tables import Table, Write
from tidemem.streams.kafka.codec import decode_write, encode_write
from tidemem.streams.kafka.sender import BATCH_BYTES, Sender, cut, size_of
from tidemem.streams.kafka.worker.inbox import Inbox


def record(key=None, value=None, partition=0, offset=0):
    return SimpleNamespace(topic="t", key=key, value=value, partition=partition, offset=offset)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3_000_000)), max_size=20),
    st.integers(1, 9),
)
def test_an_inbox_gives_every_record_once_and_each_partition_in_order(arrivals, most):
    records = [record(None, bytes(size), part, at) for at, (part, size) in enumerate(arrivals)]
    inbox, taken = Inbox(), []
    inbox.add(records)
    while batch := inbox.take(most):
        assert len(batch) <= most
        assert sum(len(r.value) for r in batch[:-1]) < 8_000_000
        taken += batch
    assert sorted(taken, key=lambda r: r.partition) == sorted(records, key=lambda r: r.partition)
    assert not any(inbox.is_full(TopicPartition("t", part)) for part in range(4))


def test_a_backlog_in_one_partition_pauses_it_and_starves_no_other():
    inbox = Inbox()
    inbox.add([record(value=bytes(1000))] * 5000 + [record(partition=1)])
    assert [inbox.is_full(TopicPartition("t", part)) for part in (0, 1)] == [True, False]
    assert [r.partition for r in inbox.take(3)] == [0, 1, 0]


@given(st.lists(st.integers(0, 600_000), max_size=12))
def test_a_batch_is_small_unless_it_is_one_record(sizes):
    messages = [(b"%d" % at, bytes(size)) for at, size in enumerate(sizes)]
    batches = list(cut(messages))
    assert list(itertools.chain(*batches)) == messages
    assert all(len(batch) == 1 or sum(map(size_of, batch)) <= BATCH_BYTES for batch in batches)


def test_every_row_survives_the_changelog(tmp_path):
    method = method_named("tidemem", ("calls_per_event=1",))
    pipeline = Driver(shelf(), lm=scripted(tmp_path)[0], method=method)
    pipeline.send_daily(reviewed(tasteful_log(users=6, days=3)))
    pipeline.send(*(event(f"u{n % 6}", "tea0", 4 + n, kind="view") for n in range(250)))  # a round
    pipeline.forget("u5")
    pipeline.merge("u4", "u3", day=1)
    pipeline.expose("u1")
    for table, rows in pipeline.tables().items():
        assert rows
        for write in (Write(table, k, row) for k in rows for row in (rows[k], None)):
            assert decode_write(record(*encode_write(write))) == write


@pytest.mark.parametrize("key", [None, b"x", b"[]", b'["nope","a"]', b'["events","a","b"]'])
def test_a_foreign_changelog_record_is_refused(key):
    with pytest.raises(InputError, match="offset 0 of t"):
        decode_write(record(key, b"junk"))


def test_an_owners_partition_never_changes():
    sender = Sender(SimpleNamespace(name=str, partition_counts={"changelog": 1000}), None)
    keys = {Table.NOTES: ("user:ann", "n"), Table.EVENTS: ("ann", "e")}
    (tp,) = sender.batch_of_writes([Write(table, key, None) for table, key in keys.items()])
    assert tp.partition == 361


def test_a_few_large_records_are_a_batch_that_is_not_worth_waiting_on():
    inbox = Inbox()
    inbox.add([record(None, bytes(5_000_000), 0, 0)])
    assert (inbox.has_batch(1), inbox.has_batch(1000)) == (True, False)
    inbox.add([record(None, bytes(5_000_000), 1, 0)])
    assert inbox.has_batch(1000)

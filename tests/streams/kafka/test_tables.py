"""A worker's table on RocksDB, with no broker."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from builders import DAY, START, Driver, shelf
from faust.types import TP
from planted import LOG, USER, bytes_under, echo, traces
from scripted_lm import scripted

from tidemem.operators.erasure.trace import users_of
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Table, Write, is_user, user_hash
from tidemem.streams.kafka.codec import decode_pair, encode_write
from tidemem.streams.kafka.connection import Connection
from tidemem.streams.kafka.rpc_requests import RowsCitingNotes, RowsNamingUser
from tidemem.streams.kafka.shared.checkpoints import Followed
from tidemem.streams.kafka.shared.partial_view import PartialView
from tidemem.streams.kafka.worker import tables as module
from tidemem.streams.kafka.worker.erasing import rows_for
from tidemem.streams.kafka.worker.faust_app import App
from tidemem.streams.kafka.worker.ownership import Ownership


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_FILE_BYTES", 2**16)

    async def opened():
        (folder := tmp_path / "tables").mkdir()
        return App(Connection("127.0.0.1:1", "p."), folder, session_seconds=6, standbys=0).store

    store = asyncio.run(opened())
    db = store._db_for_partition(0)
    yield store
    db.close()


@pytest.fixture
def tables(store, tmp_path):
    lm, server, _ = scripted(tmp_path)
    server.script = echo
    pipeline = Driver(shelf(each=2), lm=lm, method=method_named("atomrec"))
    pipeline.send_daily(LOG)
    pipeline.merge("guest", USER, day=9)
    pipeline.merge("another", "bob", day=9)
    tables = pipeline.tables()
    store.write(0, [encode_write(Write(t, *row)) for t in tables for row in tables[t].items()], 1)
    return tables


def given(store, asked):
    return {decode_pair(*pair).row for pair in rows_for(asked, store, 0)}


@pytest.mark.parametrize("known", [USER, ""])
def test_an_erasure_reads_no_others_rows_but_to_find_an_id_that_it_lacks(store, tables, known):
    def counting(*where):
        read.extend(found := list(scan(*where)))
        return found

    scan, store.scan, read = store.scan, counting, []
    theirs = {
        *(event for event in tables[Table.EVENTS].values() if event.user_id == USER),
        *(note for note in tables[Table.NOTES].values() if note.owner == f"user:{USER}"),
        *(edit for edit in tables[Table.EDITS].values() if USER in users_of(edit)),
        *(merge for merge in tables[Table.MERGES].values() if merge.user_id == USER),
    }
    assert len(set(map(type, theirs))) == 4
    assert given(store, RowsNamingUser(user_hash(USER), known)) == theirs
    others = sum(event.user_id != USER for event in tables[Table.EVENTS].values())
    assert len(read) == len(theirs) + (0 if known else others)


def test_what_cites_a_note_is_found_until_it_is_replaced_or_deleted(store, tables, tmp_path):
    notes, edits = tables[Table.NOTES].values(), tables[Table.EDITS].values()
    linked = frozenset(link.note_id for note in notes for link in note.links)
    read = frozenset(note_id for edit in edits for note_id in edit.read)
    assert (
        given(store, RowsCitingNotes(Table.NOTES, linked)) == {n for n in notes if n.links} != set()
    )
    assert given(store, RowsCitingNotes(Table.EDITS, read)) == {e for e in edits if e.read} != set()

    store.write(0, [encode_write(Write(t, key, None)) for t in tables for key in tables[t]], 2)
    assert list(store.scan(0, b"#")) == []
    store.rewrite(0, generation=2)
    assert traces(bytes_under(tmp_path / "tables")) == set()


def events_of(user, *, deleted=False):
    events = (Event(user, f"e{n}", "tea0" * 30, n, None, 0) for n in range(50))
    return [encode_write(Write(Table.EVENTS, e.key, None if deleted else e)) for e in events]


@pytest.mark.parametrize("others_deleted", [0, 1, 40])
def test_a_rewrite_is_of_the_files_with_deleted_rows_and_leaves_no_id_even_in_hex(
    store, tmp_path, others_deleted
):
    def files():
        return {file["name"] for file in store._db(0).live_files()}

    others = [f"{letter}{n}" for letter in "az" for n in range(300)]
    store.write(0, [pair for user in (USER, *others) for pair in events_of(user)], 1)
    store._db(0).flush()
    store._db(0).compact_range(None, None)
    store.write(0, events_of("m"), 2)
    store._db(0).flush()
    store._db(0).compact_range(None, None)
    before = files()
    store.rewrite(0, generation=2)
    assert (len(before) > 10, before <= files()) == (True, True), "nothing had been deleted"

    for user in (USER, *others[:others_deleted]):
        store.write(0, events_of(user, deleted=True), 3)
    store.rewrite(0, generation=4)
    held = bytes_under(tmp_path / "tables")
    assert (traces(held), USER.encode().hex().upper().encode() in held) == (set(), False)
    assert len(store.users_starting(0, "", 1000)) == len(others) + 1 - others_deleted
    kept = len(before & files()) / len(before)
    assert kept == 0 if others_deleted > module._MOST_STALE else kept > 0.5, kept


def test_users_notes_are_shared_or_withdrawn_once_the_method_has_changed(store, tables):
    def unshared(method):
        view = PartialView(8, Settings(method=method_named(method)), 1, store)
        owner = Ownership(store, SimpleNamespace(view=view, followed=followed), "changelog")
        return {write.key: write.row for write in owner._take_up({0})}

    notes = {key: note for key, note in tables[Table.NOTES].items() if is_user(key[0])}
    (same, *others), gone, followed = notes, ("user:gone", "n"), Followed()
    followed.copies[Table.NOTES] = {same: notes[same], gone: notes[same]}
    assert unshared("atomrec") == {key: notes[key] for key in others} | {gone: None}
    assert unshared("tidemem") == {same: None, gone: None}


def test_a_sweep_finds_the_owners_of_expired_events_and_notes(store, tables):
    sends = store.expired(0, START + DAY / 2)
    assert {(sent.topic, sent.key) for sent in sends} >= {
        ("interactions-by-user", "early"),
        ("memory-jobs", "user:early"),
    }
    assert not traces(sends)


def test_a_partition_that_a_rebalance_adds_in_mid_recovery_is_read_from_its_start(store):
    async def recovering():
        recovery, tp = store.app.tables.recovery, TP("p.changelog", 0)
        recovery.add_standby(store.table, tp)  # after Faust has given the others their offsets
        await recovery._seek_offsets(consumer, {tp}, recovery.standby_offsets, "standby")

    consumer = SimpleNamespace(seek_wait=AsyncMock())
    asyncio.run(recovering())
    consumer.seek_wait.assert_awaited_once_with({("p.changelog", 0): 0})

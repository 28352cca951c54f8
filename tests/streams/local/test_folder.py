"""What a data folder keeps, through stops, crashes and erasures."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from builders import Driver, event, login, shelf, tables_of, tasteful_log
from live import eventually
from planted import LOG, USER, bytes_under, echo, traces
from served import served

from tidemem.inference.account import Account
from tidemem.schemas.errors import InputError
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import Budget
from tidemem.schemas.tables import Table
from tidemem.state.owned.events import Events
from tidemem.state.shared.item_rows import Edge
from tidemem.streams.cleanup import CleanupFailures
from tidemem.streams.local.database import FILE_NAME, Database, open_database
from tidemem.streams.local.journal import FolderLedger, Journal, own_database

USERS = [f"u{n}" for n in range(40)]


def stocked(server, log):
    server.post("/items", shelf())
    server.settle()
    server.post("/interactions", log)
    server.settle()
    return server


def lists(server):
    return [server.json(f"/users/{user}/recommendations")["items"] for user in USERS]


def stored_view(folder):
    with open_database(folder) as database, database.transaction():
        return database.load_view(database.manifest())


def test_a_restart_gives_the_same_tables_and_lists(tmp_path):
    with served(tmp_path / "data") as server:
        before = lists(stocked(server, tasteful_log()))
        tables = tables_of(server.node.context.view)
    with served(tmp_path / "data") as server:
        assert lists(server) == before
        assert tables_of(server.node.context.view) == tables
    reference = Driver(shelf())
    reference.send(*tasteful_log())
    assert tables[Table.EVENTS] == reference.tables()[Table.EVENTS]


def test_events_since_the_last_clean_stop_are_counted_once_after_a_crash(tmp_path):
    log = sorted(tasteful_log(), key=lambda row: row["timestamp"])
    with served(tmp_path / "data") as server:
        stocked(server, log[:100])
    with served(tmp_path / "data") as server:
        server.post("/interactions", log)
        server.settle()
        live, crashed = server.node.context.view, stored_view(tmp_path / "data")

    def counts(view):
        numbers, events = view.catalogue.numbers, view.shared.rows.counters["events"]
        return {item: int(events[numbers.find(item)]) for item in numbers.in_use()}

    assert counts(crashed) == counts(live)
    assert sum(counts(crashed).values()) == len(live.events) > 200


@pytest.mark.parametrize("source", ["stopped", "running", "stopped by another release"])
def test_an_export_holds_few_events_at_once_and_keeps_every_row(
    tmp_path, tidemem, monkeypatch, source
):
    def export():
        def counting(events, row):
            held.append(len(events))
            return put(events, row)

        with monkeypatch.context() as patch:
            patch.setattr("tidemem.streams.view_builder._ABSORBED_AT_ONCE", 7)
            patch.setattr(Events, "put", counting)
            assert tidemem("export", "--data-dir", tmp_path / "data", "--out", run)[0] == 0

    held, put, run, log = [], Events.put, tmp_path / "run", tasteful_log()
    with served(tmp_path / "data") as server:
        stocked(server, log[100:])
        before, live = lists(stocked(server, log[:100])), server.node.context.view  # out of order
        if source == "running":
            export()
    if source == "stopped by another release":
        monkeypatch.setattr("tidemem.state.snapshots.item_rows.LAYOUT", 0)
    if source != "running":
        export()
    assert 0 < max(held) < len(live.events) / 10
    with served(tmp_path / "restored", run=run) as server:
        restored = server.node.context.view
        assert tables_of(restored) == tables_of(live)
        assert restored.shared.rows.counters["events"].sum() == len(live.events)
        assert (lists(server) == before) == (source == "stopped")


def test_results_reach_the_disk_with_no_later_post(tmp_path):
    with served(tmp_path / "data") as server:
        server.post("/interactions", event("ann", "tea0", 1))
        eventually(lambda: stored_view(tmp_path / "data").events.user_ids())


def test_nothing_is_acknowledged_or_stored_after_the_disk_has_failed(tmp_path, monkeypatch):
    store, faults = Database.store, [sqlite3.OperationalError("database or disk is full")]

    def failing_once(self, *changes):
        store(self, *changes)
        if faults:
            raise faults.pop()

    def send_two():
        with served(tmp_path / "data") as server:
            monkeypatch.setattr(Database, "store", failing_once)
            statuses.append(server.call("POST", "/interactions", event("ann", "tea0", 1))[0])
            eventually(lambda: server.node._stages._is_stopped)

    statuses = []
    with pytest.raises(InputError, match="disk is full"):
        send_two()
    assert statuses == [503]
    assert not any(tables_of(stored_view(tmp_path / "data")).values())


def test_a_backlog_past_the_limit_is_refused_until_it_has_passed(tmp_path, monkeypatch):
    monkeypatch.setattr("tidemem.streams.local.node._MOST_WAITING", 5)
    with served(tmp_path / "data") as server:
        with server.node._lock._turn:
            server.post("/items", shelf())
            status, answer = server.call("POST", "/interactions", event("ann", "tea0", 1))
            assert (status, "48 records wait" in answer["error"]) == (503, True)
        server.settle()
        server.post("/interactions", event("ann", "tea0", 1))


@pytest.mark.parametrize("is_model_up", [True, False])
def test_a_forgotten_user_leaves_no_bytes_in_the_folder(tmp_path, lm_server, open_lm, is_model_up):
    folder, lm = tmp_path / "data", open_lm()
    lm_server.script = echo
    if not is_model_up:
        lm.breaker.trip("it is down", None)
    method = method_named("tidemem", ("calls_per_event=1",))
    with served(folder, lm=lm, method=method) as server:
        server.post("/items", shelf())
        server.post("/interactions", LOG)
        eventually(lambda: server.json("/status")["rows"]["events"] == len(LOG))
        if is_model_up:
            server.settle()
    with served(folder, lm=lm, method=method) as server:
        assert len(traces(bytes_under(tmp_path))) == 2
        status, answer = server.call("DELETE", f"/users/{USER}")
        assert (status, answer["removed"]["events"]) == (200, 3)
        assert traces(bytes_under(tmp_path), server.json("/status")) == set()
        assert server.call("DELETE", f"/users/{USER}")[1]["already_forgotten"]
        assert server.call("DELETE", "/users/nobody")[0] == 404
        assert ("it is down" in str(server.json("/status")["problems"])) != is_model_up
        assert USER not in stored_view(folder).users.numbers.ids
    assert traces(bytes_under(folder)) == set()  # nor in the derived state that a stop saves


def test_an_erasure_takes_out_its_user_and_absorbs_no_one_elses_events(tmp_path, monkeypatch):
    def ties(view):
        ids, rows = view.catalogue.numbers.ids, view.shared.rows
        return {
            (ids[item], ids[other], int(own["events"]), round(sums[Edge.USERS], 3))
            for item, own in enumerate(rows.counters)
            for other, sums in zip(
                rows.neighbors[rows.span(item)], rows.edge_weights[rows.span(item)], strict=True
            )
        }

    shown = [event(user, "unlisted", 10, kind="impression", event_id="s") for user in (USER, "bob")]
    with served(tmp_path / "data") as server:
        view = stocked(server, LOG + shown).node.context.view
        server.post("/preferences", login("early", USER, 11))
        server.settle()
        assert USER in str(server.json("/users/cat/memory"))
        with monkeypatch.context() as patch:
            patch.setattr(view.shared, "forget_events", None)
            assert server.call("DELETE", f"/users/{USER}")[1]["removed"]["events"] == 6
        assert ties(view) == ties(stored_view(tmp_path / "data")) != set()
        held = (view.users.names, view.users.numbers.ids, view.catalogue.numbers.ids)
        assert (traces(held, server.json("/users/cat/memory")), "early" in str(held)) == (
            set(),
            False,
        )
        assert server.call("DELETE", "/users/bob")[1]["removed"]["events"] == 3


@pytest.mark.parametrize("fault", ["too little room", "the rewrite fails"])
def test_an_erasure_that_cannot_rewrite_the_file_waits_in_sight_and_stops_nothing(
    tmp_path, monkeypatch, caplog, fault
):
    def refusing(database):
        database._sql.execute("PRAGMA query_only = ON")
        try:
            return scrub(database)
        finally:
            database._sql.execute("PRAGMA query_only = OFF")

    def waits(server):
        return server.metric("lag_records", stage="erasures")

    folder, scrub = tmp_path / "data", Database.scrub
    monkeypatch.setattr(CleanupFailures, "retry_seconds", 0.05)
    with monkeypatch.context() as disk:
        if fault == "too little room":
            disk.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1000))
        else:
            disk.setattr(Database, "scrub", refusing)
        with served(folder) as server:
            assert stocked(server, LOG).call("DELETE", f"/users/{USER}")[0] == 200
            assert eventually(lambda: server.metric("memory_staleness_seconds"))
        with served(folder) as server:
            assert server.get(f"/users/{USER}/memory").status == 404
            server.post("/interactions", event("ann", "tea0", 1))
            eventually(lambda: waits(server) and server.get("/users/ann/memory").status == 200)
            assert "An erasure is not finished" in caplog.text
            disk.undo()
            eventually(lambda: not waits(server))
            assert traces(bytes_under(folder)) == set()


def test_a_budget_counts_what_earlier_starts_spent(tmp_path):
    with served(tmp_path / "data"):
        pass

    def granted():
        with own_database(tmp_path / "data") as database, closing(Journal(database)) as journal:
            return sum(Account(Budget(calls=5), ledger=FolderLedger(journal)).take([1, 1, 1]))

    assert [granted() for _ in range(3)] == [3, 2, 0]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "restore a backup"),
        (lambda path: sqlite3.connect(path).execute("PRAGMA user_version = 99"), "upgrade tidemem"),
    ],
)
def test_a_damaged_or_later_folder_is_refused(tmp_path, spoil, cause):
    spoil(tmp_path / FILE_NAME)
    with pytest.raises(InputError, match=cause), served(tmp_path):
        pass

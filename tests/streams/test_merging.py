"""Merging a guest into an account: odd merges, crashes, what it costs, and erasure."""

import itertools

import pytest
from builders import DAY, START, Driver, event, login, shelf, tables_of
from planted import bytes_under
from scripted_lm import scripted
from served import served

from tidemem.schemas.methods import method_named
from tidemem.schemas.tables import Table
from tidemem.state.owned.users import user_key
from tidemem.state.snapshots.parquet import load_snapshot, save_snapshot
from tidemem.streams.embedded import EmbeddedRuntime
from tidemem.streams.stage import Topic

GUEST = "guest-17"


def had(pipeline):
    return sorted(f"{e.user_id} {e.item_id}" for e in pipeline.view.events.rows())


def state(pipeline, user, text, day):
    said = {"user_id": user, "text": text, "timestamp": START + day * DAY}
    pipeline.publish(Topic.PREFERENCES, said)


@pytest.mark.parametrize(
    ("logins", "owners"),
    [
        ([("a", "a", 1)], "abc"),
        ([("a", "b", 1), ("b", "c", 2)], "ccc"),
        ([("b", "c", 2), ("a", "b", 1)], "ccc"),
        ([("a", "b", 1), ("b", "c", 1)], "ccc"),
        ([("a", "b", 1), ("b", "a", 2)], "aac"),
        ([("a", "b", 1), ("b", "a", 1)], "aac"),
        ([("a", "b", 1), ("b", "c", 2), ("c", "a", 3)], "aaa"),
        ([("a", "b", 1), ("a", "c", 2)], "bbc"),
    ],
)
def test_chains_and_cycles_of_merges_lose_and_double_nothing(logins, owners):
    pipeline = Driver(shelf())
    log = [event(user, f"tea{n}", 0, event_id="1") for n, user in enumerate("abc")]
    pipeline.send(*log)
    state(pipeline, "a", "no guitar", 0)
    for _ in range(2):
        for each in logins:
            pipeline.merge(*each)
        pipeline.send(*log)
        assert had(pipeline) == sorted(f"{user} tea{n}" for n, user in enumerate(owners))
        assert [note.owner for note in pipeline.view.memory.rows()] == [f"user:{owners[0]}"]
        assert pipeline.view.shared.rows.counters["events"].sum() == 3


@pytest.mark.parametrize("events_first", [True, False])
def test_each_login_on_a_shared_computer_takes_the_events_before_it(events_first):
    pipeline, users = Driver(shelf()), ("ann", "bob", "ann")
    log = [event(GUEST, f"tea{day}", day) for day in range(4)]
    pipeline.send(*log * events_first)
    pipeline.publish(Topic.PREFERENCES, *(login(GUEST, u, d + 0.5) for d, u in enumerate(users)))
    pipeline.send(*log)
    assert had(pipeline) == ["ann tea0", "ann tea2", "bob tea1", f"{GUEST} tea3"]


def test_an_event_from_a_clock_that_is_a_little_fast_is_merged_too():
    pipeline = Driver(shelf())
    pipeline.send(event(GUEST, "tea0", 30 / DAY), event(GUEST, "tea1", 90 / DAY))
    pipeline.merge(GUEST, "ann", day=0)
    assert had(pipeline) == ["ann tea0", f"{GUEST} tea1"]


def test_a_merged_event_can_be_corrected_under_the_guests_id():
    pipeline = Driver(shelf())
    pipeline.send(event(GUEST, "tea0", 0, event_id="e"))
    pipeline.merge(GUEST, "ann", day=1)
    pipeline.send(event(GUEST, "tea1", 0, event_id="e"))
    assert had(pipeline) == ["ann tea1"]


def test_of_a_guests_and_a_users_statements_on_one_thing_the_later_stands():
    pipeline = Driver(shelf())
    for said in (
        ("ann", "tea", 0),
        (GUEST, "no tea", 1),
        (GUEST, "no yoga", 1),
        ("ann", "yoga", 2),
    ):
        state(pipeline, *said)
    state(pipeline, GUEST, "no tent", 0)
    pipeline.remove(GUEST, *(n for n in pipeline.notes(GUEST) if "tent" in n.text), day=1)
    pipeline.merge(GUEST, "ann", day=3)
    state(pipeline, GUEST, "no tent", 0)  # sent again
    state(pipeline, GUEST, "no bike", 2)  # late
    assert sorted(pipeline.texts("ann")) == ["Avoids bike", "Avoids tea", "Likes yoga"]
    assert pipeline.texts(GUEST) == []


def test_a_long_history_moves_in_steps_and_nothing_else_is_absorbed_anew(monkeypatch):
    monkeypatch.setattr("tidemem.streams.stages.observe._MOVED_AT_ONCE", 4)
    pipeline, direct = Driver(shelf()), Driver(shelf())
    for driver, user in ((pipeline, GUEST), (direct, "ann")):
        driver.send(event("bob", "tea0", 0), event("bob", "tea1", 0))
        driver.send(
            *(event(user, item["item_id"], 1 + n / 99) for n, item in enumerate(shelf()[:10]))
        )
    learned = pipeline.view.weights
    monkeypatch.delattr("tidemem.state.shared.shared.Shared.forget_events")
    pipeline.merge(GUEST, "ann", day=2)
    rows, wanted = pipeline.view.shared.rows, direct.view.shared.rows
    assert had(pipeline) == had(direct)
    for name in ("events", "ever"):
        assert rows.counters[name].tolist() == wanted.counters[name].tolist()
    assert user_key(GUEST) not in rows.visitors["user"]
    assert pipeline.view.forgotten.generation == 0
    assert pipeline.view.weights == learned


@pytest.mark.parametrize("rest_first", [False, True])
def test_a_crash_between_a_batchs_records_and_its_rows_loses_nothing(rest_first):
    """The batch runs again, before or after the other partitions have taken in its records."""

    class Crashing(EmbeddedRuntime):
        left = -1

        def _run(self, stage, batch):
            self.left -= 1
            if self.left != 0:
                super()._run(stage, batch)
                return
            sends = stage.run([sent.record for sent in batch], self.context).sends
            keys, self._queues[stage.source] = {sent.key for sent in batch}, []
            for sent in (s for s in sends if rest_first and s.key not in keys):
                self.send(*sent)
            self.drain()
            for sent in (*batch, *sends):
                self.send(*sent)

    for batches in itertools.count(1):
        pipeline = Driver(shelf(), Crashing)
        pipeline.send(event(GUEST, "tea0", 0), event(GUEST, "tea1", 0))
        state(pipeline, GUEST, "no guitar", 0)
        pipeline.runtime.left = batches
        pipeline.merge(GUEST, "ann", day=1)
        assert had(pipeline) == ["ann tea0", "ann tea1"]
        assert (pipeline.texts("ann"), pipeline.texts(GUEST)) == (["Avoids guitar", "Into tea"], [])
        if pipeline.runtime.left > 0:
            break
    assert batches > 5


@pytest.mark.parametrize("forgotten", [GUEST, "ann"])
def test_a_merge_from_before_an_erasure_is_refused(forgotten):
    pipeline = Driver(shelf())
    pipeline.send(event(GUEST, "tea0", 0), event("ann", "tea1", 0))
    pipeline.forget(forgotten, until=START + 2 * DAY)
    before = pipeline.tables()
    pipeline.merge(GUEST, "ann", day=1)
    assert pipeline.tables() == before


def test_forgetting_a_merged_guest_drops_their_id_and_leaves_the_account_its_history():
    pipeline = Driver(shelf())
    pipeline.send(event(GUEST, "tea0", 0), event("bob", "tea0", 0))
    pipeline.merge(GUEST, "ann", day=1)
    pipeline.forget(GUEST)
    assert had(pipeline) == ["ann tea0", "bob tea0"]
    assert GUEST not in repr((pipeline.tables(), pipeline.view.users.names))


@pytest.mark.parametrize("name", ["tidemem", "memrec"])
def test_forgetting_an_account_forgets_what_a_model_wrote_from_its_guests(tmp_path, name):
    method = method_named(name, ("calls_per_event=1",))
    pipeline = Driver(shelf(), lm=scripted(tmp_path)[0], method=method)
    pipeline.send_daily([event(GUEST, "tea0", 0, text="Lovely"), event(GUEST, "tea1", 1)])
    assert pipeline.view.memory.of(f"user:{GUEST}")
    pipeline.merge(GUEST, "guest-18", day=2)
    pipeline.merge("guest-18", "ann", day=3)
    assert pipeline.texts(GUEST) == []
    assert pipeline.view.memory.of("user:ann")
    assert pipeline.view.merges.with_guests("ann") == {"ann", "guest-18", GUEST}
    pipeline.forget("ann")
    tables = pipeline.tables()
    assert not any(tables[name] for name in (Table.EVENTS, Table.NOTES, Table.EDITS, Table.MERGES))
    assert not pipeline.view.users.names


def test_a_snapshot_keeps_merges(tmp_path):
    pipeline = Driver(shelf())
    pipeline.send(event(GUEST, "tea0", 0))
    state(pipeline, GUEST, "no guitar", 0)
    pipeline.merge(GUEST, "ann", day=1)
    save_snapshot(pipeline.view, tmp_path / "memory")
    loaded = load_snapshot(tmp_path / "memory", pipeline.encoder.dimension)
    assert tables_of(loaded) == pipeline.tables()


def test_a_login_over_http_survives_a_restart_and_is_erased_from_the_files(tmp_path):
    folder = tmp_path / "data"
    with served(folder) as server:
        server.post("/items", shelf())
        server.post("/interactions", [event(GUEST, "tea0", 0), event(GUEST, "tea1", 0)])
        server.post("/interactions", event("bob", "tea0", 0.5))
        server.settle()
    with served(folder) as server:
        for bad in ({"merge_from": "null"}, {"merge_from": "g" * 257}, {"text": "no tea"}):
            status, answer = server.call("POST", "/preferences", login(GUEST, "ann", 1) | bad)
            assert (status, "merge_from" in answer["error"]) == (400, True)
        server.post("/preferences", login(GUEST, "ann", 1))
        server.settle()
        assert [note["text"] for note in server.json("/users/ann/profile")["notes"]] == ["Into tea"]
        assert server.call("GET", f"/users/{GUEST}/profile")[0] == 404
        load = server.node._journal.after_storing
        after_a_crash = load(lambda database: database.load_view(database.manifest())).result()
        assert after_a_crash.shared.rows.counters["events"].sum() == 3
    with served(folder) as server:
        assert server.json("/users/bob/memory")["events"] == 1
        server.post("/interactions", event("guest-18", "tea2", 2))
        server.post("/preferences", login("guest-18", "ann", 3))
        assert server.call("DELETE", "/users/ann")[1]["removed"]["events"] == 3
        assert b"guest-1" not in bytes_under(tmp_path)
    assert b"guest-1" not in bytes_under(tmp_path)

"""With `retention_days`, older events leave histories and tables, in `serve` and on Kafka."""

from contextlib import contextmanager

import pytest
from builders import DAY, START, Driver, event, login, reviewed, shelf
from live import eventually
from planted import LOG, USER, WORD, echo, traces
from scripted_lm import scripted
from served import served, settle

from tidemem.schemas.errors import InputError
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import Settings
from tidemem.schemas.settings_file import chosen_changes
from tidemem.schemas.tables import Table
from tidemem.streams.local.database import open_database
from tidemem.streams.retention import deletions

USERS = [f"u{n}" for n in range(12)]


@pytest.fixture(params=["serve", pytest.param("worker", marks=pytest.mark.slow)])
def runtime(request, tmp_path, monkeypatch):
    """Return what starts it with a retention of 30 days, and what reads its stored events."""

    def in_folder():
        with open_database(tmp_path / "data") as database, database.transaction():
            return list(database.load_view(database.manifest()).events.rows())

    @contextmanager
    def worker():
        started = stack.start("--settings", file, "--requests-only", CRAMPED="1").ready()
        yield started
        assert started.stop() == 0

    if request.param == "serve":
        monkeypatch.setattr("tidemem.streams.retention._LEAST_REST_SECONDS", 0.02)
        monkeypatch.setattr("tidemem.streams.retention._OWNERS_AT_ONCE", 5)
        monkeypatch.setattr("tidemem.streams.stages.observe._MOVED_AT_ONCE", 4)
        return lambda: served(tmp_path / "data", retention_days=30), in_folder
    (file := tmp_path / "settings.toml").write_text("retention_days = 30")
    stack = request.getfixturevalue("stack").create_topics()
    return worker, lambda: list(stack.runtime.view().events.rows())


def test_old_events_leave_and_the_rest_goes_on(runtime):
    def post(route, records):
        server.post(route, records)
        settle(server)

    def sizes():
        rows = server.json("/status")["rows"]
        return rows["events"], rows["users"]

    def notes(user):
        return {note["text"] for note in server.json(f"/users/{user}/profile")["notes"]}

    start, stored = runtime
    old = [event(user, f"tea{n}", n) for user in (*USERS, "idle", "guest") for n in range(3)]
    new = [event(user, f"bike{n}", 50 + n) for user in USERS for n in range(2)]
    with start() as server:
        post("/items", shelf())
        # On a worker, users meet only those whom an earlier batch stored.
        post("/interactions", [row for row in old if row["user_id"] == "idle"])
        post("/interactions", [row for row in old if row["user_id"] != "idle"])
        post("/preferences", {"user_id": "u0", "timestamp": START, "text": "no yoga"})
        assert (sizes(), notes("u0")) == ((42, 14), {"Into tea", "Avoids yoga"})
        assert "idle" in str([server.json(f"/users/{user}/memory") for user in [*USERS, "guest"]])
        post("/interactions", new)
        eventually(lambda: sizes() == (24, 12))
        post("/interactions", old)
        post("/preferences", login("guest", "u0", 52))
        assert server.json("/status")["input_warnings"][0]["count"] == len(old)
    assert [e.timestamp >= START + 50 * DAY for e in stored()] == 24 * [True]

    with start() as server:
        assert (sizes(), notes("u0")) == ((24, 12), {"Into bike", "Avoids yoga"})
        assert server.get("/users/idle/memory").status == 404
        post("/interactions", [event("ann", "tea0", 52), event("ann", "tea1", 52)])
        memory = server.json("/users/ann/memory")
        assert ("idle" in str(memory), memory["items"][0]["item_id"]) == (False, "tea2")
        for user, had in (("idle", 0), ("u1", 2)):
            assert server.call("DELETE", f"/users/{user}")[1]["removed"]["events"] == had
        assert sizes() == (24, 12)


def test_what_a_model_wrote_from_expired_reviews_leaves_the_folder(tmp_path, open_lm, monkeypatch):
    def stored():
        with open_database(tmp_path / "data") as database, database.transaction():
            return [row for table in (Table.NOTES, Table.EDITS) for _, row in database.rows(table)]

    monkeypatch.setattr("tidemem.streams.retention._LEAST_REST_SECONDS", 0.02)
    method = method_named("tidemem", ("calls_per_event=1",))
    with served(tmp_path / "data", lm=open_lm(), method=method, retention_days=30) as server:
        server.post("/items", shelf())
        server.settle()
        old = [event("idle", "yoga0", 0), event("u0", "yoga1", 0), event("u1", "tea0", 0)]
        server.post("/interactions", reviewed(row | {"event_id": "old"} for row in old))
        server.settle()
        assert len(stored()) == 12  # a fact and a remark from each, with their edits
        server.post("/interactions", reviewed([event("u1", "tea1", 25)]))
        server.settle()
        server.post("/interactions", [event(user, "bike0", 50) for user in USERS])
        eventually(lambda: "'old'" not in repr(stored()))
        assert sorted(row.owner for row in stored()) == [*2 * ["item:tea1"], *2 * ["user:u1"]]
        (fact,) = (n for n in server.json("/users/u1/profile")["notes"] if n["origin"] == "model")
        assert [item["item_id"] for item in fact["items"]] == ["tea1"]


@pytest.mark.parametrize("name", ["tidemem", "memrec", "atomrec", "steam"])
def test_an_erasure_still_reaches_what_a_model_wrote_from_an_expired_note(tmp_path, name):
    def script(call):
        if call.purpose == "agree":
            return {"points": [{"text": WORD, "cites": list(call.labelled("m"))}]}
        return echo(call)

    def expire(day):
        rows = [*view.memory.rows(), *view.edits.values()]
        for sent in deletions([], rows, START + day * DAY):
            pipeline.runtime.send(*sent)
        pipeline.runtime.drain()

    method = method_named(name, ("calls_per_event=1",))
    pipeline = Driver(shelf(), lm=scripted(tmp_path, script)[0], method=method)
    view = pipeline.view
    pipeline.send_daily(reviewed([*LOG, event("u0", "tea1", 10)]))
    expire(5)
    assert min(s.timestamp for n in view.memory.rows() for s in n.sources) >= START + 5 * DAY
    assert WORD in traces(view.memory.notes)
    pipeline.forget(USER)
    assert traces(pipeline.tables()) == set()
    pipeline.remove("u0", next(n for n in pipeline.notes("u0") if n.origin == "events"))
    expire(500)
    assert [note.kind for note in view.memory.rows()] == ["removed"]


@pytest.mark.parametrize(
    ("line", "days"),
    [("retention_days = 7", 7), ("retention_days = inf", None), ("ranker.hidden = 8", 30)],
)
def test_the_settings_file_changes_ends_or_keeps_a_stored_retention(tmp_path, line, days):
    (file := tmp_path / "settings.toml").write_text(line)
    assert chosen_changes(str(file)).applied_to(Settings(retention_days=30)).retention_days == days


@pytest.mark.parametrize("days", ["0", "-1", "nan", "'30'"])
def test_a_retention_that_would_delete_everything_or_is_no_number_is_refused(tmp_path, days):
    (file := tmp_path / "settings.toml").write_text(f"retention_days = {days}")
    with pytest.raises(InputError, match="retention_days"):
        chosen_changes(str(file))

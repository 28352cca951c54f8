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
from tidemem.streams.local.database import open_database
from tidemem.streams.retention import deletions

USERS = [f"u{n}" for n in range(12)]
EVERY_REVIEW = "calls_per_event=1"


@pytest.fixture(params=["serve", pytest.param("worker", marks=pytest.mark.slow)])
def runtime(request, tmp_path, monkeypatch, lm_server, open_lm):
    """Return what starts it with a retention of 30 days, and what reads its stored tables."""

    def in_folder():
        with open_database(tmp_path / "data") as database, database.transaction():
            return database.load_view(database.manifest())

    def serve(with_model=False):
        lm, method = open_lm() if with_model else None, method_named("tidemem", (EVERY_REVIEW,))
        return served(tmp_path / "data", lm=lm, method=method, retention_days=30)

    @contextmanager
    def worker(with_model=False):
        flags = ("--lm", lm_server.url, "--set", EVERY_REVIEW) * with_model
        started = stack.start("--settings", file, "--requests-only", *flags, CRAMPED="1").ready()
        yield started
        assert started.stop() == 0

    if request.param == "serve":
        monkeypatch.setattr("tidemem.streams.retention._LEAST_REST_SECONDS", 0.02)
        monkeypatch.setattr("tidemem.streams.retention._OWNERS_AT_ONCE", 5)
        monkeypatch.setattr("tidemem.streams.stages.observe._MOVED_AT_ONCE", 4)
        return serve, in_folder
    (file := tmp_path / "settings.toml").write_text("retention_days = 30")
    stack = request.getfixturevalue("stack").create_topics()
    return worker, stack.runtime.view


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
    assert [e.timestamp >= START + 50 * DAY for e in stored().events.rows()] == 24 * [True]

    with start() as server:
        assert (sizes(), notes("u0")) == ((24, 12), {"Into bike", "Avoids yoga"})
        assert server.get("/users/idle/memory").status == 404
        post("/interactions", [event("ann", "tea0", 52), event("ann", "tea1", 52)])
        memory = server.json("/users/ann/memory")
        assert ("idle" in str(memory), memory["items"][0]["item_id"]) == (False, "tea2")
        for user, had in (("idle", 0), ("u1", 2)):
            assert server.call("DELETE", f"/users/{user}")[1]["removed"]["events"] == had
        assert sizes() == (24, 12)


def test_what_a_model_wrote_from_expired_reviews_leaves_the_tables(runtime):
    def post(route, records):
        server.post(route, records)
        settle(server)

    def written():
        view = stored()
        return [*view.memory.rows(), *view.edits.values()]

    start, stored = runtime
    old = [event("idle", "yoga0", 0), event("u0", "yoga1", 0), event("u1", "tea0", 0)]
    with start(with_model=True) as server:
        post("/items", shelf())
        post("/interactions", reviewed(row | {"event_id": "old"} for row in old))
        eventually(lambda: len(written()) == 12)  # a fact and a remark from each, with their edits
        post("/interactions", reviewed([event("u1", "tea1", 25)]))
        eventually(lambda: len(written()) == 15)
        post("/interactions", [event(user, "bike0", 50) for user in USERS])
        eventually(lambda: "'old'" not in repr(written()))
        assert sorted(row.owner for row in written()) == [*2 * ["item:tea1"], *2 * ["user:u1"]]
        settle(server)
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
        for sent in deletions([], [], rows, START + day * DAY):
            pipeline.runtime.send(*sent)
        pipeline.runtime.drain()

    method = method_named(name, (EVERY_REVIEW,))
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

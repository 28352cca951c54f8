"""Changes for everyone, in a log and live, and the planted stream as a file."""

import json
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from browser import drawn, open_page
from builders import DAY, START, TOPICS, event, shelf, write_rows
from fakes import WordEncoder
from shadows import follow, shadow_of

from tidemem.replay.api import InputError, replay
from tidemem.replay.drift.scenarios import DriftScenario

CHANGE, ITEMS = START + 4 * DAY, shelf(each=20)


@pytest.fixture(autouse=True)
def word_encoder(monkeypatch):
    monkeypatch.setattr("tidemem.replay.experiment.SentenceEncoder", lambda name: WordEncoder())


def visits():
    """Users keep to a topic, and mostly to the first half of its items."""
    for user in range(360):
        rng, topic = random.Random(user), TOPICS[user % 6]
        for day, item in zip(
            sorted(rng.sample(range(9), 5)), rng.sample(range(10), 5), strict=True
        ):
            yield event(f"u{user}", f"{topic}{item}", day, event_id=str(day))
    yield from (event(f"rare{n}", row["item_id"], 0, event_id="0") for n, row in enumerate(ITEMS))


LOG = list(visits())
LOGGED = {(row["user_id"], row["event_id"]): row["item_id"] for row in LOG}


def experiment(scenario, log=LOG, **more):
    given = {"systems": ["item-knn", "recent"], "score_from": CHANGE} | more
    return replay(*map(pa.Table.from_pylist, (log, ITEMS)), scenario=scenario, **given)


@pytest.mark.parametrize("name", ["new-items", "popularity"])
def test_each_changed_items_later_events_pass_to_one_successor(tmp_path, name):
    run = experiment(name, save_stream=tmp_path / "planted.parquet")
    rows = pq.read_table(tmp_path / "planted.parquet").to_pylist()
    moves = Counter((LOGGED[r["user_id"], r["event_id"]], r["item_id"]) for r in rows)
    successors = dict(move for move in moves if move[0] != move[1])
    drift = run.results["drift"]
    assert len(successors) == len(set(successors.values())) == drift["changed_items"] == 30
    assert sum(moves[move] for move in successors.items()) == drift["planted_events"]
    for row in rows:
        was, is_later = LOGGED[row["user_id"], row["event_id"]], row["timestamp"] >= CHANGE
        assert row["item_id"] == (successors.get(was, was) if is_later else was)
        assert row["item_changed"] == (was in successors if is_later else None)
        if name == "new-items":
            assert row["copy_of"] == (was if row["item_changed"] else None)
    if name == "popularity":
        assert all(new[:-2] == old[:-1] for old, new in successors.items()), "rare, and alike"


@pytest.mark.parametrize("name", ["new-items", "popularity"])
def test_counts_miss_a_successor_until_they_have_seen_it_and_text_does_not(name):
    knn, text = experiment(name).results["drift"]["systems"].values()
    ratios = [step["accuracy"]["ratio"]["value"] for step in knn["curve"]]
    assert ratios[0] < 0.6 < ratios[4]
    assert knn["drop"]["ci95"][0] > 0 > text["drop"]["ci95"][0]
    assert knn["cost"]["value"] > 0


def test_a_step_is_as_many_epochs_as_hold_enough_events():
    def step_days(**given):
        return experiment(**given).results["drift"]["scenario"]["step_days"]

    later = [
        row | {"timestamp": row["timestamp"] + 2 * DAY * (row["timestamp"] >= CHANGE)}
        for row in LOG
    ]
    assert (step_days(scenario="new-items"), step_days(scenario="new-items", log=later)) == (1, 3)
    assert step_days(scenario={"name": "new-items", "step_days": 0.5}) == 0.5


def test_a_repeat_is_no_target_on_its_successor():
    again = [
        row | {"timestamp": CHANGE + 9 * DAY, "event_id": f"{n}b"} for n, row in enumerate(LOG)
    ]
    assert experiment("new-items", LOG + again).ranks == experiment("new-items").ranks


@pytest.mark.parametrize("name", ["new-items", "popularity"])
def test_a_live_experiment_changes_the_same_items_and_events(name):
    shadow = shadow_of(("item-knn", "recent"), on_demand=True, scenario=DriftScenario(name))
    days = [[row for row in LOG if row["timestamp"] == START + day * DAY] for day in range(9)]
    live = follow(shadow, days, items=ITEMS, score_from=CHANGE).drift()
    logged = experiment(name).results["drift"]
    assert live.planted_events == logged["planted_events"]
    for ours, theirs in zip(
        live.systems["item-knn"].curve, logged["systems"]["item-knn"]["curve"], strict=True
    ):
        assert ours.changed_events == theirs["changed_events"]
        assert ours.accuracy.changed.value == pytest.approx(
            theirs["accuracy"]["changed"]["value"], abs=0.1
        )


def test_the_command_words_a_change_of_items_in_days(tidemem, tmp_path):
    files = (write_rows(tmp_path / "l", LOG), "--items", write_rows(tmp_path / "i", ITEMS))
    flags = ("--scenario=new-items", "--change-at", CHANGE, "--systems=tidemem,item-knn")
    code, out, _ = tidemem("drift", *files, *flags, "--out", tmp_path / "run")
    assert (code, "30 items changed" in out, "old taste" in out) == (0, True, False)
    assert "cost, over its first 8 days" in out
    saved = json.loads((tmp_path / "run/run.json").read_text())["drift"]["systems"]
    assert saved["tidemem"]["accuracy"]["changed"]["value"] > 0.3
    assert tidemem("report", tmp_path / "run", "--html", tmp_path / "page.html")[0] == 0


def test_a_saved_stream_replays_to_the_experiments_ranks(tmp_path):
    run = experiment("excursion", save_stream=(file := tmp_path / "planted.parquet"))
    again = replay(
        file, pa.Table.from_pylist(ITEMS), systems=["item-knn", "recent"], score_from=CHANGE
    )
    ours, theirs = (
        {tuple(r.values())[:6] for r in each.ranks.to_pylist()} for each in (run, again)
    )
    assert set() < ours < theirs
    targets = {
        (r["user_id"], r["event_id"]) for r in pq.read_table(file).to_pylist() if r["is_target"]
    }
    assert {(user, event_id) for _, event_id, user, *_ in ours} <= targets
    assert len(pq.read_table(file)) == len(LOG) + run.results["drift"]["planted_events"]


def test_a_stream_replaces_only_an_earlier_one(tmp_path):
    pq.write_table(pa.Table.from_pylist(LOG), mine := tmp_path / "mine.parquet")
    with pytest.raises(InputError, match="is not an earlier planted stream"):
        experiment("none", save_stream=mine)
    with pytest.raises(InputError, match="outside --out"):
        experiment("none", save_stream=tmp_path / "run/planted.parquet", out=tmp_path / "run")
    for _ in range(2):
        experiment("none", save_stream=tmp_path / "planted.parquet")


@pytest.mark.slow
def test_the_report_words_a_change_of_items_and_shows_its_cost(tidemem, tmp_path):
    run = experiment("popularity", out=tmp_path / "run", systems=["item-knn"])
    tidemem("report", tmp_path / "run", "--html", file := tmp_path / "page.html")
    with open_page(offline=True) as (page, faults, _):
        page.goto(file.as_uri())
        words = drawn(page).locator("#drift").inner_text()
    cost = run.results["drift"]["systems"]["item-knn"]["cost"]["value"]
    for expected in ("30 changed items", "since the change, in days", f"{cost:.0%}"):
        assert expected in words
    assert (faults, "old interest" in words.lower()) == ([], False)

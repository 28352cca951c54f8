"""A drift experiment, its measures, and the slices of any replay."""

import json
import random
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from builders import DAY, START, TOPICS, event, ranks_of, replay_rows, shelf, write_rows
from ranked_runs import OneAxis

from tidemem.replay.drift.measure import measure
from tidemem.replay.drift.planting import Subject, UserChange
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.evaluation.evaluate import Outcome
from tidemem.schemas.tables import Event
from tidemem.schemas.wire import Drift

CHANGE = float(START + 6 * DAY)
ITEMS = shelf(each=14)
LOG = [
    event(f"u{user}", f"{TOPICS[user % 6]}{item}", day)
    for user in range(72)
    for day, item in enumerate(random.Random(user).sample(range(14), 12))
]
SYSTEMS = ("tidemem", "tidemem:frozen", "recent")


@pytest.fixture(scope="module")
def abrupt(tmp_path_factory):
    options = {"systems": SYSTEMS, "scenario": DriftScenario("abrupt"), "score_from": CHANGE}
    return replay_rows(tmp_path_factory.mktemp("abrupt"), LOG, ITEMS, **options)


@pytest.mark.slow
def test_a_living_memory_recovers_and_a_frozen_one_does_not(abrupt):
    living, frozen = (abrupt.results.drift.systems[name] for name in SYSTEMS[:2])
    assert living.drop.value > 0.8
    assert 1 <= living.events_to_recover.value <= 5
    assert (frozen.finding, frozen.events_to_recover.value) == ("not_recovered", None)
    assert frozen.behind_first.ci95[0] > 0
    assert frozen.accuracy.control.value > 0.8
    assert frozen.kept.changed.value > living.kept.changed.value


@pytest.mark.slow
def test_the_detector_finds_changed_users_and_spares_the_controls(abrupt):
    detector = abrupt.results.drift.detector
    assert detector.recall.ci95[0] > 0
    assert detector.false_alarms.value == 0
    assert detector.precision.value is None, "a handful of alarms, all true, is not 100%"


@pytest.mark.slow
def test_a_frozen_memory_is_the_living_one_until_it_freezes(abrupt):
    ranks = ranks_of(abrupt)
    first = [key[1:] for key in ranks if key[0] == "tidemem" and key[3] == CHANGE]
    assert len(first) == 72
    assert [ranks["tidemem", *key] for key in first] == [ranks[SYSTEMS[1], *key] for key in first]


@pytest.mark.slow
def test_with_nothing_planted_the_ranks_are_a_replays(tmp_path):
    options = {"systems": ("tidemem", "star"), "score_from": CHANGE}
    done = replay_rows(tmp_path, LOG[:144], ITEMS, scenario=DriftScenario("none"), **options)
    assert ranks_of(done) == ranks_of(replay_rows(tmp_path, LOG[:144], ITEMS, **options))


def test_each_measure_on_a_case_worked_by_hand():
    users = [(f"{side}{pair}", pair) for pair in range(40) for side in "ab"]
    subjects = {
        user: Subject(pair, f"{'ba'[user[0] == 'b']}{pair}", pair < 20, [0.0, 1.0, 2.0, 3.0])
        for user, pair in users
    }
    events = [Event(user, str(t), "x", float(t), None, 0) for user in subjects for t in range(4)]
    hit_by = (10, 19, 5, 19)  # of the 20 changed pairs, at each step; every control hits
    ranks = [
        10 if not 20 > subjects[e.user_id].pair >= hit_by[int(e.timestamp)] else 11 for e in events
    ]
    tops = {e.key: ["a", "a", "a", "b"] for e in events if e.user_id[0] == "a"}
    raised = [("a0", 1), ("a0", 3), ("a1", -1), ("a30", 0), ("a30", 2)]
    alarms = [
        Drift(user_id=user, timestamp=time, trigger="", score=1, rose=(), faded=())
        for user, time in (*raised, *((f"b{pair}", 2) for pair in range(19)))
    ]
    planting = UserChange(DriftScenario("abrupt"), 0.0, subjects, frozenset(), 0, OneAxis())
    outcome = Outcome({"best": [1] * len(events), "s": ranks}, events)
    found = measure(planting, outcome, {"best": {}, "s": tops}, alarms)

    system, detector = found.systems["s"], found.detector
    assert [step.accuracy.ratio.value for step in system.curve[:5]] == [0.5, 0.95, 0.25, 0.95, None]
    assert (system.drop.value, system.events_to_recover.value) == (0.5, 3)
    assert system.settled.ratio.value == 0.95
    assert system.cost.value == system.cost_beyond["best"].value == pytest.approx(1 - 53 / 80)
    assert found.systems["best"].cost_beyond["s"].ci95[1] < 0
    assert system.drop.ci95[0] < 0.5 < system.drop.ci95[1]
    assert system.behind_first.value == pytest.approx(1 - 53 / 80)
    assert system.kept.changed.value == 0.75
    assert (system.finding, found.systems["best"].finding) == ("recovered", "no_clear_drop")
    assert (detector.precision.value, detector.recall.value) == (20 / 21, 20 / 40)
    assert (detector.false_alarms.value, detector.delay_events.value) == (1 / 40, 59 / 20)
    assert detector.false_alarms_per_100_events.value == 100 * 2 / 160


@pytest.mark.slow
@pytest.mark.parametrize("name", ["none", "gradual"])
def test_groups_that_are_alike_show_no_drop_on_average_and_seldom_a_finding(name):
    times = [float(step) for step in range(9)]
    subjects = {
        f"{own}{pair}": Subject(pair, f"{other}{pair}", pair < 20, times)
        for pair in range(40)
        for own, other in ("ab", "ba")
    }
    events = [Event(user, str(t), "x", t, None, 0) for user in subjects for t in times]
    planting = UserChange(DriftScenario(name), 0.0, subjects, frozenset(), 0, OneAxis())
    drawn = np.random.default_rng(0).integers(1, 21, (100, len(events))).tolist()
    outcome = Outcome({str(run): ranks for run, ranks in enumerate(drawn)}, events)
    runs = measure(planting, outcome, {run: {} for run in outcome.ranks}, None).systems.values()
    assert abs(np.mean([run.drop.value for run in runs if run.drop.value is not None])) < 0.05
    assert sum(run.finding == "no_clear_drop" for run in runs) >= 93


def test_slices_part_the_scored_events_by_what_came_before(tmp_path):
    histories = {
        "low": "tea0 tea0b",
        "medium": "tea0 bike0 tea1 tea2",
        "high": "tea0 bike0",
        "x": "z",
    }
    targets = {"low": "tea3", "medium": "tea0b", "high": "tent0", "x": "tea0"}
    log = [
        *(event(u, item, n) for u, had in histories.items() for n, item in enumerate(had.split())),
        *(event(user, item, 40) for user, item in targets.items()),
    ]
    items = [*ITEMS, {**ITEMS[0], "item_id": "tea0b"}]
    done = replay_rows(tmp_path, log, items, systems=("recent",), score_from=START + 40.0 * DAY)
    counts = {
        name: {s.label: s.events for s in parts} for name, parts in done.results.slices.items()
    }
    assert counts == {
        "drift": {"low": 1, "medium": 1, "high": 1, "unknown": 1},
        "activity": {"1-2 items": 3, "3-5 items": 1},
        "item_age": {"no event yet": 2, "31-180 days": 2},
    }
    ranks = {key[1]: rank for key, rank in ranks_of(done).items()}
    for part in done.results.slices["drift"][:3]:
        assert part.systems["recent"]["hr@10"] == (ranks[part.label] <= 10)


def test_the_command_prints_and_saves_an_experiment(tidemem, tmp_path):
    log, items = (
        write_rows(tmp_path / "l.jsonl", LOG[:144]),
        write_rows(tmp_path / "i.jsonl", ITEMS),
    )
    (tmp_path / "s.toml").write_text('name = "excursion"\ndetour_events = 2\nshare = 0.34')
    flags = ("--scenario", tmp_path / "s.toml", "--change-at", "2024-01-07", "--sample", 30)
    code, out, _ = tidemem(
        *("drift", log, "--items", items, *flags, "--systems", "tidemem,star", "--slices"),
        *("--out", tmp_path / "run"),
    )
    assert code == 0
    assert "4 users changed, by 8 planted events, beside 8 controls; 30 events scored" in out
    assert "By the user's drift" in out
    assert "No step can be set against the controls" in out
    assert not re.search(r"\d%(?! of| int)", out), "twelve users carry no figure"
    groups = pq.read_table(tmp_path / "run/ranks.parquet", columns=["user_id", "changed"])
    assert sum({row["user_id"]: row["changed"] for row in groups.to_pylist()}.values()) == 4
    saved = json.loads((tmp_path / "run/run.json").read_text())["drift"]
    assert (saved["change_at"], saved["scenario"]["detour_events"]) == (CHANGE, 2)
    code, _, errors = tidemem("drift", log, "--scenario", "sudden")
    assert code == 2
    assert "neither a scenario (abrupt, gradual" in errors

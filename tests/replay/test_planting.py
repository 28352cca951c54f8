"""A planted change is the one that was asked for, and tells no system of the future."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from builders import DAY, START, TOPICS, event, shelf, write_rows
from fakes import WordEncoder

from tidemem.inference.encoder import item_vectors
from tidemem.replay.drift.planting import plant
from tidemem.replay.drift.scenarios import NAMES, DriftScenario, load_scenario
from tidemem.replay.evaluation.options import Options
from tidemem.replay.evaluation.past import Past
from tidemem.replay.readers.dataset import open_dataset
from tidemem.schemas.errors import InputError

CHANGE = START + 14 * DAY
LOG = [
    event(f"u{user}", f"{TOPICS[user % 6]}{(day + user) % 24}", day, event_id=str(day))
    for user in range(24)
    for day in range(22)
]
OF_USERS = [name for name in NAMES if not DriftScenario(name).is_of_items]
ROWS = sorted((row["user_id"], row["timestamp"], row["item_id"]) for row in LOG)


def planted(folder, name, rows=LOG, seed=0, **settings):
    files = write_rows(folder / "log.jsonl", rows), write_rows(folder / "i.jsonl", shelf(each=24))
    with open_dataset(*files) as dataset:
        encoder = WordEncoder()
        scenario, options = DriftScenario(name, **settings), Options(score_from=CHANGE)
        past = Past(dataset.items, item_vectors(dataset.items, encoder), encoder.dimension, options)
        planting = plant(dataset, scenario, past, seed)
        after = sorted(dataset.select("SELECT user_id, timestamp, item_id FROM events"))
        ((keys,),) = dataset.select("SELECT count(DISTINCT (user_id, event_id)) FROM events")
        assert keys == len(after) == dataset.summary.events
        return planting, after


def strays(planting, rows):
    """For each changed user, whether each event is outside their own topic."""
    return [
        [not item.startswith(TOPICS[int(user[1:]) % 6]) for own, _, item in rows if own == user]
        for user, subject in planting.subjects.items()
        if subject.changed
    ]


@pytest.mark.parametrize("name", OF_USERS)
def test_controls_are_untouched_and_no_item_is_had_sooner(tmp_path, name):
    planting, rows = planted(tmp_path, name)
    controls = {user for user, subject in planting.subjects.items() if not subject.changed}
    assert len(controls) == 12
    assert [r for r in rows if r[0] in controls] == [r for r in ROWS if r[0] in controls]
    real = Counter((time, item) for _, time, item in ROWS)
    now = Counter((time, item) for _, time, item in rows)
    assert not real - now
    for time, item in now - real:
        assert any(item == had and first <= min(time, CHANGE - 1) for first, had in real)
    assert len(planting.scored) == 24 * 8
    assert (rows == ROWS) == (name == "none")


@pytest.mark.parametrize("name", ["abrupt", "recurring", "excursion", "noise"])
def test_what_users_choose_later_changes_nothing_before(tmp_path, name):
    other = [row | {"item_id": "tea0"} if row["timestamp"] > CHANGE else row for row in LOG]
    (one, rows), (another, other_rows) = planted(tmp_path, name), planted(tmp_path, name, other)
    assert one.subjects == another.subjects
    assert [r for r in rows if r[1] <= CHANGE] == [r for r in other_rows if r[1] <= CHANGE]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("abrupt", [False] * 14 + [True] * 8),
        ("recurring", [False] * 8 + [True] * 6 + [False] * 8),
        ("excursion", [False] * 14 + [True] * 3 + [False] * 8),
    ],
)
def test_the_shape_of_each_change(tmp_path, name, pattern):
    assert strays(*planted(tmp_path, name)) == [pattern] * 12


def test_a_gradual_change_grows_over_its_ramp(tmp_path):
    _, rows = planted(tmp_path, "gradual", share=0.9)
    moved = Counter((time - CHANGE) / DAY for _, time, _ in set(rows) - set(ROWS))
    assert min(moved) == 0
    assert moved[0] + moved[1] < moved[3] + moved[4] < moved[5] + moved[6] == 2 * 22


def test_noise_is_its_share_of_the_history(tmp_path):
    planting, rows = planted(tmp_path, "noise")
    assert planting.planted_events == len(rows) - len(ROWS) == 12 * 6  # 6 of 20
    assert np.mean([own[:20] for own in strays(planting, rows)]) == pytest.approx(0.25, abs=0.05)


def test_the_seed_alone_chooses_who_changes(tmp_path):
    first = planted(tmp_path, "abrupt")[1]
    assert planted(tmp_path, "abrupt", LOG[::-1])[1] == first
    assert planted(tmp_path, "abrupt", seed=1)[1] != first


def test_too_few_users_is_an_error_with_a_cure(tmp_path):
    with pytest.raises(InputError, match=r"0 users have .* --change-at"):
        planted(tmp_path, "abrupt", events_after=9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('name = "abrupt"\nshare = 1.5', "share"),
        ('name = "abrupt"\nsahre = 0.1', "sahre"),
        ("=", "Invalid statement"),
    ],
)
def test_a_wrong_scenario_file_is_refused(tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=f"s.toml is (wrong|not valid TOML): .*{cause}"):
        load_scenario(str(tmp_path / "s.toml"))


def test_the_example_file_loads():
    path = Path(__file__).parents[2] / "examples/long-detour.toml"
    assert load_scenario(str(path)) == DriftScenario("excursion", 0.25, 6, detour_events=6)

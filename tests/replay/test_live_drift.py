"""A change planted in a shadow's copy of a stream."""

from collections import Counter

import pytest
from builders import DAY, START, TOPICS, event, shelf
from shadows import follow, shadow_of

from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.schemas.errors import InputError

CHANGE = START + 4 * DAY
USERS = {f"u{n}": TOPICS[n % 6] for n in range(48)}
LOG = [event(u, f"{t}{day}", day) for day in range(10) for u, t in USERS.items()]


def experiment(name, log=LOG, systems=("recent",), **scenario):
    options = {"detects_drift": True}
    planted = DriftScenario(name, **scenario)
    shadow = shadow_of(systems, options=options, on_demand=True, scenario=planted)
    return follow(shadow, [log], items=shelf(each=10), score_from=CHANGE)


def foreign_days(shadow, *, changed):
    """By user of that group, the days of their events in the copy on another topic's items."""
    past, found = shadow.harness.past, {}
    for user, subject in shadow.change.subjects.items():
        if subject.changed == changed:
            found[user] = [
                (time - START) / DAY
                for time, _, item in past.edges_of(user).tolist()
                if not past.catalogue.numbers.ids[item].startswith(USERS[user])
            ]
    assert len(found) == 24
    return found


@pytest.mark.parametrize(
    ("name", "days", "scored_from"),
    [
        ("abrupt", [4, 5, 6, 7, 8, 9], 4),
        ("recurring", [4, 5], 6),
        ("excursion", [3.5] * 3, 4),
        ("none", [], 4),
    ],
)
def test_only_the_changed_users_get_their_partners_items(name, days, scored_from):
    shadow = experiment(name, [*LOG, *LOG[-100:]])
    assert all(found == days for found in foreign_days(shadow, changed=True).values())
    assert not any(foreign_days(shadow, changed=False).values())
    assert shadow.drift().planted_events == 24 * len(days)
    scored = Counter((e.timestamp - START) / DAY for e in shadow.outcome.events)
    assert scored == dict.fromkeys(range(scored_from, 10), 48)


def test_a_gradual_swap_grows_and_noise_lies_before_the_change():
    by_day = Counter(
        d for days in foreign_days(experiment("gradual"), changed=True).values() for d in days
    )
    assert 0 < by_day[4] + by_day[5] < by_day[7] + by_day[8] < 2 * by_day[9] == 48
    noisy = experiment("noise", fake_share=0.5)
    assert noisy.drift().planted_events == 24 * 4
    assert max(d for days in foreign_days(noisy, changed=True).values() for d in days) < 4


def test_accuracy_drops_at_the_change_comes_back_and_the_detector_notices():
    drift = experiment("abrupt", systems=("recent", "tidemem")).drift()
    curve = [step.accuracy for step in drift.systems["recent"].curve]
    assert curve[0].changed.ci95[1] < curve[0].control.ci95[0]
    assert curve[4].changed.value == curve[4].control.value == 1
    assert drift.detector.recall.value > drift.detector.false_alarms.value


def test_a_pair_counts_once_both_have_had_enough_events():
    early = [row for row in LOG if row["timestamp"] <= CHANGE]
    assert experiment("abrupt", early).drift() is None
    later = [row for row in LOG if row["timestamp"] == CHANGE + DAY and row["user_id"] != "u0"]
    strangers = [event("new", f"tea{day}", day) for day in (4, 5)]
    shadow = experiment("abrupt", [*early, *later, *strangers])
    drift = shadow.drift()
    assert (drift.changed_users + drift.control_users, shadow.counts.unscored.outside_cohorts) == (
        46,
        2,
    )


def test_too_little_history_is_refused():
    with pytest.raises(InputError, match="0 users have 5 events before"):
        experiment("abrupt", events_before=5)

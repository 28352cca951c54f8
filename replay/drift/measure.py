"""Measuring a drift experiment: recovery curves from ranks, and the detector's scores."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tidemem.replay.drift.estimates import Share, contrast, estimate, mean, ratio_reach
from tidemem.replay.drift.planting import UserChange
from tidemem.replay.drift.recovery import drop_of, drop_steps, recovery_of
from tidemem.replay.drift.results import Contrast, Detection, DriftResults, Recovery, Step
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.evaluation.evaluate import Outcome
from tidemem.replay.evaluation.intervals import Values
from tidemem.replay.evaluation.metrics import METRICS, gains
from tidemem.replay.readers.dataset import plain_seconds
from tidemem.schemas.estimates import Estimate
from tidemem.schemas.tables import Event, Key
from tidemem.schemas.wire import Drift

STEPS = 9
_SETTLED = slice(3, None)
_ALL = slice(None)
_EARLY = slice(STEPS - 1)


class Pairs:
    """Sums kept by pair, by its two users, and by step. Where items change, each is a pair."""

    def __init__(self, changed: Sequence[bool], places: Iterable[tuple[int, int]]) -> None:
        """Take each event's seat and step. The users of pair N have the seats 2N and 2N + 1."""
        self.changed = np.array(changed, np.bool_)
        cells = [seat * STEPS + min(step, STEPS - 1) for seat, step in places]
        self._cells = np.array(cells, np.int64)
        self.events = self.sums(np.ones(len(cells)))

    def sums(self, by_event: Values) -> Values:
        totals = np.bincount(self._cells, by_event, len(self.changed) * 2 * STEPS)
        return totals.astype(np.float64).reshape(-1, 2, STEPS)

    def contrast(self, hits: Values, counts: Values, steps: slice) -> Contrast:
        hits, counts = hits[..., steps].sum(-1), counts[..., steps].sum(-1)
        return contrast(*(Share.of(hits[g], counts[g]) for g in (self.changed, ~self.changed)))


def measure(
    change: UserChange,
    outcome: Outcome,
    tops: Mapping[str, Mapping[Key, Sequence[str]]],
    alarms: Sequence[Drift] | None,
) -> DriftResults:
    """Return how each system, and the detector, followed a change of users' tastes."""
    subjects, events = change.subjects, outcome.events
    groups = {subject.pair: subject.changed for subject in subjects.values()}
    seats = {user: 2 * s.pair + (user > s.partner) for user, s in subjects.items()}
    places = ((seats[e.user_id], subjects[e.user_id].events_before(e.timestamp)) for e in events)
    pairs = Pairs([groups[pair] for pair in range(len(groups))], places)
    changed = 2 * int(pairs.changed.sum())
    return DriftResults(
        change.scenario,
        plain_seconds(change.change_at),
        changed_users=changed,
        control_users=len(subjects) - changed,
        planted_events=change.planted_events,
        systems=recoveries(change.scenario, pairs, outcome, _leanings(change, events, tops)),
        detector=None if alarms is None else _detection(change, alarms, pairs, seats),
    )


def recoveries(
    scenario: DriftScenario, pairs: Pairs, outcome: Outcome, leanings: Mapping[str, Values]
) -> dict[str, Recovery]:
    """Return each system's curve, drop and cost, with its cost beyond each other's."""
    column, unknown = METRICS.index("hr@10"), np.zeros((2, len(outcome.events)))
    hits = {name: pairs.sums(gains(ranks)[:, column]) for name, ranks in outcome.ranks.items()}
    first = next(iter(hits.values()))
    found = {
        name: _recovery(scenario, pairs, own, first, leanings.get(name, unknown))
        for name, own in hits.items()
    }

    def beyond(name: str, other: str) -> Estimate:
        ours, theirs = found[name].cost.value, found[other].cost.value
        if ours is None or theirs is None:
            return Estimate()
        early = (sums[..., _EARLY].sum((1, 2)) for sums in (hits[name], hits[other], pairs.events))
        own, others, counts = early
        gap, reach = ours - theirs, ratio_reach(own, others, counts, pairs.changed)
        return Estimate(gap, (gap - reach, gap + reach))

    return {
        name: replace(own, cost_beyond={o: beyond(name, o) for o in found if o != name})
        for name, own in found.items()
    }


def _leanings(
    change: UserChange, events: Sequence[Event], tops: Mapping[str, Mapping[Key, Sequence[str]]]
) -> dict[str, NDArray[np.float64]]:
    """Count, by event, the top items that are nearer the old taste, and those nearer either."""
    tastes = change.tastes
    vectors = {user: tastes.of_user(user) for user in change.subjects}
    counts = {name: np.zeros((2, len(events))) for name in tops}
    for at, event in enumerate(events):
        away = vectors[event.user_id] - vectors[change.subjects[event.user_id].partner]
        for name, lists in tops.items():
            leans = tastes.of_items(lists.get(event.key, ())) @ away
            counts[name][:, at] = np.count_nonzero(leans > 0), np.count_nonzero(leans)
    return counts


def _recovery(
    scenario: DriftScenario, pairs: Pairs, hits: Values, first_hits: Values, leanings: Values
) -> Recovery:
    changed, events = pairs.changed, pairs.events
    old, shown = map(pairs.sums, leanings)

    def accuracy(steps: slice) -> Contrast:
        return pairs.contrast(hits, events, steps)

    curve = [
        Step(
            step,
            int(events[changed, :, step].sum()),
            int(events[~changed, :, step].sum()),
            accuracy(slice(step, step + 1)),
            pairs.contrast(old, shown, slice(step, step + 1)),
        )
        for step in range(STEPS)
    ]
    drop = drop_of(accuracy(drop_steps(scenario)).ratio)
    onward = [accuracy(slice(step, None)).ratio for step in range(STEPS)]
    finding, needed = recovery_of(
        drop, [step.accuracy.ratio for step in curve], onward, scenario.recovered_at
    )
    behind = mean((first_hits - hits)[changed].sum(-1), events[changed].sum(-1))
    return Recovery(
        curve,
        accuracy=accuracy(_ALL),
        settled=accuracy(_SETTLED),
        behind_first=Estimate(0, (0, 0)) if hits is first_hits else behind,
        drop=drop,
        events_to_recover=needed,
        kept=pairs.contrast(old, shown, _SETTLED),
        finding=finding,
        cost=drop_of(accuracy(_EARLY).ratio),
    )


def _detection(
    change: UserChange, alarms: Sequence[Drift], pairs: Pairs, seats: Mapping[str, int]
) -> Detection:
    times: dict[str, set[float]] = {}
    for alarm in alarms:
        if alarm.timestamp >= change.change_at:
            times.setdefault(alarm.user_id, set()).add(alarm.timestamp)
    by_user = np.zeros((5, len(change.subjects)))
    for user, subject in change.subjects.items():
        own = times.get(user, set())
        delay = sum(time <= min(own) for time in subject.times) if own else 0
        by_user[:, seats[user]] = 1, len(subject.times), bool(own), len(own), delay
    users, events, alarmed, raised, delays = by_user.reshape(5, -1, 2)
    changed, control = pairs.changed, ~pairs.changed
    return Detection(
        precision=estimate(Share.of(alarmed * changed[:, None], alarmed)),
        recall=estimate(Share.of(alarmed[changed], users[changed])),
        false_alarms=estimate(Share.of(alarmed[control], users[control])),
        false_alarms_per_100_events=estimate(Share.of(raised[control], events[control]), 100),
        delay_events=mean(delays[changed], alarmed[changed], least=0),
    )

"""From ranks and alarms to recovery curves and a detector's scores.

Every figure is computed on the log, and then on each resample of it. A swap ties two users
together, so pairs are resampled, and the same ones for every system.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tidemem.replay.drift.planting import Planting
from tidemem.replay.drift.results import (
    Contrast,
    Detection,
    DriftResults,
    Estimate,
    Recovery,
    Step,
)
from tidemem.replay.evaluation.evaluate import Outcome
from tidemem.replay.evaluation.metrics import METRICS, gains, resamples
from tidemem.replay.readers.dataset import plain_seconds
from tidemem.schemas.tables import Event, Key
from tidemem.schemas.wire import Drift

STEPS = 9
_SETTLED_FROM = 3
_FEWEST_HITS = 20  # by the controls at a step, below which a ratio is mostly chance

Draws = NDArray[np.float64]  # along the first axis: the log itself, then each resample


class _Groups:
    def __init__(self, planting: Planting, seed: int) -> None:
        changed = {subject.pair: subject.changed for subject in planting.subjects.values()}
        self.pairs = len(changed)
        self.changed = np.array([changed[pair] for pair in range(self.pairs)])
        self._times = np.vstack((np.ones(self.pairs), *resamples(self.pairs, seed)))

    def sums(self, by_pair: NDArray[np.float64]) -> Draws:
        """The second axis has the changed group, then the controls."""
        groups = (self.changed, ~self.changed)
        return np.stack([self._times[:, group] @ by_pair[group] for group in groups], axis=1)


def measure(
    planting: Planting,
    outcome: Outcome,
    tops: Mapping[str, Mapping[Key, Sequence[str]]],
    alarms: Sequence[Drift] | None,
    seed: int,
) -> DriftResults:
    groups, subjects = (
        _Groups(planting, seed),
        [planting.subjects[e.user_id] for e in outcome.events],
    )
    cells = np.array(
        [
            subject.pair * STEPS + min(subject.events_before(event.timestamp), STEPS - 1)
            for subject, event in zip(subjects, outcome.events, strict=True)
        ],
        np.int64,
    )

    def by_step(values: NDArray[np.float64]) -> Draws:
        totals = np.bincount(cells, values, groups.pairs * STEPS).astype(np.float64)
        return groups.sums(totals.reshape(-1, STEPS))

    events = by_step(np.ones(len(cells)))
    hits = {n: by_step(gains(r)[:, METRICS.index("hr@10")]) for n, r in outcome.ranks.items()}
    leanings = _leanings(planting, outcome.events, tops)
    with np.errstate(divide="ignore", invalid="ignore"):
        systems = {
            name: _recovery(
                *(own, next(iter(hits.values())), events),
                *(by_step(leanings[name][0]), by_step(leanings[name][1])),
                planting.scenario.recovered_at,
            )
            for name, own in hits.items()
        }
        detector = None if alarms is None else _detection(planting, alarms, groups)
    changed = 2 * int(groups.changed.sum())
    return DriftResults(
        planting.scenario,
        plain_seconds(planting.change_at),
        changed_users=changed,
        control_users=2 * groups.pairs - changed,
        planted_events=planting.planted_events,
        systems=systems,
        detector=detector,
    )


def _leanings(
    planting: Planting, events: Sequence[Event], tops: Mapping[str, Mapping[Key, Sequence[str]]]
) -> dict[str, NDArray[np.float64]]:
    """By event, how many of the top items lie nearer the old taste, and how many nearer either."""
    tastes = planting.tastes
    vectors = {user: tastes.of_user(user) for user in planting.subjects}
    counts = {name: np.zeros((2, len(events))) for name in tops}
    for at, event in enumerate(events):
        away = vectors[event.user_id] - vectors[planting.subjects[event.user_id].partner]
        for name, lists in tops.items():
            leans = tastes.of_items(lists.get(event.key, ())) @ away
            counts[name][:, at] = np.count_nonzero(leans > 0), np.count_nonzero(leans)
    return counts


def _recovery(
    hits: Draws, first_hits: Draws, events: Draws, old: Draws, shown: Draws, recovered_at: float
) -> Recovery:
    accuracy, kept = hits / events, old / shown
    curve = [
        Step(
            step,
            int(events[0, 0, step]),
            int(events[0, 1, step]),
            _contrast(accuracy[..., step]),
            _contrast(kept[..., step]),
        )
        for step in range(STEPS)
    ]
    steps = np.flatnonzero((hits[0, 1] >= _FEWEST_HITS) & (events[0, 0] > 0))
    drop = needed = Estimate()
    if len(steps):
        ratios = np.nan_to_num(
            accuracy[:, 0, steps] / accuracy[:, 1, steps], nan=np.inf, posinf=np.inf
        )
        drop = _estimate(np.maximum(1 - ratios.min(axis=1), 0))
        needed = _estimate(_events_to_recover(hits, events, steps, recovered_at))
    return Recovery(
        curve,
        accuracy=_contrast(hits.sum(-1) / events.sum(-1)),
        settled=_contrast(_settled(hits) / _settled(events)),
        behind_first=_estimate((first_hits - hits)[:, 0].sum(-1) / events[:, 0].sum(-1)),
        drop=drop,
        events_to_recover=needed,
        kept=_contrast(_settled(old) / _settled(shown)),
    )


def _settled(by_step: Draws) -> Draws:
    return np.asarray(by_step[..., _SETTLED_FROM:].sum(-1))


def _events_to_recover(hits: Draws, events: Draws, steps: NDArray[np.intp], least: float) -> Draws:
    """One step can be up by chance, so the steps from it on must be too, taken together."""
    later_hits, later_events = (part[..., ::-1].cumsum(-1)[..., ::-1] for part in (hits, events))
    is_back = np.ones((len(hits), len(steps)), np.bool_)
    for accuracy in (hits / events, later_hits / later_events):
        is_back &= accuracy[:, 0, steps] >= least * accuracy[:, 1, steps]
    return np.where(is_back.any(axis=1), steps[is_back.argmax(axis=1)], np.inf)


def _detection(planting: Planting, alarms: Sequence[Drift], groups: _Groups) -> Detection:
    times: dict[str, set[float]] = {}
    for alarm in alarms:
        if alarm.timestamp >= planting.change_at:
            times.setdefault(alarm.user_id, set()).add(alarm.timestamp)
    by_pair = np.zeros((groups.pairs, 5))
    for user, subject in planting.subjects.items():
        own = times.get(user, set())
        delay = sum(time <= min(own) for time in subject.times) if own else 0
        by_pair[subject.pair] += (1, len(subject.times), bool(own), len(own), delay)
    users, events, alarmed, raised, delays = np.moveaxis(groups.sums(by_pair), -1, 0)
    return Detection(
        precision=_estimate(alarmed[:, 0] / alarmed.sum(axis=1)),
        recall=_estimate(alarmed[:, 0] / users[:, 0]),
        false_alarms=_estimate(alarmed[:, 1] / users[:, 1]),
        false_alarms_per_100_events=_estimate(100 * raised[:, 1] / events[:, 1]),
        delay_events=_estimate(delays[:, 0] / alarmed[:, 0]),
    )


def _contrast(by_group: Draws) -> Contrast:
    changed, control = by_group.T
    return Contrast(*map(_estimate, (changed, control, changed - control, changed / control)))


def _estimate(draws: Draws) -> Estimate:
    resampled = np.sort(draws[1:][~np.isnan(draws[1:])])
    if np.isnan(draws[0]) or not len(resampled):
        return Estimate()
    tail = int(0.025 * len(resampled))
    value, low, high = (
        float(figure) if np.isfinite(figure) else None
        for figure in (draws[0], resampled[tail], resampled[-1 - tail])
    )
    return Estimate(value, (low, high))

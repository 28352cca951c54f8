"""Planting a change of users' tastes in a log. No event is ever moved or copied back in time."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.drift.tastes import TasteVectors
from tidemem.replay.evaluation.past import Past
from tidemem.replay.evaluation.protocols import epoch_seconds, score_from, time_at
from tidemem.replay.readers.dataset import Dataset
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_hash, stable_id
from tidemem.schemas.tables import Key
from tidemem.schemas.wire import Interaction

_TAKING_PART = """
    SELECT user_id, position, timestamp, event_id FROM events
    WHERE user_id IN (
        SELECT user_id FROM events GROUP BY user_id
        HAVING count(*) FILTER (timestamp < $since) >= $before
            AND count(*) FILTER (timestamp >= $since AND timestamp < $at) >= $away
            AND count(*) FILTER (timestamp >= $at) >= $after)
    ORDER BY user_id, timestamp, event_id"""
_EARLIER = "SELECT count(*) FROM events WHERE timestamp < $at"
_HAD = "SELECT DISTINCT user_id, item_id FROM events WHERE timestamp < $until ORDER BY ALL"
_FIRST_EVENTS = """
    SELECT min(timestamp) AS first, arg_min(position, (timestamp, position)) FROM events
    WHERE timestamp < $at GROUP BY item_id ORDER BY first, item_id"""
_MOVE = """
    UPDATE events SET user_id = planted.user_id, event_id = planted.event_id
    FROM planted WHERE events.position = planted.position"""
_COPY = """
    INSERT INTO events
    SELECT events.* REPLACE (
        (SELECT max(position) FROM events) + row_number() OVER (ORDER BY planted.event_id)
            AS position,
        planted.user_id AS user_id, planted.timestamp AS timestamp, planted.event_id AS event_id)
    FROM planted JOIN events USING (position)"""
_ROWS = pa.schema(
    {
        "user_id": pa.string(),
        "position": pa.int64(),
        "timestamp": pa.float64(),
        "event_id": pa.string(),
    }
)


class _Row(NamedTuple):
    user_id: str
    position: int  # of the log's row that has its item
    timestamp: float
    event_id: str


class Planted(NamedTuple):
    """What a change makes of one event."""

    event: Interaction  # as the systems get it
    is_scored: bool
    invented: Sequence[Interaction] = ()  # to be learned first


@dataclass(frozen=True, slots=True)
class Subject:
    """A user who takes part. A control has a partner too, so the groups are drawn alike."""

    pair: int
    partner: str
    changed: bool
    times: list[float]  # of their events from the change on, in order, less the invented ones

    def events_before(self, timestamp: float) -> int:
        return bisect.bisect_left(self.times, timestamp)


@dataclass(frozen=True, slots=True)
class UserChange:
    """A change of some users' tastes, as it was planted in a log."""

    scenario: DriftScenario
    change_at: float
    subjects: dict[str, Subject]
    scored: frozenset[Key]
    planted_events: int
    tastes: TasteVectors

    def group_of(self, user_id: str, event_id: str) -> bool | None:
        """Return whether the event's user was changed, or None if they take no part."""
        return self.subjects[user_id].changed if user_id in self.subjects else None


def plant(dataset: Dataset, scenario: DriftScenario, past: Past, seed: int) -> UserChange:
    """Plant a change of users' tastes in the dataset's events, in place."""
    at = since = score_from(dataset, options := past.options)
    if scenario.name == "recurring":
        ((earlier,),) = dataset.select(_EARLIER, {"at": at})
        since = min(time_at(dataset, int(earlier * (1 - scenario.away_share))), at)
    rows = _taking_part(dataset, scenario, since, at)
    tastes = TasteVectors(dataset.select(_HAD, {"until": since}), past.catalogue)
    users = sorted(rows, key=lambda user: stable_hash("partner", seed, user))
    subjects = subjects_of(pairs_of(users, tastes, scenario.partner_pool), scenario.share, seed)

    planter = _Planter(dataset, scenario, since, at, epoch_seconds(dataset, options), seed)
    moves: list[_Row] = []
    copies: list[_Row] = []
    for user, partner in ((user, s.partner) for user, s in subjects.items() if s.changed):
        moves += (_given(partner, row, row.timestamp) for row in planter.swapped(rows[user]))
        copies += planter.invented(rows[user], rows[partner])
    for statement, planted in ((_MOVE, moves), (_COPY, copies)):
        dataset.execute(
            statement, planted=pa.Table.from_pylist([r._asdict() for r in planted], _ROWS)
        )
    dataset.recount()

    real = {row.position: row for row in (*(r for user in subjects for r in rows[user]), *moves)}
    later = sorted((row for row in real.values() if row.timestamp >= at), key=lambda r: r.timestamp)
    for row in later:
        subjects[row.user_id].times.append(row.timestamp)
    scored = frozenset((row.user_id, row.event_id) for row in later)
    return UserChange(scenario, at, subjects, scored, len(moves) + len(copies), tastes)


def _taking_part(
    dataset: Dataset, scenario: DriftScenario, since: float, at: float
) -> dict[str, list[_Row]]:
    away = scenario.away_events if scenario.name == "recurring" else 0
    least = {"before": scenario.events_before, "away": away, "after": scenario.events_after}
    found = itertools.starmap(
        _Row, dataset.select(_TAKING_PART, least | {"since": since, "at": at})
    )
    rows = {user: list(own) for user, own in itertools.groupby(found, lambda row: row.user_id)}
    if len(rows) < 4:
        raise InputError(
            f"{len(rows)} users have {scenario.events_before} events before the change and "
            f"{scenario.events_after} after it, and an experiment takes at least 4; move "
            "--change-at, or ask for fewer events in a --scenario file"
        )
    return rows


def drawn(count: int, share: float, seed: int) -> set[int]:
    """Return a seeded share of the numbers below `count`: at least one, and never all."""
    size = min(max(round(share * count), 1), count - 1)
    return set(np.random.default_rng(seed).permutation(count)[:size].tolist())


def subjects_of(pairs: Sequence[tuple[str, str]], share: float, seed: int) -> dict[str, Subject]:
    """Draw the pairs that are changed, and return every user's part in the experiment."""
    changed = drawn(len(pairs), share, seed)
    return {
        user: Subject(number, partner, number in changed, [])
        for number, pair in enumerate(pairs)
        for user, partner in itertools.permutations(pair)
    }


def pairs_of(users: Sequence[str], tastes: TasteVectors, pool: int) -> list[tuple[str, str]]:
    """Pair each user with the most distant in taste of the next `pool`, leaving out an odd one."""
    waiting = list(users)
    vectors, pairs = {user: tastes.of_user(user) for user in users}, []
    while len(waiting) > 1:
        user = waiting.pop()
        offered = range(max(len(waiting) - pool, 0), len(waiting))
        likeness = [vectors[user] @ vectors[waiting[at]] for at in offered]
        pairs.append((user, waiting.pop(offered[int(np.argmin(likeness))])))
    return pairs


@dataclass(frozen=True)
class _Planter:
    """Chooses the events of a changed user that a scenario moves or invents."""

    dataset: Dataset
    scenario: DriftScenario
    since: float
    at: float
    epoch_seconds: float
    seed: int

    def swapped(self, own: Sequence[_Row]) -> list[_Row]:
        """Return the user's events that pass to their partner."""
        later = [row for row in own if row.timestamp >= self.at]
        match self.scenario.name:
            case "abrupt":
                return later
            case "gradual":
                chances = np.arange(1, len(later) + 1) / (self.scenario.ramp_events + 1)
                return list(
                    itertools.compress(later, self._random(own).random(len(later)) < chances)
                )
            case "recurring":
                return [row for row in own if self.since <= row.timestamp < self.at]
        return []

    def invented(self, own: Sequence[_Row], partners: Sequence[_Row]) -> Iterator[_Row]:
        earlier = [row for row in own if row.timestamp < self.at]
        if self.scenario.name == "excursion":
            yield from self._detour(earlier[-1], own[len(earlier)], partners)
        if self.scenario.name == "noise":
            yield from self._fakes(earlier)

    def _detour(self, last: _Row, next_: _Row, partners: Sequence[_Row]) -> Iterator[_Row]:
        """Yield the partner's latest items, as one visit shortly before the user's next event."""
        at = max(next_.timestamp - self.epoch_seconds, (last.timestamp + next_.timestamp) / 2)
        known = [row for row in partners if row.timestamp < min(at, self.at)]
        return (_given(last.user_id, row, at) for row in known[-self.scenario.detour_events :])

    def _fakes(self, earlier: Sequence[_Row]) -> Iterator[_Row]:
        """Yield events at the times of real visits, on random items that had events by then."""
        share, random = self.scenario.fake_share, self._random(earlier)
        times, positions = self._first_events
        count = int(len(earlier) * share / (1 - share) + random.random())
        for number, visit in enumerate(random.integers(len(earlier), size=count).tolist()):
            row = earlier[visit]
            position = positions[int(random.integers(bisect.bisect_right(times, row.timestamp)))]
            yield row._replace(position=position, event_id=stable_id("fake", row.event_id, number))

    @cached_property
    def _first_events(self) -> tuple[Sequence[float], Sequence[int]]:
        times, positions = zip(*self.dataset.select(_FIRST_EVENTS, {"at": self.at}), strict=True)
        return times, positions

    def _random(self, own: Sequence[_Row]) -> np.random.Generator:
        return np.random.default_rng(stable_hash("plant", self.seed, own[0].user_id))


def _given(user_id: str, row: _Row, timestamp: float) -> _Row:
    """Return the row as this user's, under a new id, since they may have an event with the old."""
    return _Row(user_id, row.position, timestamp, stable_id("planted", row.user_id, row.event_id))

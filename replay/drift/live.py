"""Planting a change in a stream as it flows, where nobody's later events can be known.

So every user with enough history is paired at the change, and a pair counts from the moment that
both have had enough events since. That is the population of an experiment on a log.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as with_fields

import numpy as np
from msgspec.structs import replace

from tidemem.replay.drift.measure import measure
from tidemem.replay.drift.planting import Planted, Subject, UserChange, pairs_of, subjects_of
from tidemem.replay.drift.results import DriftResults
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.drift.tastes import TasteVectors
from tidemem.replay.evaluation.evaluate import Outcome
from tidemem.replay.evaluation.past import Past
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_hash, stable_id
from tidemem.schemas.settings import DAY
from tidemem.schemas.tables import Key
from tidemem.schemas.wire import Drift, Interaction

_Visit = tuple[float, str]  # a time and an item


class LiveUserChange:
    """The changed users and their controls, drawn from all that the past holds."""

    def __init__(self, scenario: DriftScenario, past: Past, change_at: float, seed: int) -> None:
        self.scenario, self.change_at, self._seed = scenario, change_at, seed
        item_ids = past.catalogue.numbers.ids
        self._earlier: dict[str, list[_Visit]] = {
            user_id: [(time, item_ids[item]) for time, _, item in past.edges_of(user_id).tolist()]
            for user_id in past.users.ids
        }
        users = [u for u, visits in self._earlier.items() if len(visits) >= scenario.events_before]
        if len(users) < 4:
            raise InputError(
                f"{len(users)} users have {scenario.events_before} events before the change, and "
                "an experiment takes at least 4; give it history with --warm-start, or move "
                "--change-at"
            )
        had = sorted({(u, item) for u, visits in self._earlier.items() for _, item in visits})
        self._tastes = TasteVectors(had, past.catalogue)
        # Of two who were last seen at about the same time, both are likelier to come again.
        users.sort(key=lambda user: (self._earlier[user][-1][0], stable_hash(seed, user)))
        pairs = pairs_of(users, self._tastes, scenario.partner_pool)
        self.subjects = subjects_of(pairs, scenario.share, seed)
        self._arrived = Counter[str]()  # by their real user, since the change
        self._planted = Counter[int]()  # by pair
        self._returned_at: dict[int, float] = {}  # by pair, under `recurring`

    def group_of(self, user_id: str, event_id: str) -> bool:
        return self.subjects[user_id].changed

    def fakes(self) -> list[Interaction]:
        """Return the events that `noise` adds to the changed users' histories."""
        if self.scenario.name != "noise":
            return []
        firsts: dict[str, float] = {}
        for time, item in sorted(itertools.chain.from_iterable(self._earlier.values())):
            firsts.setdefault(item, time)
        items, times, share = list(firsts), list(firsts.values()), self.scenario.fake_share
        fakes = []
        for user in (user for user, subject in self.subjects.items() if subject.changed):
            visits, random = self._earlier[user], self._random(user)
            count = int(len(visits) * share / (1 - share) + random.random())
            for number, visit in enumerate(random.integers(len(visits), size=count).tolist()):
                time, _ = visits[visit]
                item = items[random.integers(bisect.bisect_right(times, time))]
                fakes.append(Interaction(user, item, time, stable_id("fake", user, number)))
            self._planted[self.subjects[user].pair] += count
        return fakes

    def plant(self, event: Interaction) -> Planted:
        """Return an arriving event as the scenario changes it, with any that it invents."""
        if (subject := self.subjects.get(event.user_id)) is None:
            return Planted(event, is_scored=False)
        is_away = self._is_away(event.user_id, subject)
        self._arrived[event.user_id] += 1
        invented = list(self._detour(event, subject)) if subject.changed else []
        self._planted[subject.pair] += len(invented)
        if subject.changed and (is_away or self._is_swapped(event)):
            self._planted[subject.pair] += 1
            event_id = stable_id("planted", event.user_id, event.event_id)
            event = replace(event, user_id=subject.partner, event_id=event_id)
        if not is_away:
            bisect.insort(self.subjects[event.user_id].times, event.timestamp)
            if self.scenario.name == "recurring":
                self._returned_at.setdefault(subject.pair, event.timestamp)
        return Planted(event, not is_away, invented)

    def measure(
        self,
        outcome: Outcome,
        tops: Mapping[str, Mapping[Key, Sequence[str]]],
        alarms: Sequence[Drift] | None,
    ) -> DriftResults | None:
        """Return the results so far, or None until each group has a pair with enough events."""
        enough = {u for u, s in self.subjects.items() if len(s.times) >= self.scenario.events_after}
        counting = {u: s for u, s in self.subjects.items() if u in enough and s.partner in enough}
        if len({subject.changed for subject in counting.values()}) < 2:
            return None
        numbers = {pair: n for n, pair in enumerate(sorted({s.pair for s in counting.values()}))}
        subjects = {u: with_fields(s, pair=numbers[s.pair]) for u, s in counting.items()}
        kept = [event.user_id in subjects for event in outcome.events]
        outcome = Outcome(
            {name: list(itertools.compress(ranks, kept)) for name, ranks in outcome.ranks.items()},
            list(itertools.compress(outcome.events, kept)),
        )
        if alarms is not None:
            since = {u: self._returned_at.get(s.pair, self.change_at) for u, s in counting.items()}
            alarms = [a for a in alarms if a.timestamp >= since.get(a.user_id, np.inf)]
        planted = sum(self._planted[pair] for pair in numbers)
        change = UserChange(
            self.scenario, self.change_at, subjects, frozenset(), planted, self._tastes
        )
        return measure(change, outcome, tops, alarms)

    def _is_away(self, user_id: str, subject: Subject) -> bool:
        """Return whether a pair is still swapped under `recurring`: until both have had enough."""
        fewest = min(self._arrived[user_id], self._arrived[subject.partner])
        return self.scenario.name == "recurring" and fewest < self.scenario.away_events

    def _is_swapped(self, event: Interaction) -> bool:
        if self.scenario.name == "gradual":
            chance = self._arrived[event.user_id] / (self.scenario.ramp_events + 1)
            return self._random(event.user_id, event.event_id).random() < chance
        return self.scenario.name == "abrupt"

    def _detour(self, event: Interaction, subject: Subject) -> Iterator[Interaction]:
        """Yield the partner's latest items, as one visit shortly before the user's first event."""
        if self.scenario.name != "excursion" or self._arrived[event.user_id] > 1:
            return
        last, _ = self._earlier[event.user_id][-1]
        at = max(event.timestamp - DAY, (last + event.timestamp) / 2)
        known = [item for time, item in self._earlier[subject.partner] if time < at]
        for number, item in enumerate(known[-self.scenario.detour_events :]):
            yield Interaction(event.user_id, item, at, stable_id("detour", event.user_id, number))

    def _random(self, *parts: str) -> np.random.Generator:
        return np.random.default_rng(stable_hash("plant", self._seed, *parts))

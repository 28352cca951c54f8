"""The live protocol: it turns each step of a stream into an epoch for `evaluate`."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace as replace_fields
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tidemem.operators.ranking.pool import tie_salt
from tidemem.replay.drift.items import ItemChange
from tidemem.replay.drift.live import LiveUserChange
from tidemem.replay.drift.results import DriftResults
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.evaluation.evaluate import Outcome, evaluate
from tidemem.replay.evaluation.harness import Harness
from tidemem.replay.evaluation.live.harness import describe, restore
from tidemem.replay.evaluation.live.scores import Counts, RollingMetrics, ScoredEvent
from tidemem.replay.evaluation.past import NO_ITEM, Case
from tidemem.replay.evaluation.protocols import Epoch, Target, Top
from tidemem.replay.evaluation.systems import CASES_AT_ONCE
from tidemem.schemas.batching import batched
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.tables import Key, Row
from tidemem.schemas.wire import Interaction, Item

# A user's latest recommendations, and those before, for more events at the time of their latest.
_HELD = 2


class _Trial(NamedTuple):
    target: Target
    since: float  # the time of the user's latest strictly earlier event
    tops: tuple[Top, ...] | Target  # held already, or the question still to be asked


class Shadow:
    """Scores systems on a live stream, each by the list that it made after the user's last event.

    With `on_demand`, they are asked when an event arrives instead.

    With a `scenario` it is a drift experiment: the change is planted at the first event that is
    not history, and only the cohorts are scored. That, or `keeps_ranks`, keeps every rank.
    """

    def __init__(
        self,
        harness: Harness,
        window: int,
        *,
        on_demand: bool = False,
        most: int | None = None,
        keeps_ranks: bool = False,
        scenario: DriftScenario | None = None,
    ) -> None:
        self.harness, self.counts = harness, Counts()
        self.rolling = RollingMetrics(tuple(harness.systems), window, harness.seed)
        self.on_demand, self._most = on_demand, most or math.inf
        self.scenario = scenario
        self.change: LiveUserChange | ItemChange | None = None
        self.outcome = self._no_outcome() if keeps_ranks or scenario else None
        if scenario:
            harness.keep_tops()
        self._seen: set[int] = set()
        self._held: dict[str, dict[float, tuple[Top, ...]]] = {}  # by user, then by `since`
        self._backlog_items: dict[str, Item] = {}

    @property
    def is_done(self) -> bool:
        return self.counts.scored >= self._most

    def fingerprint(self) -> str:
        """Return a digest of the events that it has had, whatever their order."""
        return hashlib.sha256(np.array(sorted(self._seen), "<u8").tobytes()).hexdigest()

    def drift(self) -> DriftResults | None:
        """Return the experiment as it stands. No step may be under way."""
        if self.change is None or self.outcome is None:
            return None
        if isinstance(self.change, ItemChange):
            return self.change.measure(self.outcome)
        return self.change.measure(self.outcome, self.harness.tops(), self.harness.alarms())

    def restore(self, rows: Iterable[Row]) -> None:
        self._seen.update(stable_hash(*event.key) for event in restore(self.harness, rows))

    def describe(self, items: Sequence[Item], *, in_backlog: bool = False) -> None:
        """Take in item records. Those of the backlog stay available until it has been read."""
        self.counts.items += len(items)
        if in_backlog:
            for item in items:
                earlier = self._backlog_items.get(item.item_id)
                earlier = earlier or self.harness.past.catalogue.item(item.item_id)
                self._backlog_items[item.item_id] = item.applied_to(earlier)
            items = [replace(item, available=True) for item in items]
        describe(self.harness, items)

    def end_backlog(self) -> None:
        """Withdraw the items that the backlog left unavailable."""
        describe(
            self.harness, [item for item in self._backlog_items.values() if not item.available]
        )
        self._backlog_items = {}

    def learn(self, events: Iterable[Interaction]) -> None:
        """Take events in as history, with no recommendation and no language model."""
        fresh = [event for event in _in_order(events) if self._is_new(event)]
        self.counts.unscored.history += len(fresh)
        self._learn_without_models(fresh)
        for event in fresh:
            self._held.pop(event.user_id, None)

    def step(self, events: Iterable[Interaction]) -> None:
        """Score these events as one epoch, learn them, and make each user's next lists."""
        fresh: list[Interaction] = []
        trials: list[_Trial] = []
        visits: dict[str, list[Interaction]] = {}
        for arrived in _in_order(events):
            if self.counts.scored + len(trials) < self._most and self._is_new(arrived):
                event, is_scored = self._planted(arrived)
                fresh.append(event)
                if event.kind in self.harness.past.not_choices:
                    self.counts.unscored.not_a_choice += 1
                    continue
                own = visits.setdefault(event.user_id, [])
                if not is_scored:
                    self.counts.unscored.outside_cohorts += 1
                elif trial := self._trial(event, [e for e in own if e.timestamp < event.timestamp]):
                    trials.append(trial)
                own.append(event)
        self._evaluate(trials, fresh)
        if not (self.on_demand or self.is_done):
            self._recommend_after([own[-1] for own in visits.values()])

    def _planted(self, event: Interaction) -> tuple[Interaction, bool]:
        """Return the event as the systems get it, and whether to score it."""
        if self.scenario is None:
            return event, True
        if self.change is None:
            self.change = self._begin(self.scenario, event.timestamp)
        event, is_scored, invented = self.change.plant(event)
        if invented:
            self.harness.learn(invented)
        return event, is_scored

    def _begin(self, scenario: DriftScenario, at: float) -> LiveUserChange | ItemChange:
        past, seed = self.harness.past, self.harness.seed
        if scenario.is_of_items:
            had = ((user, item) for user in past.users.ids for item in past.items_had(user))
            change = ItemChange(scenario, had, past, at, seed)
            describe(self.harness, [replace(row.item, available=True) for row in change.new_rows])
            return change
        cohorts = LiveUserChange(scenario, past, at, seed)
        self._learn_without_models(_in_order(cohorts.fakes()))
        return cohorts

    def _is_new(self, event: Interaction) -> bool:
        key = stable_hash(event.user_id, event.event_id)
        if key in self._seen:
            self.counts.duplicates += 1
            return False
        self._seen.add(key)
        self.counts.events += 1
        return True

    def _trial(self, event: Interaction, unobserved: Sequence[Interaction]) -> _Trial | None:
        """Choose the lists that score an event, or count why it is not scored."""
        target = Target.after(event, unobserved)
        unscored, held = self.counts.unscored, self._held.get(event.user_id, {})
        edges = self.harness.past.edges_of(event.user_id)
        earlier = edges[edges["time"] < event.timestamp]
        times = [e.timestamp for e in unobserved[-1:]] + earlier["time"][-1:].tolist()
        is_overtaken = len(earlier) < len(edges)  # by a learned event that is no earlier than it
        item = self.harness.past.catalogue.numbers.find(event.item_id)
        is_repeat = item is not None and item in earlier["target"]
        if not times:
            unscored.no_history += 1
        elif is_repeat or any(e.item_id == event.item_id for e in unobserved):
            unscored.repeat += 1
        elif (since := max(times)) in held and (is_overtaken or not unobserved):
            return _Trial(target, since, held[since])
        elif is_overtaken:
            unscored.late += 1
        else:
            # Within a step, this is what a worker would have published after the event before.
            on_demand = self.on_demand or not unobserved
            self.counts.on_demand += on_demand
            now = event.timestamp if on_demand else _just_after(since)
            return _Trial(target, since, replace_fields(target, before=now))
        return None

    def _evaluate(self, trials: Sequence[_Trial], events: list[Interaction]) -> None:
        asked = iter(self._lists([t.tops for t in trials if isinstance(t.tops, Target)]))
        lists: dict[Key, tuple[Top, ...]] = {}
        for target, since, tops in trials:
            if isinstance(tops, Target):
                self._hold(target.event.user_id, since, tops := next(asked))
            lists[target.event.user_id, target.event.event_id] = tops
        outcome = self.outcome or self._no_outcome()
        first, unknown = len(outcome.events), outcome.unknown_targets
        evaluate(
            Epoch([trial.target for trial in trials], events, lists=lists), self.harness, outcome
        )
        ranks = zip(*(own[first:] for own in outcome.ranks.values()), strict=True)
        scored = zip(outcome.events[first:], ranks, strict=True)
        self.rolling.add(
            [ScoredEvent(event.user_id, event.timestamp, own) for event, own in scored]
        )
        self.counts.scored += len(trials)
        self.counts.unknown_targets += outcome.unknown_targets - unknown

    def _no_outcome(self) -> Outcome:
        return Outcome({name: [] for name in self.harness.systems})

    def _learn_without_models(self, events: Sequence[Interaction]) -> None:
        for pipeline in self.harness.pipelines.values():
            pipeline.spending.users = frozenset()
        self.harness.learn(events)
        for pipeline in self.harness.pipelines.values():
            pipeline.spending.users = None

    def _recommend_after(self, events: Sequence[Interaction]) -> None:
        latest = [float(self.harness.past.edges_of(e.user_id)["time"][-1]) for e in events]
        questions = [Target(e, _just_after(since)) for e, since in zip(events, latest, strict=True)]
        for event, since, tops in zip(events, latest, self._lists(questions), strict=True):
            self._hold(event.user_id, since, tops)

    def _lists(self, questions: Sequence[Target]) -> list[tuple[Top, ...]]:
        """Return every system's top ten for each question."""
        found: list[tuple[Top, ...]] = []
        for cases in map(self._cases, batched(questions, CASES_AT_ONCE)):
            found += zip(*(s.lists(cases) for s in self.harness.systems.values()), strict=True)
        return found

    def _cases(self, questions: Sequence[Target]) -> list[Case]:
        past, cases = self.harness.past, []
        withdrawn = np.flatnonzero(past.catalogue.withdrawn[: len(past.catalogue)]).astype(np.int32)
        for asked in questions:
            assert asked.before is not None
            history, user_id = past.history(asked), asked.event.user_id
            if not asked.unobserved:  # a history goes by arrival, and an event may have come late
                had_at = {item: time for time, _, item in past.edges_of(user_id).tolist()}
                history = history[np.argsort([-had_at[i] for i in history.tolist()], kind="stable")]
            barred = np.concatenate((history, withdrawn))
            salt = tie_salt(self.harness.seed, user_id, asked.event.event_id)
            cases.append(Case(asked, NO_ITEM, asked.before, history, barred, None, salt))
        return cases

    def _hold(self, user_id: str, since: float, tops: tuple[Top, ...]) -> None:
        held = self._held.setdefault(user_id, {})
        held[since] = tops
        if len(held) > _HELD:
            del held[min(held)]


def _in_order(events: Iterable[Interaction]) -> list[Interaction]:
    return sorted(events, key=lambda event: (event.timestamp, event.event_id, event.user_id))


def _just_after(timestamp: float) -> float:
    return math.nextafter(timestamp, math.inf)

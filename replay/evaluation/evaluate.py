"""The replay loop: for each epoch, predict its targets, then learn its events."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from tidemem.replay.evaluation.options import Candidates
from tidemem.replay.evaluation.past import Past
from tidemem.replay.evaluation.protocols import Epoch
from tidemem.replay.evaluation.slices import Traits, traits_of
from tidemem.replay.evaluation.systems import Pipeline, System
from tidemem.schemas.tables import Event

_CASES_AT_ONCE = 64  # bounds the dense scores that a baseline holds


@dataclass(slots=True)
class Outcome:
    ranks: dict[str, list[int | None]]  # by system, in step with `events`
    events: list[Event] = field(default_factory=list)
    traits: list[Traits] = field(default_factory=list)
    unknown_targets: int = 0
    short_of_negatives: int = 0
    epochs: int = 0  # done
    seconds: float = 0.0


def evaluate(
    epochs: Iterator[Epoch],
    systems: Mapping[str, System],
    past: Past,
    candidates: Candidates,
    seed: int,
    outcome: Outcome,
    advance: Callable[[int], None],
) -> Iterator[None]:
    """Carry `outcome` on, and yield after each epoch. The systems have had the ones it counts."""
    for epoch in itertools.islice(epochs, outcome.epochs):
        past.learn(epoch.events)
        advance(len(epoch.targets) + len(epoch.events) + len(epoch.warm_up))
    for epoch in epochs:
        for first in range(0, len(epoch.targets), _CASES_AT_ONCE):
            targets = epoch.targets[first : first + _CASES_AT_ONCE]
            cases = [past.case(target, candidates, seed) for target in targets]
            known = [case for case in cases if case]
            for name, system in systems.items():
                ranks = iter(system.ranks(known))
                outcome.ranks[name] += [next(ranks) if case else None for case in cases]
            outcome.events += [Event.of(target.event) for target in targets]
            outcome.traits += [traits_of(target, past) for target in targets]
            outcome.unknown_targets += len(cases) - len(known)
            outcome.short_of_negatives += sum(
                case.candidates is not None and len(case.candidates) <= candidates.negatives
                for case in known
            )
            advance(len(targets))
        past.learn(epoch.events)
        for system in systems.values():
            system.learn(epoch.events)
            if epoch.warm_up and isinstance(system, Pipeline):
                system.warm_up(epoch.warm_up, epoch.depth)
        advance(len(epoch.events) + len(epoch.warm_up))
        outcome.epochs += 1
        yield

"""The evaluation loop's one step, for a log or a live stream: predict an epoch, then learn it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tidemem.replay.evaluation.harness import Harness
from tidemem.replay.evaluation.past import Case
from tidemem.replay.evaluation.protocols import Epoch
from tidemem.replay.evaluation.slices import Traits, traits_of
from tidemem.replay.evaluation.systems import CASES_AT_ONCE, System, rank_in
from tidemem.schemas.batching import batched
from tidemem.schemas.tables import Event


@dataclass(slots=True)
class Outcome:
    """The events that have been scored, and each system's rank for each."""

    ranks: dict[str, list[int | None]]  # by system, in step with `events`
    events: list[Event] = field(default_factory=list)
    traits: list[Traits] = field(default_factory=list)
    unknown_targets: int = 0
    short_of_negatives: int = 0
    epochs: int = 0  # done
    seconds: float = 0.0


def evaluate(
    epoch: Epoch,
    harness: Harness,
    outcome: Outcome,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Add every system's ranks for the epoch's targets to `outcome`, and then learn its events."""
    past, candidates = harness.past, harness.past.options.candidates
    for targets in batched(epoch.targets, CASES_AT_ONCE):
        cases = [past.case(target, candidates, harness.seed) for target in targets]
        known = [case for case in cases if case]
        for number, (name, system) in enumerate(harness.systems.items()):
            ranks = iter(_ranks(system, number, known, epoch))
            outcome.ranks[name] += [next(ranks) if case else None for case in cases]
        outcome.events += [Event.of(target.event) for target in targets]
        outcome.traits += [traits_of(target, past) for target in targets]
        outcome.unknown_targets += len(cases) - len(known)
        outcome.short_of_negatives += sum(
            case.candidates is not None and len(case.candidates) <= candidates.negatives
            for case in known
        )
        advance(len(targets))
    harness.learn(epoch.events)
    for pipeline in harness.pipelines.values() if epoch.warm_up else ():
        pipeline.warm_up(epoch.warm_up, epoch.depth)
    advance(len(epoch.events) + len(epoch.warm_up))
    outcome.epochs += 1


def _ranks(system: System, number: int, cases: Sequence[Case], epoch: Epoch) -> list[int | None]:
    """Return a system's ranks, from the lists that it made earlier if the epoch has those."""
    if epoch.lists is None:
        return system.ranks(cases)
    lists = {case.key: epoch.lists[case.key][number] for case in cases}
    if system.tops is not None:
        system.tops |= lists
    return [rank_in(lists[case.key], case) for case in cases]

"""Whether a system lost accuracy at a change, and when it had it back."""

from collections.abc import Sequence

from tidemem.replay.drift.results import Verdict
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.schemas.estimates import Estimate


def drop_steps(scenario: DriftScenario) -> slice:
    """Return the steps at which the change arrives. The lowest step would be low by chance."""
    return slice(scenario.ramp_events + 1 if scenario.name == "gradual" else 1)


def drop_of(ratio: Estimate) -> Estimate:
    """Return one minus a ratio."""
    value, low, high = (None if x is None else 1 - x for x in (ratio.value, *ratio.ci95))
    return Estimate(value, (high, low))


def recovery_of(
    drop: Estimate, alone: Sequence[Estimate], onward: Sequence[Estimate], goal: float
) -> tuple[Verdict, Estimate]:
    """Return whether a system recovered, and after how many steps.

    `alone` has each step's ratio, and `onward` that of the step pooled with all later ones. One
    step can be up by chance, so both must reach the goal.
    """
    if drop.ci95[0] is None:
        return "too_few", Estimate()
    ratios = list(enumerate(zip(alone, onward, strict=True)))
    dips = [
        step
        for step, both in ratios
        if any(ratio.ci95[1] is not None and ratio.ci95[1] < goal for ratio in both)
    ]
    earliest = max(dips, default=-1) + 1

    def first_back(*, surely: bool) -> int | None:
        for step, both in ratios[earliest:]:
            if all(((r.ci95[0] if surely else r.value) or 0) >= goal for r in both):
                return step
        return None

    bounds = earliest if earliest < len(ratios) else None, first_back(surely=True)
    if not dips and drop.ci95[0] <= 0:
        return "no_clear_drop", Estimate(0, bounds)
    step = first_back(surely=False)
    return "not_recovered" if step is None else "recovered", Estimate(step, bounds)

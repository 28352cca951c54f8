"""The drift figures of an earlier release's run, less those that its data could not carry."""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tidemem.replay.drift.estimates import FEWEST_HITS
from tidemem.replay.drift.results import DriftResults, Estimate, Recovery, Step
from tidemem.replay.evaluation.intervals import FEWEST_USERS

WARNING = (
    "An earlier release measured this experiment. Its drop and recovery read chance as a loss, so "
    "they are not shown, and intervals from few events are too narrow. Run it again for these."
)

_S = TypeVar("_S", bound=Struct)


def is_earlier(drift: DriftResults) -> bool:
    return any(system.finding is None for system in drift.systems.values())


def sound_part(drift: DriftResults) -> DriftResults:
    systems = {name: _system(system) for name, system in drift.systems.items()}
    return replace(drift, systems=systems, detector=drift.detector and _with_width(drift.detector))


def _system(system: Recovery) -> Recovery:
    return replace(
        _with_width(system),
        curve=list(map(_step, system.curve)),
        drop=Estimate(),
        events_to_recover=Estimate(),
    )


def _step(step: Step) -> Step:
    """Users were not counted then, so events stand in for them."""
    thin = {
        name: Estimate()
        for group, events in (("changed", step.changed_events), ("control", step.control_events))
        if events < FEWEST_USERS
        for name in (group, "difference", "ratio")
    }
    accuracy = replace(step.accuracy, **thin)
    if (accuracy.control.value or 0) * step.control_events < FEWEST_HITS:
        accuracy = replace(accuracy, ratio=Estimate())
    return _with_width(replace(step, accuracy=accuracy, kept=replace(step.kept, **thin)))


def _with_width(figures: _S) -> _S:
    """Without the estimates, however deep, whose interval is a single point."""
    parts = {name: getattr(figures, name) for name in figures.__struct_fields__}
    for name, part in parts.items():
        if isinstance(part, Estimate):
            parts[name] = Estimate() if part.ci95[0] == part.ci95[1] else part
        elif isinstance(part, Struct):
            parts[name] = _with_width(part)
    return replace(figures, **parts)

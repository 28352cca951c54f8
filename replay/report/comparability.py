"""What must be alike in runs for their figures to be compared."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.report.runs import InputFile, Run
from tidemem.schemas.settings import DAY

_NAMED_RUNS = 3
_HASH_CHARACTERS = 8


@dataclass(frozen=True, slots=True)
class _Condition:
    name: str
    shown: Callable[[Run], str]
    identity: Callable[[Run], object] | None = None  # where what is shown says more
    follows: tuple[str, ...] = ()  # where one of these differs, this goes without saying

    def differs(self, run: Run, other: Run) -> bool:
        identity = self.identity or self.shown
        return identity(run) != identity(other)


def _file(name: str, role: str, follows: tuple[str, ...] = ()) -> _Condition:
    def digest(run: Run) -> str | None:
        file = run.recipe.inputs.get(role)
        return file.sha256 if file else None

    return _Condition(name, lambda run: _file_name(run.recipe.inputs.get(role)), digest, follows)


def _file_name(file: InputFile | None) -> str:
    return f"{file.name} #{file.sha256[:_HASH_CHARACTERS]}" if file else "none"


def _scenario(run: Run) -> str:
    if run.results.drift is None:
        return "no experiment"
    scenario = run.results.drift.scenario
    usual = msgspec.structs.asdict(DriftScenario(scenario.name))
    own = msgspec.structs.asdict(scenario).items()
    return " ".join([scenario.name, *(f"{k}={value}" for k, value in own if value != usual[k])])


def _epoch(run: Run) -> str:
    seconds = run.recipe.options.get("epoch_seconds", DAY)
    return f"{seconds:.0f}s" if seconds % DAY else f"{seconds / DAY:.0f}d"


def _catalogue(run: Run) -> str:
    return "logged items" if run.recipe.options.get("only_logged_items") else "every item"


_CONDITIONS = (
    _file("log", "log"),
    _file("items file", "items", follows=("log",)),
    _Condition("planted scenario", _scenario),
    _Condition(
        "events read",
        lambda run: f"{run.results.dataset.events:,}",
        follows=("log", "planted scenario"),
    ),
    _Condition("protocol", lambda run: run.results.protocol),
    _Condition("candidates", lambda run: run.results.candidates),
    _Condition("catalogue", _catalogue),
    _Condition("epoch", _epoch),
    _Condition("seed", lambda run: str(run.recipe.settings.get("seed"))),
    _Condition(
        "scored events",
        lambda run: f"{len(run.events):,} #{run.events_digest[:_HASH_CHARACTERS]}",
        follows=("log", "planted scenario", "protocol"),
    ),
)


def mismatches(run: Run, other: Run) -> list[str]:
    """Return the conditions in which two runs differ, which are none if they are comparable."""
    found = {c.name: c for c in _CONDITIONS if c.differs(run, other)}
    return [name for name, condition in found.items() if found.keys().isdisjoint(condition.follows)]


def mismatch_warnings(runs: Sequence[Run]) -> list[str]:
    """Return one warning for each condition that differs, however many runs there are."""
    found = {name for pair in itertools.combinations(runs, 2) for name in mismatches(*pair)}
    return [
        f"The runs differ in their {condition.name}: {_values(condition, runs)}."
        for condition in _CONDITIONS
        if condition.name in found
    ]


def changed_settings(run: Run, other: Run) -> dict[str, tuple[Any, Any]]:
    """Return each setting or model that both runs record, and in which they differ."""
    ours, theirs = (
        dict(_flattened({**each.recipe.settings, "models": each.results.models}))
        for each in (run, other)
    )
    return {
        key: (value, theirs[key]) for key, value in ours.items() if theirs.get(key, value) != value
    }


def _values(condition: _Condition, runs: Sequence[Run]) -> str:
    names = defaultdict(list)
    for run in runs:
        names[condition.shown(run)].append(run.name)
    return "; ".join(f"{value} ({_listed(found)})" for value, found in names.items())


def _listed(names: Sequence[str]) -> str:
    if len(names) <= _NAMED_RUNS:
        return ", ".join(names)
    return f"{names[0]} and {len(names) - 1} more"


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value

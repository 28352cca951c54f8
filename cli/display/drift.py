"""A drift experiment's results, for reading."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tidemem.cli.display.terminal import counted, day, new_table, plain
from tidemem.replay.drift.estimates import FEWEST_HITS
from tidemem.replay.drift.results import Detection, DriftResults, Recovery
from tidemem.replay.evaluation.intervals import FEWEST_USERS
from tidemem.schemas.estimates import Estimate

_RATE = "{:.3f}"


def drift_report(drift: DriftResults, candidates: str) -> Iterator[RenderableType]:
    steps = next(iter(drift.systems.values())).curve
    scored = sum(step.changed_events + step.control_events for step in steps)
    yield plain(f"Scenario {drift.scenario.name}, from {day(drift.change_at)} on", "bold")
    changed = counted(drift.changed_users, "user")
    if drift.scenario.is_of_items:
        changed = counted(drift.changed_items, "item")
    yield plain(
        f"{changed} changed, by {counted(drift.planted_events, 'planted event')}, beside "
        f"{counted(drift.control_users or drift.control_items, 'control')}; "
        f"{counted(scored, 'event')} scored (candidates {candidates})"
    )
    if scored:
        yield from _systems(drift)
    if drift.detector:
        yield from _detector(drift.detector)


def drift_line(name: str, system: Recovery) -> str:
    return f"{name} drop {_with_interval(system.drop)}, recovery {_recovery(system)}"


def _systems(drift: DriftResults) -> Iterator[RenderableType]:
    of_users = not drift.scenario.is_of_items
    rows = []
    for name, own in drift.systems.items():
        changed, control = own.accuracy.changed, _figure(own.accuracy.control.value, _RATE)
        cells = _with_interval(changed, _RATE), control, _with_interval(own.drop), _recovery(own)
        kept = "/".join(_figure(group.value) for group in (own.kept.changed, own.kept.control))
        rows.append((name, *cells, *[kept] * of_users))
    titles = ("system", "changed", "controls", "drop", "recovery", *["old taste"] * of_users)
    old_taste = "Old taste: its share of the top ten from the third event on, and the controls'."
    key = (
        "Drop: the share of the controls' HR@10 that is lost as the change arrives.",
        f"Recovery: the {drift.unit} it takes to regain {drift.scenario.recovered_at:.0%} of the "
        "controls' HR@10, and keep it.",
        *[old_taste] * of_users,
        f"Brackets: 95% intervals. A dash: too few {_subjects(drift)} or hits to tell.",
    )
    yield from ("", plain("HR@10 after the change", "bold"), new_table(titles, rows))
    yield from (plain(line, "dim") for line in key)
    yield from _costs(drift)
    yield from ("", *_curves(drift))


def _subjects(drift: DriftResults) -> str:
    return "items" if drift.scenario.is_of_items else "users"


def _costs(drift: DriftResults) -> Iterator[RenderableType]:
    if all(system.cost.value is None for system in drift.systems.values()):
        return
    first, steps = next((name, len(own.curve) - 1) for name, own in drift.systems.items())
    table = new_table(("system", "cost", f"beyond that of {first}" * (len(drift.systems) > 1)), ())
    for name, system in drift.systems.items():
        beyond = system.cost_beyond.get(first)
        gap = _with_interval(beyond, "{:+.0%}") if beyond else ""
        table.add_row(name, _with_interval(system.cost), gap)
    title = f"The share of hits that the change cost, over its first {steps} {drift.unit}"
    yield from ("", plain(title, "bold"), table)


def _curves(drift: DriftResults) -> Iterator[RenderableType]:
    ratios = {name: [s.accuracy.ratio for s in own.curve] for name, own in drift.systems.items()}
    if all(ratio.value is None for own in ratios.values() for ratio in own):
        yield plain(
            f"No step can be set against the controls: that takes {FEWEST_USERS} "
            f"{_subjects(drift)} and about {FEWEST_HITS} hits in each group. Use a larger log, or "
            "an earlier --change-at."
        )
        return
    steps = next(iter(drift.systems.values())).curve
    titles = ("system", *(str(step.since) for step in steps[:-1]), f"{steps[-1].since}+")
    table = new_table(titles, ((name, *map(_ratio, own)) for name, own in ratios.items()))
    table.collapse_padding = True
    table.add_row("events", *(f"{step.changed_events:,}" for step in steps), style="dim")
    yield plain(f"As a share of the controls', by {drift.unit} since the change", "bold")
    yield from (table, plain("* marks a share whose interval excludes 100%.", "dim"))


def _ratio(ratio: Estimate) -> Text:
    low, high = ratio.ci95
    is_clear = low is not None and high is not None and not low <= 1 <= high
    return Text(_figure(ratio.value) + "*" * is_clear, "" if is_clear else "dim")


def _detector(detector: Detection) -> Iterator[RenderableType]:
    table = Table.grid(padding=(0, 2))
    for label, estimate, form in (
        ("precision", detector.precision, "{:.0%}"),
        ("recall", detector.recall, "{:.0%}"),
        ("delay, in events", detector.delay_events, "{:.1f}"),
        ("controls with a false alarm", detector.false_alarms, "{:.1%}"),
        ("false alarms per 100 events", detector.false_alarms_per_100_events, "{:.2f}"),
    ):
        table.add_row(label, _with_interval(estimate, form))
    yield from ("", plain("The drift detector", "bold"), table)
    if detector.delay_events.value is None:
        yield plain(f"Precision and delay take {FEWEST_USERS} users with an alarm.", "dim")
    yield ""


def _recovery(system: Recovery) -> Text:
    match system.finding:
        case "recovered":
            return _with_interval(system.events_to_recover, "{:.0f}", "none")
        case "not_recovered":
            return Text("not seen")
        case "no_clear_drop":
            return Text("no clear drop")
    return Text("-")


def _with_interval(estimate: Estimate, form: str = "{:.0%}", missing: str = "-") -> Text:
    cell = Text(_figure(estimate.value, form, missing))
    if estimate.ci95 != (None, None):
        cell.append(" [{}, {}]".format(*(_figure(b, form, missing) for b in estimate.ci95)), "dim")
    return cell


def _figure(value: float | None, form: str = "{:.0%}", missing: str = "-") -> str:
    if value is None:
        return missing
    return form.format(value).removeprefix("0" if form == _RATE else "")

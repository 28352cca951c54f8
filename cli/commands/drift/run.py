"""Runs `tidemem drift`."""

from argparse import Namespace

from rich import box
from rich.table import Table
from rich.text import Text

from tidemem.cli.commands.replay.run import options_of, replay_as_flagged, show_ending
from tidemem.cli.display.lm_results import show_lm_results
from tidemem.cli.display.results import authorship
from tidemem.cli.display.terminal import counted, day, plain, show, show_json
from tidemem.replay.drift.results import Detection, DriftResults, Estimate, Recovery
from tidemem.replay.drift.scenarios import load_scenario

_RATE = "{:.3f}"


def run(arguments: Namespace) -> None:
    options = options_of(arguments, load_scenario(arguments.scenario))
    if (done := replay_as_flagged(arguments, options)) is None:
        return
    results, drift = done.results, done.results.drift
    if arguments.json:
        show_json(results)
        return
    assert drift is not None
    show(
        plain(f"Scenario {drift.scenario.name}, from {day(drift.change_at)} on", "bold"),
        plain(
            f"{counted(drift.changed_users, 'user')} changed, by "
            f"{counted(drift.planted_events, 'planted event')}, beside "
            f"{counted(drift.control_users, 'control')}; {counted(results.scored, 'event')} scored "
            f"(candidates {results.candidates})"
        ),
    )
    if results.scored:
        _show_systems(drift)
    if drift.detector:
        _show_detector(drift.detector)
    if results.memory:
        show(authorship(results.memory.writer))
    show_lm_results(results)
    show_ending(done, arguments.out)


def _show_systems(drift: DriftResults) -> None:
    summary = _table("system", "changed", "controls", "drop", "recovery", "old taste")
    for name, system in drift.systems.items():
        kept = system.kept
        summary.add_row(
            name,
            _with_interval(system.accuracy.changed, _RATE),
            _figure(system.accuracy.control.value, _RATE),
            _with_interval(system.drop, "{:.0%}"),
            _recovery(system),
            "/".join(_figure(group.value, "{:.0%}") for group in (kept.changed, kept.control)),
        )
    steps = next(iter(drift.systems.values())).curve
    curves = _table("system", *(str(step.since) for step in steps[:-1]), f"{steps[-1].since}+")
    for name, system in drift.systems.items():
        curves.add_row(name, *(_figure(s.accuracy.ratio.value, "{:.0%}") for s in system.curve))
    curves.add_row("events", *(f"{step.changed_events:,}" for step in steps), style="dim")
    show(
        *("", plain("HR@10 after the change", "bold"), summary),
        plain(
            f"Recovery: the events it takes to regain {drift.scenario.recovered_at:.0%} "
            "of the controls' HR@10, and keep it.",
            "dim",
        ),
        plain(
            "Old taste: its share of the top ten from the third event on, and the controls'.", "dim"
        ),
        plain("Brackets: 95% intervals. A dash: too few hits to tell.", "dim"),
        *("", plain("As a share of the controls', by events since the change", "bold"), curves),
    )


def _show_detector(detector: Detection) -> None:
    table = Table.grid(padding=(0, 2))
    for label, estimate, form in (
        ("precision", detector.precision, "{:.0%}"),
        ("recall", detector.recall, "{:.0%}"),
        ("delay, in events", detector.delay_events, "{:.1f}"),
        ("controls with a false alarm", detector.false_alarms, "{:.1%}"),
        ("false alarms per 100 events", detector.false_alarms_per_100_events, "{:.2f}"),
    ):
        table.add_row(label, _with_interval(estimate, form))
    show("", plain("The drift detector", "bold"), table, "")


def _recovery(system: Recovery) -> Text:
    if system.drop.value is None:
        return Text("-")
    return _with_interval(system.events_to_recover, "{:.0f}", "none")


def _table(*columns: str) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def _with_interval(estimate: Estimate, form: str, missing: str = "-") -> Text:
    cell = Text(_figure(estimate.value, form, missing))
    if estimate.ci95 != (None, None):
        cell.append(" [{}, {}]".format(*(_figure(b, form, missing) for b in estimate.ci95)), "dim")
    return cell


def _figure(value: float | None, form: str, missing: str = "-") -> str:
    return (
        missing if value is None else form.format(value).removeprefix("0" if form == _RATE else "")
    )

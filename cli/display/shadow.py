"""A shadow's results, for reading."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import asdict
from rich.console import Console, Group, RenderableType
from rich.live import Live

from tidemem.cli.display.drift import drift_line, drift_report
from tidemem.cli.display.results import BRACKETS, accuracy_table, interval, left_out, tally
from tidemem.cli.display.terminal import counted, moment, plain, share
from tidemem.inference.account import Usage
from tidemem.replay.evaluation.live.results import ShadowResults
from tidemem.replay.evaluation.metrics import HEADLINE
from tidemem.schemas.estimates import summed

_OVERALL = "hr@10, all"


@contextmanager
def rolling_display(console: Console) -> Iterator[Callable[[ShadowResults], None]]:
    """Show results as a live table on a terminal, and elsewhere as a line for each change."""
    if console.is_terminal:
        with Live(console=console, transient=True, auto_refresh=False) as live:
            yield lambda results: live.update(Group(*shadow_report(results)), refresh=True)
        return
    last = ""

    def show(results: ShadowResults) -> None:
        nonlocal last
        if last != (last := _line(results)):
            console.print(plain(last), soft_wrap=True)

    yield show


def shadow_report(results: ShadowResults) -> Iterator[RenderableType]:
    yield plain(f"{results.topic}: {_progress(results)}")
    window = results.window
    if results.drift:
        yield from drift_report(results.drift, "full")
    elif window.first is None or window.last is None:
        yield plain("Nothing is scored yet: that takes a known user's event on a new item.", "bold")
    else:
        size = f"{counted(window.events, 'scored event')}, of {counted(window.users, 'user')}"
        yield plain(f"The last {size}; {moment(window.first)} to {moment(window.last)}", "bold")
        rows = {n: own | {_OVERALL: own["overall"]["hr@10"]} for n, own in results.systems.items()}
        yield from ("", accuracy_table(rows, (*HEADLINE, _OVERALL)), plain(BRACKETS, "dim"))
    yield from left_out(asdict(results.unscored), results.unknown_targets)
    skipped = {"seen before": results.duplicates, "rejected": results.rejected}
    yield from tally("Skipped", skipped | {"deleted by the broker while unread": results.expired})
    yield from tally("Rankings that a model failed to make, which miss", results.failed_rankings)
    if results.last_rejection:
        yield plain(f"Last rejected: {results.last_rejection}", "dim")
    if results.on_demand:
        yield plain(
            f"Scored against a recommendation made on demand: {results.on_demand:,}.", "dim"
        )
    for name, by_purpose in results.lm_usage.items():
        usage = summed(by_purpose.values(), Usage)
        faults = f"{usage.failures:,} failed, {usage.over_budget:,} over budget"
        yield plain(f"{name}: {counted(usage.calls, 'model call')}, {faults}.", "dim")
    if not results.lm_usage:
        yield plain("No language model was used.", "dim")


def _progress(results: ShadowResults) -> str:
    state = f"{results.waiting:,} waiting" if results.waiting else "none waiting"
    return (
        f"{counted(results.events, 'event')}, {counted(results.items, 'item record')}, "
        f"{results.scored:,} scored, {state if results.broker_up else 'the source is silent'}"
    )


def _line(results: ShadowResults) -> str:
    parts = [_progress(results) + (f", {results.rejected:,} rejected" if results.rejected else "")]
    if results.drift:
        return " | ".join((*parts, *itertools.starmap(drift_line, results.drift.systems.items())))
    for name, own in results.systems.items() if results.scored else ():
        figures = (f"{m.upper()} {share(own[m])} {interval(own, m)}" for m in HEADLINE)
        parts.append(" ".join((name, *figures)))
    return " | ".join(parts)

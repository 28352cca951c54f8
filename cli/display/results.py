"""The results of a replay or a comparison, for reading."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import asdict
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from tidemem.cli.display.drift import drift_report
from tidemem.cli.display.terminal import authorship, counted, day, new_table, plain, right, share
from tidemem.inference.account import Usage
from tidemem.replay.evaluation.metrics import HEADLINE, Scores
from tidemem.replay.evaluation.results import Results
from tidemem.replay.papers.estimate import CostEstimate
from tidemem.replay.papers.published import PublishedFigures, differences
from tidemem.replay.report.paired import Comparison
from tidemem.schemas.estimates import summed
from tidemem.schemas.text import shorten

BRACKETS = "Brackets: 95% intervals, bootstrapped over users."

_FEWEST_EVENTS = 10  # in a slice, as in the report
_SETTING_CHARACTERS = 40
_SLICES = {
    "drift": "By the user's drift, in terciles",
    "activity": "By the user's earlier items",
    "item_age": "By the time since the item's first event",
    "feedback": "By the event's rating; a lower score is better on those disliked",
    "kind": "By the event's kind",
    "repeat": "By whether the user had the item before",
}
_UNSCORED = {
    "history": "learned as history",
    "no_history": "with no earlier event",
    "repeat": "on an item the user already had",
    "late": "out of order",
    "outside_cohorts": "outside the cohorts",
    "not_a_choice": "that show no interest, such as refunds",
    "not_sampled": "outside the sample",
}


def results_report(results: Results) -> Iterator[RenderableType]:
    if results.drift:
        yield from drift_report(results.drift, results.candidates)
        yield from [authorship(results.memory.writer)] if results.memory else []
    else:
        yield from _accuracy(results)
    if results.lm_usage:
        models = ", ".join(f"{role}: {name}" for role, name in results.models.items())
        spent = {
            name: asdict(summed(own.values(), Usage)) for name, own in results.lm_usage.items()
        }
        yield from ("", plain(f"Language model ({models})", "bold"), "", _measures(spent))
    simulated = {
        f"{name}, {ratio}": measures
        for name, ratios in results.simulation.items()
        for ratio, measures in ratios.items()
    }
    sections: dict[str, Mapping[str, Mapping[str, object]]] = {
        "Diversity of the top five": results.diversity,
        "User simulation": simulated,
        "Reasons, from 1 to 5": results.judged,
    }
    for heading, by_system in sections.items():
        if found := {name: measures for name, measures in by_system.items() if measures}:
            yield from ("", plain(heading, "bold"), "", _measures(found))


def _accuracy(results: Results) -> Iterator[RenderableType]:
    dataset, scored = results.dataset, counted(results.scored, "event")
    since = "" if results.score_from is None else f" from {day(results.score_from)} on"
    yield (
        f"{counted(dataset.events, 'event')}, {counted(dataset.users, 'user')}, "
        f"{counted(dataset.items, 'item')}; {day(dataset.first)} to {day(dataset.last)}"
    )
    how = f"protocol {results.protocol}, candidates {results.candidates}"
    yield plain(f"Scored {scored}{since} ({how})", "bold")
    if results.scored:
        yield from ("", accuracy_table(results.systems, ("hr@1", "hr@5", *HEADLINE)))
        yield plain(BRACKETS, "dim")
    yield from left_out(asdict(results.unscored), results.unknown_targets)
    if memory := results.memory:
        size = f"{counted(memory.notes, 'note')} and {counted(memory.links, 'link')}"
        yield plain(f"Memory: {size}, indexed by {memory.index}; {memory.rules} rules.", "dim")
        yield authorship(memory.writer)
    yield plain(f"Replayed {results.events_per_second:,.0f} events a second.", "dim")


def accuracy_table(systems: Mapping[str, Scores], metrics: Sequence[str]) -> Table:
    """Return a row for each system, the best first, with each metric's best value in bold."""

    def cell(scores: Scores, metric: str) -> Text:
        is_best = scores[metric] == max(other[metric] for other in systems.values())
        bounds = f" {interval(scores, metric)}" if metric in HEADLINE else ""
        return Text.assemble((share(scores[metric]), "bold" * is_best), (bounds, "dim"))

    ranked = sorted(systems.items(), key=lambda pair: -pair[1]["ndcg@10"])
    rows = ((name, *(cell(scores, metric) for metric in metrics)) for name, scores in ranked)
    return new_table((Column("system", overflow="fold"), *_columns(metrics)), rows)


def interval(scores: Scores, metric: str) -> str:
    return "[{}, {}]".format(*map(share, scores["ci95"][metric]))


def left_out(unscored: Mapping[str, int], unknown_targets: int) -> Iterator[Text]:
    """Yield a line on the events that were not scored, and one on those that nothing could hit."""
    yield from tally("Not scored", {text: unscored.get(key, 0) for key, text in _UNSCORED.items()})
    if unknown_targets:
        unknown = counted(unknown_targets, "target")
        yield plain(f"Missed by every system: {unknown} not yet in the catalogue.", "dim")


def tally(label: str, counts: Mapping[str, int]) -> Iterator[Text]:
    """Yield a line with the counts that are not zero, if there are any."""
    if causes := [f"{count:,} {cause}" for cause, count in counts.items() if count]:
        yield plain(f"{label}: {', '.join(causes)}.", "dim")


def slices_report(results: Results, *, in_full: bool) -> Iterator[RenderableType]:
    for name in _SLICES if in_full else ("feedback", "repeat"):
        if parts := results.slices.get(name):
            titles = (f"{part.label}\n{counted(part.events, 'event')}" for part in parts)
            cells = {
                system: [
                    share(part.systems[system]["hr@10"]) if part.events >= _FEWEST_EVENTS else "-"
                    for part in parts
                ]
                for system in results.systems
            }
            rows = ((system, *own) for system, own in cells.items())
            yield from ("", plain(_SLICES[name], "bold"), new_table(("HR@10", *titles), rows))


def paper_report(
    paper: PublishedFigures, ours: Results, methods: Sequence[str]
) -> Iterator[RenderableType]:
    table = new_table(("method", "data", *map(str.upper, paper.metrics)), ())
    for name in methods if ours.scored else ():
        figures = (share(ours.systems[name][metric]) for metric in paper.metrics)
        table.add_row(name, "this log", *figures, style="bold")
    for method, by_data in paper.figures.items():
        for data, values in by_data.items():
            table.add_row(f"{method}, published", data, *map(share, values))
    yield from ("", plain(f"Beside {paper.source}", "bold"), "", table, "")
    yield from differences(paper, ours)


def estimate_report(costs: Mapping[str, CostEstimate]) -> Iterator[RenderableType]:
    yield from (_measures({name: asdict(cost) for name, cost in costs.items()}), "")
    yield plain("Calls are a ceiling, less retries. Tokens are rough. Nothing was spent.", "dim")


def comparison_report(comparison: Comparison) -> Iterator[RenderableType]:
    pairings = [*comparison.within_runs, *comparison.between_runs]
    for pairing in pairings:
        run, other = pairing.run, pairing.other_run
        heading = plain(f"Within {run}" if run == other else f"{run} minus {other}", "bold")
        size = f"{counted(pairing.events, 'shared event')} of {counted(pairing.users, 'user')}"
        yield heading + plain(f"  {size}", "not bold dim")
        if pairing.mismatches:
            yield plain(
                f"Not comparable; they differ in: {', '.join(pairing.mismatches)}.", "yellow"
            )
        for key, values in pairing.changed_settings.items():
            ours, theirs = (shorten(str(value), _SETTING_CHARACTERS) for value in values)
            yield plain(f"{key}: {ours}, against {theirs}", "dim")
        rows = (
            (row.system, row.other_system, *(_difference(row.difference, m) for m in HEADLINE))
            for row in pairing.differences
        )
        yield from ("", new_table(("system", "minus", *_columns(HEADLINE)), rows), "")
    if pairings:
        yield plain(f"{BRACKETS} * marks one that excludes zero.", "dim")
    else:
        yield "Nothing to compare: that takes two systems or two runs, scored on the same events."


def _difference(scores: Scores, metric: str) -> Text:
    def signed(value: float) -> str:
        return ("-" if value < 0 else "+") + share(abs(value))

    if scores["ci95"][metric] is None:
        return Text(signed(scores[metric]))
    low, high = scores["ci95"][metric]
    style = "bold green" if low > 0 else "bold red" if high < 0 else ""
    bounds = (f" [{signed(low)}, {signed(high)}]", "dim")
    return Text.assemble((signed(scores[metric]), style), bounds, " *" if style else "")


def _columns(metrics: Iterable[str]) -> Iterator[Column]:
    return (Column(metric.upper(), no_wrap=True) for metric in metrics)


def _measures(by_system: Mapping[str, Mapping[str, object]]) -> Table:
    def cell(value: object) -> str:
        if isinstance(value, int | float):
            return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
        return "" if value is None else str(value)

    titles = (right(name.replace("_", " ")) for name in next(iter(by_system.values())))
    rows = ((name, *map(cell, own.values())) for name, own in by_system.items())
    return new_table(("system", *titles), rows)

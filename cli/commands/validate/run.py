"""Runs `tidemem validate`."""

from argparse import Namespace
from collections.abc import Iterator

from rich.table import Table

from tidemem.cli.display.terminal import counted, moment, plain, progress_bar, show, show_json, warn
from tidemem.cli.resources.datasets import dataset_of
from tidemem.replay.readers.dataset import Dataset
from tidemem.replay.readers.records import FileReport

_NAMED_FILES = 6


def run(arguments: Namespace) -> None:
    with (
        progress_bar() as progress,
        dataset_of(arguments, progress, only_logged_items=True) as dataset,
    ):
        warnings = dataset.warnings()
    warn(warnings)
    if arguments.json:
        show_json(dataset.summary)
    else:
        show(_report(dataset))


def _report(dataset: Dataset) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for label, text in _lines(dataset):
        table.add_row(label, plain(text))
    return table


def _lines(dataset: Dataset) -> Iterator[tuple[str, str]]:
    summary = dataset.summary
    items = counted(summary.items, "item")
    yield "Log", _size(dataset.log_report)
    yield from _understanding(dataset.log_report)
    yield "Dropped", f"{counted(summary.duplicates, 'duplicate')}, {summary.rejected:,} rejected"
    users = counted(summary.users, "user")
    yield "Kept", f"{counted(summary.events, 'event')} by {users} on {items}"
    yield "Span", f"{moment(summary.first)} to {moment(summary.last)} (UTC)"
    if report := dataset.items_report:
        described = summary.items_with_metadata
        yield "Items", f"{_size(report)}, {report.rejected:,} rejected"
        yield from _understanding(report)
        share = described / summary.items
        yield "Joined", f"{described:,} of the log's {items} have metadata ({share:.0%})"


def _size(report: FileReport) -> str:
    sources = [table.source for table in report.tables]
    names = [s.origin.name + s.name.removeprefix(str(s.origin)) for s in sources]
    files = ", ".join(names[:_NAMED_FILES])
    if len(names) > _NAMED_FILES:
        files += f" and {len(names) - _NAMED_FILES:,} more"
    return f"{files}: {counted(report.rows, 'row')} in the {report.layout} layout"


def _understanding(report: FileReport) -> Iterator[tuple[str, str]]:
    """Each different way in which the files were read."""
    ways = []
    for table in report.tables:
        form = "; ".join([table.source.form, *table.source.notes.values()])
        columns = ", ".join(
            field if names == [field] else f"{field} = {' + '.join(names)}"
            for field in table.kind.own.columns
            if (names := table.columns.read_from.get(field))
        )
        ways.append((form, columns))
    for form, columns in dict.fromkeys(ways):
        yield "  Read as", form
        yield "  Columns", columns

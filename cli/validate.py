"""`tidemem validate`"""

from argparse import Namespace

from rich.table import Table

from tidemem.cli.terminal import counted, day, plain, progress_bar, show, show_json, warn
from tidemem.replay.readers.dataset import Dataset, open_dataset
from tidemem.replay.readers.records import FileReport


def run(arguments: Namespace) -> None:
    with (
        progress_bar() as progress,
        open_dataset(
            arguments.log, arguments.items, only_logged_items=True, progress=progress
        ) as dataset,
    ):
        warnings = dataset.warnings()
    warn(warnings)
    if arguments.json:
        show_json(dataset.summary)
    else:
        show(_report(dataset))


def _report(dataset: Dataset) -> Table:
    summary = dataset.summary
    lines = {
        "Log": _file(dataset.log_report),
        "Dropped": f"{counted(summary.duplicates, 'duplicate')}, {summary.rejected:,} rejected",
        "Kept": f"{counted(summary.events, 'event')} by {counted(summary.users, 'user')} "
        f"on {counted(summary.items, 'item')}",
        "Span": f"{day(summary.first)} to {day(summary.last)} (UTC)",
    }
    if report := dataset.items_report:
        lines["Items"] = f"{_file(report)}, {report.rejected:,} rejected"
        lines["Joined"] = (
            f"{summary.items_with_metadata:,} of the log's {counted(summary.items, 'item')} "
            f"have metadata ({summary.items_with_metadata / summary.items:.0%})"
        )
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for label, text in lines.items():
        table.add_row(label, plain(text))
    return table


def _file(report: FileReport) -> str:
    return f"{report.path.name}: {counted(report.rows, 'row')} in the {report.layout} layout"

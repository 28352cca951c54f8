"""Runs `tidemem paper`."""

from argparse import Namespace

import msgspec
from rich import box
from rich.table import Table

from tidemem.cli.commands.replay.run import options_of, replay_as_flagged
from tidemem.cli.display.results import share, show_results, show_slices
from tidemem.cli.display.terminal import plain, show, show_json
from tidemem.replay.papers.published import differences, published


def run(arguments: Namespace) -> None:
    if (done := replay_as_flagged(arguments, options_of(arguments))) is None:
        return
    paper, results = published(arguments.paper), done.results
    remarks = differences(paper, results)
    if arguments.json:
        show_json(msgspec.structs.asdict(results) | {"published": paper, "differences": remarks})
        return
    show_results(results)
    if arguments.slices:
        show_slices(results)
    columns = ("method", "data", *map(str.upper, paper.metrics))
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in done.options.methods() if results.scored else ():
        figures = (share(results.systems[name][metric]) for metric in paper.metrics)
        table.add_row(name, "this log", *figures, style="bold")
    for method, by_data in paper.figures.items():
        for data, values in by_data.items():
            table.add_row(f"{method}, published", data, *map(share, values))
    show("", plain(f"Beside {paper.source}", "bold"), "", table, "", *map(plain, remarks))

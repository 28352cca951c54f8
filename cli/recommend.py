"""`tidemem recommend`"""

from argparse import Namespace

from rich import box
from rich.table import Column, Table

from tidemem.cli.results import authorship
from tidemem.cli.terminal import day, plain, show, show_json, warn
from tidemem.operators.rank import standing_query
from tidemem.replay.run_folder import open_memory
from tidemem.schemas.wire import Recommendation
from tidemem.state.view import View
from tidemem.streams.serve import answer


def run(arguments: Namespace) -> None:
    memory = open_memory(arguments.run)
    if memory.view.graph.users.find(arguments.user) is None:
        warn([f"{arguments.run} has no user {arguments.user!r}, so these are trending items."])
    query = standing_query(arguments.user, arguments.k)
    recommendation = answer(query, memory.view, memory.settings)
    if arguments.json:
        show_json(recommendation)
        return
    heading = plain(f"For {arguments.user}, as of {day(recommendation.as_of)}", "bold")
    show(heading, "", _table(recommendation, memory.view), "", authorship(memory.summary))


def _table(recommendation: Recommendation, view: View) -> Table:
    table = Table(
        Column("#", justify="right"),
        Column("item", overflow="fold"),
        Column("score", justify="right"),
        Column("reason", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for place, item in enumerate(recommendation.items, 1):
        name = plain(item.item_id, "dim")
        if title := view.catalogue.item(item.item_id).title:
            name = plain(title) + " " + name
        table.add_row(str(place), name, f"{item.score:.2f}", plain(item.reason))
    return table

"""Runs `tidemem recommend`."""

from argparse import Namespace

from rich import box
from rich.table import Column, Table

from tidemem.cli.display.results import authorship
from tidemem.cli.display.terminal import day, plain, show, show_json, warn
from tidemem.cli.resources.memory import memory_of
from tidemem.inference.encoder import SentenceEncoder
from tidemem.operators.ranking.rank import standing_query
from tidemem.schemas.wire import Recommendation
from tidemem.state.view import View
from tidemem.streams.stages.serve import answer


def run(arguments: Namespace) -> None:
    memory = memory_of(arguments)
    if memory.view.graph.users.find(arguments.user) is None:
        basis = "chosen by the instruction" if arguments.instruction else "trending items"
        warn([f"{memory.name} has no user {arguments.user!r}, so these are {basis}."])
    wish = None
    if arguments.instruction:
        encoder = SentenceEncoder(memory.settings.encoder, memory.settings.encoder_prompts)
        (wish,) = encoder.encode_queries([arguments.instruction])
    query = standing_query(arguments.user, arguments.k)
    recommendation = answer(query, memory.view, memory.settings, wish)
    if arguments.json:
        show_json(recommendation)
        return
    heading = plain(f"For {arguments.user}, as of {day(recommendation.as_of)}", "bold")
    show(heading, "", _table(recommendation, memory.view), "", authorship(memory.writer))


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

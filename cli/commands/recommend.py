"""Recommend items to a user, or to all, from a run or live memory."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace
from rich.table import Column

from tidemem.cli.display import terminal
from tidemem.cli.display.terminal import counted, day, plain, right, show_result, warn
from tidemem.cli.flags import Flags, whole
from tidemem.schemas.batching import batched
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.requests import DEFAULT_K, Recommendation
from tidemem.schemas.scenarios import Base
from tidemem.schemas.wire import Understood

if TYPE_CHECKING:
    from tidemem.cli.resources.memory import OpenedMemory

_USERS_AT_ONCE = 2048


def add_flags(add: Flags) -> None:
    add.memory("read")
    if "--all" not in add.given:
        add("USER", "a user id, as the log spells it")
    add("-k K", "how many items", whole(1), default=DEFAULT_K)
    add.json()
    add("--instruction TEXT", "what the user is looking for")
    add("--scenario NAME", "such as buy-again, or one of the run's (default: home)")
    add("--all", "write every user's list to --out, and leave USER out")
    add("--out FILE", "with --all: .parquet or .csv", Path, required="--all" in add.given)


def run(arguments: Namespace) -> None:
    if arguments.out and not arguments.all:
        raise InputError("--out needs --all; for one user, --json prints the list")
    (_for_all if arguments.all else _for_one)(arguments)


def _for_all(arguments: Namespace) -> None:
    from tidemem.cli.resources.memory import memory_of
    from tidemem.replay.lists_file import check_lists_path, save_lists

    def batches() -> Iterator[list[Recommendation]]:
        advance = progress("Ranking", len(users))
        for batch in batched(users, _USERS_AT_ONCE):
            yield rank(batch)
            advance(len(batch))

    check_lists_path(arguments.out)
    memory = memory_of(arguments)
    rank, users = _ranker(arguments, memory), sorted(memory.view.events.user_ids())
    with terminal.progress_bar() as progress:
        written = save_lists(arguments.out, batches())
    if written.altered_ids:
        warn(
            f"{counted(written.altered_ids, 'id')} had to be altered, so that no spreadsheet runs "
            "one as a formula. A .parquet file keeps ids as they are."
        )
    rows, lists = counted(written.rows, "row"), counted(written.users, "user")
    show_result(arguments, written, f"Wrote {rows} for {lists} to {arguments.out}.")


def _for_one(arguments: Namespace) -> None:
    import numpy as np

    from tidemem.cli.resources.memory import memory_of

    memory, user_id = memory_of(arguments, arguments.user), arguments.user
    if user_id not in memory.view.events.user_ids():
        basis = "chosen by the instruction" if arguments.instruction else "trending items"
        warn(f"{memory.name} has no user {user_id!r}, so these are {basis}.")
    (found,), catalogue = _ranker(arguments, memory)([user_id]), memory.view.catalogue
    warn(*found.warnings or ())
    heading, rows = plain(f"For {user_id}, as of {day(found.as_of)}", "bold"), []
    if (understood := found.understood) and not arguments.json:
        heading += plain(f". Understood: {_worded(understood)}", "not bold")
        if understood.unread:
            warn(f"Not understood: {', '.join(map(repr, understood.unread))}.")
        if understood.has_prices and np.isnan(catalogue.prices[: len(catalogue)]).all():
            warn("No item has a price, so the bounds on price changed nothing.")
    for place, item in enumerate(found.items, 1):
        name = plain(item.item_id, "dim")
        if title := catalogue.item(item.item_id).title:
            name = plain(f"{title} ") + name
        rows.append((str(place), name, f"{item.score:.2f}", item.reason))
    named, reason = Column("item", overflow="fold"), Column("reason", overflow="fold")
    table = terminal.new_table((right("#"), named, right("score"), reason), rows)
    show_result(arguments, found, heading, "", table, "", terminal.authorship(memory.writer))


def _ranker(
    arguments: Namespace, memory: "OpenedMemory"
) -> Callable[[Sequence[str]], list[Recommendation]]:
    """Return a function from user ids to the lists that the flags ask for."""
    from tidemem.inference.encoder import SentenceEncoder
    from tidemem.operators.ranking.rank import standing_query
    from tidemem.streams.stage import StageContext
    from tidemem.streams.stages.serve import answers

    def rank(user_ids: Sequence[str]) -> list[Recommendation]:
        queries = (standing_query(id_, arguments.k, arguments.instruction) for id_ in user_ids)
        return answers([replace(query, scenario=arguments.scenario) for query in queries], worker)

    settings = memory.settings
    try:
        settings.lists.check(arguments.scenario or Base.HOME, has_items=False)
    except RecordError as error:
        raise InputError(str(error)) from None
    encoder = SentenceEncoder(settings.encoder, settings.encoder_prompts)  # loads only if asked
    worker = StageContext(memory.view, settings, encoder)
    return rank


def _worded(understood: Understood) -> str:
    parts = {
        "wants": ", ".join(understood.wanted) or None,
        "not": ", ".join(understood.unwanted) or None,
        "costing at least": understood.min_price,
        "costing at most": understood.max_price,
    }
    found = (f"{name} {value}" for name, value in parts.items() if value is not None)
    return "; ".join(found) or "nothing to steer by"

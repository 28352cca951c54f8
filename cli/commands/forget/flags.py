"""The flags of `tidemem forget`."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from tidemem.cli.flags import kafka as live_arguments
from tidemem.cli.flags.values import Command, checked, moment, user_id


def commands(*, live: bool) -> tuple[Command, ...]:
    summary = "erase a user, and all that their events fed, from a run or live memory"
    return (("forget", summary, partial(_forget, live=live)),)


def _forget(command: ArgumentParser, *, live: bool) -> None:
    add = command.add_argument
    live_arguments.broker(command, "erase from the live memory, and leave RUN out")
    if not live:
        add("run", metavar="RUN", type=Path, help="a folder written by `replay --out`")
    add(
        "user",
        metavar="USER",
        type=checked(user_id),
        help="a user id, as the log spells it",
    )
    add(
        "--until",
        metavar="TIME",
        type=checked(moment),
        help="also refuse their events dated up to this Unix or ISO 8601 time "
        "(default: the memory's present, in event time)",
    )
    live_arguments.json_flag(command)

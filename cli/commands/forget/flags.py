"""The flags of `tidemem forget`."""

from argparse import ArgumentParser
from pathlib import Path

from tidemem.cli.flags import kafka, output
from tidemem.cli.flags.values import checked, moment, user_id

SUMMARY = "erase a user, and all that their events fed, from a run or live memory"


def add_flags(command: ArgumentParser, *, live: bool) -> None:
    add = command.add_argument
    kafka.broker(command, "erase from the live memory, and leave RUN out")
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
    output.json_flag(command)

"""The flags of the commands that read finished runs."""

from argparse import ArgumentParser
from pathlib import Path

from tidemem.cli.flags.kafka import json_flag
from tidemem.cli.flags.values import Command, whole_from

SAMPLED_USERS = 12


def _report(command: ArgumentParser) -> None:
    _runs(command)
    command.add_argument("--html", metavar="FILE", type=Path, required=True, help="where to write")
    add = command.add_argument_group("memory explorer, of the first run with a memory").add_argument
    add(
        "--users",
        metavar="N",
        type=whole_from(0, 500),
        default=SAMPLED_USERS,
        help="how many to sample; 0 is quicker, and shows nobody's data (default: %(default)s)",
    )
    add("--user", metavar="ID", action="append", default=[], help="show this user too; repeatable")


def _compare(command: ArgumentParser) -> None:
    _runs(command)
    command.add_argument(
        "--system",
        metavar="NAME",
        help="within a run, the one to set against the others (default: tidemem, or the first)",
    )
    json_flag(command)


def _runs(command: ArgumentParser) -> None:
    command.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="a folder from --out")


COMMANDS: tuple[Command, ...] = (
    ("report", "draw runs as one HTML page that works offline", _report),
    ("compare", "print paired differences between systems, and between runs", _compare),
)

"""The flags of `tidemem migrate`."""

from argparse import ArgumentParser
from pathlib import Path

from tidemem.cli.flags import kafka

SUMMARY = "bring a run or live memory of an earlier release up to date"


def add_flags(command: ArgumentParser) -> None:
    kafka.broker(command, "migrate the live memory, and leave RUN out")
    command.add_argument(
        "run", metavar="RUN", type=Path, nargs="?", help="a folder written by `replay --out`"
    )

"""The flags of `tidemem warm-start`."""

from argparse import ArgumentParser
from pathlib import Path

from tidemem.cli.flags import kafka, output

SUMMARY = "begin a live memory from a run's"


def add_flags(command: ArgumentParser) -> None:
    command.add_argument("run", metavar="RUN", type=Path, help="a folder written by `replay --out`")
    kafka.broker(command)
    kafka.new_topics(command)
    output.json_flag(command)

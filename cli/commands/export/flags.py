"""The flags of `tidemem export`."""

from argparse import ArgumentParser
from pathlib import Path

from tidemem.cli.flags import kafka, output

SUMMARY = "back up a live memory as a run, which serve and warm-start restore"


def add_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--data-dir", metavar="DIR", type=Path, help="the folder of `serve`, running or not")
    kafka.broker(command, "the broker of the workers, running or not")
    add("--out", metavar="RUN", type=Path, required=True, help="where to save it")
    add("--replace", action="store_true", help="replace an earlier run at --out")
    output.json_flag(command)

"""The flags that say where results go."""

from argparse import ArgumentParser
from pathlib import Path


def json_flag(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON object")


def run_folder(command: ArgumentParser) -> None:
    command.add_argument("--out", metavar="RUN", type=Path, help="save results and memory here")
    command.add_argument("--replace", action="store_true", help="replace an earlier run at --out")

"""The flags of `tidemem fetch`."""

from argparse import ArgumentParser
from pathlib import Path

SUMMARY = "download an Amazon category from its publisher"


def add_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("name", metavar="NAME", help="a category, such as Gift_Cards or Luxury_Beauty")
    add("--year", choices=("2014", "2018", "2023"), default="2018", help="default: 2018")
    add("--dir", type=Path, default=Path("data"), help="where to save (default: data)")
    add("--mirror", metavar="URL", help="a server with the publisher's layout")

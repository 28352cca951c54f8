"""The flags of `tidemem serve`."""

from argparse import ArgumentParser
from pathlib import Path

from tidemem.cli.flags import live

SUMMARY = "run the pipeline, its routes and its console, with no broker"
DEFAULT_DATA_DIR = Path("tidemem-data")


def add_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("run", metavar="RUN", type=Path, nargs="?", help="begin with this run's memory, or backup")
    add(
        "--data-dir",
        metavar="DIR",
        type=Path,
        help=f"where the memory is kept (default: {DEFAULT_DATA_DIR})",
    )
    add("--demo", action="store_true", help="serve a synthetic shop with traffic, and keep nothing")
    add("--config", metavar="FILE", type=Path, help="http_token, as TOML")
    live.node(command)

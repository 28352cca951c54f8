"""The flags of `tidemem compare`."""

from argparse import ArgumentParser

from tidemem.cli.flags import memory, output

SUMMARY = "print paired differences between systems, and between runs"


def add_flags(command: ArgumentParser) -> None:
    memory.runs(command)
    command.add_argument(
        "--system",
        metavar="NAME",
        help="within a run, the one to set against the others (default: tidemem, or the first)",
    )
    output.json_flag(command)

"""The flags of `tidemem rules`."""

from argparse import ArgumentParser

from tidemem.cli.flags import files, lm

SUMMARY = "have a language model write pruning rules for a log"


def add_flags(command: ArgumentParser) -> None:
    files.files(command)
    command.add_argument("--domain", metavar="TEXT", default="", help="what the items are")
    lm.model(command, required=True)

"""The flags of `tidemem recommend`."""

from argparse import ArgumentParser

from tidemem.cli.flags import memory

SUMMARY = "recommend items to a user from a run or live memory"


def add_flags(command: ArgumentParser, *, live: bool) -> None:
    memory.user(command, live=live)
    command.add_argument("--instruction", metavar="TEXT", help="what the user is looking for")

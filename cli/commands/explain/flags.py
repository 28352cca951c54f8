"""The flags of `tidemem explain`."""

from argparse import ArgumentParser

from tidemem.cli.flags import memory

SUMMARY = "show a user's notes, and what lies behind each recommendation"


def add_flags(command: ArgumentParser, *, live: bool) -> None:
    memory.user(command, live=live)

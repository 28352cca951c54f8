"""The flags of `tidemem tail`."""

from argparse import ArgumentParser

from tidemem.cli.flags import kafka
from tidemem.cli.flags.values import whole_from

SUMMARY = "print recommendations as they are published"


def add_flags(command: ArgumentParser) -> None:
    kafka.broker(command)
    add = command.add_argument
    add("--user", help="only this user's")
    start = command.add_mutually_exclusive_group().add_argument
    start("--last", metavar="N", type=whole_from(0), default=10, help="begin N back (default: 10)")
    start("--all", action="store_true", help="begin with the oldest that the topic holds")
    add("--count", metavar="N", type=whole_from(1), help="stop after N")
    add("--json", action="store_true", help="print each whole record, one to a line")

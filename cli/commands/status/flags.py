"""The flags of `tidemem status`."""

from argparse import ArgumentParser

from tidemem.cli.flags import kafka, output

SUMMARY = "report the workers' lag, and how stale memory is"


def add_flags(command: ArgumentParser) -> None:
    kafka.broker(command)
    output.json_flag(command)

"""The flags of `tidemem validate`."""

from argparse import ArgumentParser

from tidemem.cli.flags import files, output

SUMMARY = "report what a log holds, and what would be dropped"


def add_flags(command: ArgumentParser) -> None:
    files.files(command)
    output.json_flag(command)

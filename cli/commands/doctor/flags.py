"""The flags of `tidemem doctor`."""

from argparse import ArgumentParser

from tidemem.cli.flags import kafka, output
from tidemem.schemas.settings import DEFAULT_ENCODER

SUMMARY = "check the devices, index and encoder, and any broker or model named"


def add_flags(command: ArgumentParser) -> None:
    kafka.broker(command, "check this broker too")
    add = command.add_argument
    add("--lm", metavar="URL|MODEL", help="check this language model too")
    add("--encoder", metavar="MODEL", default=DEFAULT_ENCODER, help="default: %(default)s")
    output.json_flag(command)

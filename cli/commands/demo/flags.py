"""The flags of `tidemem demo`."""

from argparse import ArgumentParser

from tidemem.cli.flags import kafka, output

SUMMARY = "replay a small synthetic shop, and explain one customer"


def add_flags(command: ArgumentParser) -> None:
    output.run_folder(command)
    kafka.own_workers(command, "stream the shop through workers on this broker")

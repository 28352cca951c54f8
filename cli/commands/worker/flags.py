"""The flags of `tidemem worker`."""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path

from tidemem.cli.flags import kafka, live
from tidemem.cli.flags.values import number, whole_from

SUMMARY = "run the pipeline live on Kafka"


def add_flags(command: ArgumentParser) -> None:
    kafka.broker(command)
    add = command.add_argument
    add(
        "--data-dir", metavar="DIR", type=Path, help="where to keep tables and caches; safe to lose"
    )
    live.node(command)
    kafka.new_topics(command)
    add(
        "--requests-only",
        action="store_true",
        help="answer requests, but recommend nothing after events, as while catching up",
    )
    add(
        "--linger",
        metavar="SECONDS",
        type=number(0, 600),
        default=0.5,
        help="how long memory updates and training wait for a fuller batch (default: 0.5)",
    )
    add(
        "--session-timeout",
        metavar="SECONDS",
        type=number(6, 30),
        default=10.0,
        help="the silence after which a worker's partitions go to others (default: 10)",
    )
    add(
        "--standbys",
        metavar="N",
        type=whole_from(0, 100),
        default=1,
        help="other workers that keep a copy of each partition, for a quick takeover (default: 1)",
    )
    add("--replay-terms", type=Path, help=SUPPRESS)

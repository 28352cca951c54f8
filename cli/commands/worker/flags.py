"""The flags of `tidemem worker`."""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path

from tidemem.cli.flags import kafka, lm
from tidemem.cli.flags.values import number, whole_from
from tidemem.schemas.settings import DEFAULT_PORT

SUMMARY = "run the pipeline live on Kafka"


def add_flags(command: ArgumentParser) -> None:
    kafka.broker(command)
    add = command.add_argument
    add("--data-dir", metavar="DIR", type=Path, help="where to cache embeddings; safe to lose")
    add("--host", default="127.0.0.1", help="for HTTP; any but loopback needs a token")
    add(
        "--port",
        metavar="N",
        type=whole_from(0, 65535),
        help=f"for HTTP; 0 takes a free one (default: {DEFAULT_PORT}, if it is free)",
    )
    kafka.new_topics(command)
    add("--encoder", metavar="MODEL", help="for a new memory: a sentence-transformers model")
    add("--rules", metavar="NAME|FILE", help="pruning rules, in place of the stored ones")
    add("--method", metavar="NAME", help="such as memrec or steam, in place of the stored one")
    lm.methods(command)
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
    # A worker that another command started must not outlive it, even a `kill -9` of it.
    add("--stop-with-stdin", action="store_true", help=SUPPRESS)

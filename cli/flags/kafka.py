"""The flags of the commands that talk to Kafka."""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path

from tidemem.cli.flags import lm as lm_arguments
from tidemem.cli.flags.values import number, whole_from
from tidemem.schemas.settings import (
    DEFAULT_PARTITIONS,
    DEFAULT_PORT,
    DEFAULT_PREFIX,
    DEFAULT_WORKERS,
)


def broker(
    command: ArgumentParser,
    optional: str | None = None,
    prefix: str = f"what topic names start with (default: {DEFAULT_PREFIX})",
) -> None:
    """`optional` says what `--kafka` does, for a command that can do without it."""
    add = command.add_argument_group("Kafka").add_argument
    add("--kafka", metavar="HOST:PORT", required=not optional, help=optional or "the broker")
    add("--prefix", metavar="P", help=prefix)
    add("--config", metavar="FILE", type=Path, help="SASL, TLS and token settings, as TOML")


def own_workers(command: ArgumentParser, purpose: str) -> None:
    broker(command, purpose, "keep the topics, under this new prefix (default: delete them)")
    command.add_argument(
        "--workers",
        metavar="N",
        type=whole_from(1, 64),
        help=f"with --kafka, how many to start (default: {DEFAULT_WORKERS})",
    )
    _partitions(command)


def worker(command: ArgumentParser) -> None:
    broker(command)
    add = command.add_argument
    add("--data-dir", metavar="DIR", type=Path, help="where to cache embeddings; safe to lose")
    add("--host", default="127.0.0.1", help="for HTTP; any but loopback needs a token")
    add(
        "--port",
        metavar="N",
        type=whole_from(0, 65535),
        help=f"for HTTP; 0 takes a free one (default: {DEFAULT_PORT}, if it is free)",
    )
    _new_topics(command)
    add("--encoder", metavar="MODEL", help="for a new memory: a sentence-transformers model")
    add("--rules", metavar="NAME|FILE", help="pruning rules, in place of the stored ones")
    add("--method", metavar="NAME", help="such as memrec or steam, in place of the stored one")
    lm_arguments.methods(command)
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


def warm_start(command: ArgumentParser) -> None:
    command.add_argument("run", metavar="RUN", type=Path, help="a folder written by `replay --out`")
    broker(command)
    _new_topics(command)
    json_flag(command)


def tail(command: ArgumentParser) -> None:
    broker(command)
    add = command.add_argument
    add("--user", help="only this user's")
    start = command.add_mutually_exclusive_group().add_argument
    start("--last", metavar="N", type=whole_from(0), default=10, help="begin N back (default: 10)")
    start("--all", action="store_true", help="begin with the oldest that the topic holds")
    add("--count", metavar="N", type=whole_from(1), help="stop after N")
    add("--json", action="store_true", help="print each whole record, one to a line")


def status(command: ArgumentParser) -> None:
    broker(command)
    json_flag(command)


def dead_letters(command: ArgumentParser) -> None:
    command.add_argument("action", nargs="?", choices=("list", "retry"), default="list")
    command.add_argument("--all", action="store_true", help="list those already retried too")
    status(command)


def json_flag(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON object")


def _new_topics(command: ArgumentParser) -> None:
    _partitions(command)
    command.add_argument(
        "--replicas",
        metavar="N",
        type=whole_from(1, 100),
        help="of new topics (default: 3, or as many as there are brokers)",
    )


def _partitions(command: ArgumentParser) -> None:
    command.add_argument(
        "--partitions",
        metavar="N",
        type=whole_from(1, 1024),
        help=f"of new topics; the most workers that can share them (default: {DEFAULT_PARTITIONS})",
    )

"""The flags of `tidemem shadow`."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

from tidemem.cli.flags import kafka, lm, output
from tidemem.cli.flags.values import checked, moment, names, number, whole_from
from tidemem.replay.evaluation.options import SYSTEMS

SUMMARY = "score several settings on a live stream, and write nothing to it"


def add_flags(command: ArgumentParser) -> None:
    add = following(command)
    add(
        "--score-from",
        metavar="start|TIME",
        type=checked(lambda text: 0.0 if text == "start" else moment(text)),
        help="earlier events are only learned (default: all that the topic holds now are)",
    )
    add(
        "--on-demand",
        action="store_true",
        help="ask when an event arrives, as a replay does, and not after the user's event before",
    )


def following(command: ArgumentParser) -> Callable[..., object]:
    """Add the flags that `drift --live` has too, and return the way to add to `scoring`."""
    kafka.broker(command, "the broker")
    add = command.add_argument_group("what it reads").add_argument
    add("--url", metavar="URL", help="of `tidemem serve`, in place of --kafka")
    add("--topic", metavar="NAME", help="the interactions topic's whole name, in place of --prefix")
    add("--items-topic", metavar="NAME", help="the items topic's whole name")
    add("--skip-backlog", action="store_true", help="read only the interactions that come later")
    add("--warm-start", metavar="RUN", type=Path, help="begin every system with this run's memory")

    add = command.add_argument_group("what it compares").add_argument
    add(
        "--systems",
        metavar="A,B",
        type=names,
        help=f"default: {', '.join(SYSTEMS)}, and all that --settings names",
    )
    add("--settings", metavar="FILE", type=Path, help="named settings to compare, as TOML")
    add("--encoder", metavar="MODEL", help="a sentence-transformers model or folder")
    add("--seed", metavar="N", type=whole_from(0), default=0, help="default: 0")
    lm.methods(command)

    add = command.add_argument_group("results").add_argument
    add(
        "--window",
        metavar="N",
        type=whole_from(1, 1_000_000),
        default=5000,
        help="how many of the latest scored events they cover (default: 5000)",
    )
    add(
        "--every",
        metavar="SECONDS",
        type=number(0.1, 86_400),
        help="between updates, of the metrics too (default: 1 on a terminal, otherwise 10)",
    )
    add("--port", metavar="N", type=whole_from(0, 65535), help="serve /metrics; 0 takes a free one")
    add("--host", default="127.0.0.1", help="for --port; any but loopback needs a token")
    add("--count", metavar="N", type=whole_from(1), help="stop after scoring N events")
    add(
        "--until-caught-up",
        action="store_true",
        help="stop at the end of what the topic holds now; by default it is all scored",
    )
    output.json_flag(command)
    output.run_folder(command)
    return command.add_argument_group("scoring").add_argument

"""The flags of the commands that only look on: `shadow` and `doctor`."""

from argparse import ArgumentParser
from pathlib import Path

from tidemem.cli.flags import kafka as live_arguments
from tidemem.cli.flags import lm as lm_arguments
from tidemem.cli.flags.values import Command, checked, moment, number, whole_from
from tidemem.replay.evaluation.options import SYSTEMS
from tidemem.schemas.settings import DEFAULT_ENCODER


def _shadow(command: ArgumentParser) -> None:
    live_arguments.broker(command)
    add = command.add_argument_group("what it reads").add_argument
    add("--topic", metavar="NAME", help="the interactions topic's whole name, in place of --prefix")
    add("--items-topic", metavar="NAME", help="the items topic's whole name")
    add(
        "--score-from",
        metavar="start|TIME",
        type=checked(lambda text: 0.0 if text == "start" else moment(text)),
        help="earlier events are only learned (default: all that the topic holds now are)",
    )
    add("--skip-backlog", action="store_true", help="read only the interactions that come later")
    add("--warm-start", metavar="RUN", type=Path, help="begin every system with this run's memory")

    add = command.add_argument_group("what it compares").add_argument
    add(
        "--systems",
        metavar="A,B",
        type=lambda text: tuple(dict.fromkeys(name.strip() for name in text.split(","))),
        help=f"default: {', '.join(SYSTEMS)}, and all that --settings names",
    )
    add("--settings", metavar="FILE", type=Path, help="named settings to compare, as TOML")
    add(
        "--on-demand",
        action="store_true",
        help="ask when an event arrives, as a replay does, and not after the user's event before",
    )
    add("--encoder", metavar="MODEL", help="a sentence-transformers model or folder")
    add("--seed", metavar="N", type=whole_from(0), default=0, help="default: 0")
    lm_arguments.methods(command)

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
    live_arguments.json_flag(command)


def _doctor(command: ArgumentParser) -> None:
    live_arguments.broker(command, "check this broker too")
    add = command.add_argument
    add("--lm", metavar="URL|MODEL", help="check this language model too")
    add("--encoder", metavar="MODEL", default=DEFAULT_ENCODER, help="default: %(default)s")
    live_arguments.json_flag(command)


COMMANDS: tuple[Command, ...] = (
    ("shadow", "score several settings on a live topic, and write nothing to Kafka", _shadow),
    ("doctor", "check the devices, index and encoder, and any broker or model named", _doctor),
)

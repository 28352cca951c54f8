"""The flags of `tidemem replay`."""

from argparse import ArgumentParser

from tidemem.cli.flags import files, kafka, lm, memory, output, scoring
from tidemem.cli.flags.values import checked, moment
from tidemem.replay.evaluation.options import PROTOCOLS, SYSTEMS

SUMMARY = "feed a log through the pipeline, and score it beside baselines"


def add_flags(command: ArgumentParser) -> None:
    files.files(command)
    output.json_flag(command)
    output.run_folder(command)
    add = command.add_argument_group("scoring").add_argument
    add("--protocol", choices=PROTOCOLS, default="stream", help="default: stream")
    add(
        "--score-from",
        metavar="TIME",
        type=checked(moment),
        help="Unix time or ISO 8601 (default: the last 20%% of events)",
    )
    add(
        "--score-repeats",
        action="store_true",
        help="offer and score the items that a user has had too, beside a buy-again baseline",
    )
    scoring.systems(add, SYSTEMS)
    memory.settings(command)
    lm.experiment(command)
    kafka.own_workers(command, "replay through workers on this broker")

"""The flags of `tidemem drift`."""

from argparse import ArgumentParser

from tidemem.cli.flags import files, kafka, lm, memory, output, scoring
from tidemem.cli.flags.values import checked, moment
from tidemem.replay.drift.scenarios import NAMES
from tidemem.replay.evaluation.options import DRIFT_SYSTEMS

SUMMARY = "plant a change of taste in a log, and measure who follows it"


def add_flags(command: ArgumentParser) -> None:
    files.files(command)
    output.json_flag(command)
    output.run_folder(command)
    add = command.add_argument_group("experiment").add_argument
    add(
        "--scenario",
        metavar="NAME|FILE",
        required=True,
        help=f"one of {', '.join(NAMES)}, or a TOML file of settings",
    )
    add(
        "--change-at",
        dest="score_from",
        metavar="TIME",
        type=checked(moment),
        help="Unix time or ISO 8601 (default: before the last 20%% of events)",
    )
    scoring.systems(add, DRIFT_SYSTEMS)
    memory.settings(command)
    lm.methods(command)
    lm.dry_run(command.add_argument)
    kafka.own_workers(command, "run the experiment through workers on this broker")

"""Every command and flag."""

import itertools
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from tidemem.cli.commands.forget import flags as forget_arguments
from tidemem.cli.commands.report import flags as report_arguments
from tidemem.cli.commands.shadow import flags as shadow_arguments
from tidemem.cli.flags import files as file_arguments
from tidemem.cli.flags import kafka as live_arguments
from tidemem.cli.flags import lm as lm_arguments
from tidemem.cli.flags.values import Command, checked, duration, moment, number, whole_from
from tidemem.replay.drift.scenarios import NAMES
from tidemem.replay.evaluation.options import BASELINES, DRIFT_SYSTEMS, SYSTEMS, Candidates
from tidemem.schemas.json_schemas import RECORDS
from tidemem.schemas.rules import BUILT_IN
from tidemem.schemas.settings import DAY, DEFAULT_ENCODER
from tidemem.schemas.wire import DEFAULT_K

_DASHED_YELP_ID = re.compile(r"-[\w-]{21}")  # argparse would take it for a flag
_EVERY_PAPER: dict[str, object] = {"protocol": "loo", "candidates": "uniform:9", "seed": 42}
_BESIDE = ",".join(("plain-llm", *BASELINES))
_PAPERS: dict[str, dict[str, object]] = {
    "memrec": {"systems": f"memrec,{_BESIDE}", "users": 1000},
    "atomrec": {"systems": f"atomrec,memrec,{_BESIDE}", "users": 1000},
    "steam": {
        "systems": f"steam,{_BESIDE}",
        "users": 100,
        "warm_up": 3,
        "simulate": True,
        "diversity": True,
    },
}


def parse(words: Sequence[str]) -> Namespace:
    words = list(words)
    if words[:1] in (["recommend"], ["explain"], ["forget"]) and "--" not in words:
        dashed = [word for word in words if _DASHED_YELP_ID.fullmatch(word)]
        words = [word for word in words if word not in dashed] + (["--", *dashed] if dashed else [])
    flags = itertools.takewhile(lambda word: word != "--", words)
    parser = _parser(live=any(word.partition("=")[0] == "--kafka" for word in flags))
    arguments = parser.parse_args(words)
    if getattr(arguments, "kafka", "") is None:
        for name in ("prefix", "config", "workers", "partitions"):
            if getattr(arguments, name, None) is not None:
                parser.error(f"--{name} needs --kafka")
    return arguments


def _parser(*, live: bool) -> ArgumentParser:
    # With --kafka there is no RUN. An optional RUN would misread `RUN --json USER`.
    user = partial(_user, live=live)
    root = ArgumentParser(
        prog="tidemem",
        description="A living memory for a recommender. New here? Run `tidemem demo`.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"tidemem {version('tidemem')}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    listed: tuple[Command, ...] = (
        ("demo", "replay a small synthetic shop, and explain one customer", _demo),
        ("fetch", "download an Amazon category from its publisher", _fetch),
        ("validate", "report what a log holds, and what would be dropped", _log),
        ("replay", "feed a log through the pipeline, and score it beside baselines", _replay),
        ("drift", "plant a change of taste in a log, and measure who follows it", _drift),
        (
            "recommend",
            "recommend items to a user from a run or live memory",
            partial(_recommend, live=live),
        ),
        ("explain", "show a user's notes, and what lies behind each recommendation", user),
        *report_arguments.COMMANDS,
        *forget_arguments.commands(live=live),
        ("paper", "run a paper's protocol, and print its figures beside ours", _paper),
        ("rules", "have a language model write pruning rules for a log", _rules),
        ("worker", "run the pipeline live on Kafka", live_arguments.worker),
        ("warm-start", "begin a live memory from a run's", live_arguments.warm_start),
        ("publish", "send a log to Kafka as a stream", _publish),
        ("tail", "print recommendations as they are published", live_arguments.tail),
        ("status", "report the workers' lag, and how stale memory is", live_arguments.status),
        ("dead-letters", "list or retry refused records", live_arguments.dead_letters),
        *shadow_arguments.COMMANDS,
        ("schema", "print the JSON Schema of a public topic's records", _schema),
    )
    for name, summary, add_arguments in listed:
        # An abbreviation that works today would break when a later flag shares its prefix.
        add_arguments(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return root


def _demo(command: ArgumentParser) -> None:
    _out(command)
    live_arguments.own_workers(command, "stream the shop through workers on this broker")


def _fetch(command: ArgumentParser) -> None:
    add = command.add_argument
    add("name", metavar="NAME", help="a category, such as Gift_Cards or Luxury_Beauty")
    add("--year", choices=("2014", "2018", "2023"), default="2018", help="default: 2018")
    add("--dir", type=Path, default=Path("data"), help="where to save (default: data)")
    add("--mirror", metavar="URL", help="a server with the publisher's layout")


def _log(command: ArgumentParser) -> None:
    file_arguments.files(command)
    live_arguments.json_flag(command)


def _replay(command: ArgumentParser) -> None:
    _log(command)
    _out(command)
    add = command.add_argument_group("scoring").add_argument
    add("--protocol", choices=("stream", "loo"), default="stream", help="default: stream")
    add(
        "--score-from",
        metavar="TIME",
        type=checked(moment),
        help="Unix time or ISO 8601 (default: the last 20%% of events)",
    )
    _scoring(add, SYSTEMS)
    _memory(command)
    lm_arguments.experiment(command)
    live_arguments.own_workers(command, "replay through workers on this broker")


def _drift(command: ArgumentParser) -> None:
    _log(command)
    _out(command)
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
    _scoring(add, DRIFT_SYSTEMS)
    _memory(command)
    lm_arguments.methods(command)
    lm_arguments.dry_run(command.add_argument)
    live_arguments.own_workers(command, "run the experiment through workers on this broker")


def _scoring(add: Callable[..., object], systems: tuple[str, ...]) -> None:
    add(
        "--systems",
        metavar="A,B",
        type=lambda text: tuple(dict.fromkeys(name.strip() for name in text.split(","))),
        default=systems,
        help=f"default: {', '.join(systems)}; with --lm also memrec, atomrec, steam, plain-llm",
    )
    add(
        "--candidates",
        metavar="full|uniform:N|popular:N",
        type=checked(Candidates.parse),
        default=Candidates(),
        help="what each target is ranked among (default: full)",
    )
    add("--sample", metavar="N", type=whole_from(1), help="score only N events; all are learned")
    add("--seed", metavar="N", type=whole_from(0), default=0, help="default: 0")
    add(
        "--epoch",
        dest="epoch_seconds",
        metavar="LENGTH",
        type=duration,
        default=DAY,
        help="how often systems learn, such as 15m, 6h or 7d (default: 1d)",
    )
    add("--resume", action="store_true", help="finish a stopped replay that had the same --out")
    add("--slices", action="store_true", help="show results by drift, activity and item age")
    _only_logged_items(add)


def _memory(command: ArgumentParser) -> None:
    add = command.add_argument_group("memory").add_argument
    add(
        "--rules",
        metavar="NAME|FILE",
        default=BUILT_IN[0],
        help=f"pruning rules: a TOML file, or one of {', '.join(BUILT_IN)} (default: generic)",
    )
    add(
        "--encoder",
        metavar="MODEL",
        default=DEFAULT_ENCODER,
        help="a sentence-transformers model or folder (default: %(default)s)",
    )


def _paper(command: ArgumentParser) -> None:
    papers = command.add_subparsers(dest="paper", required=True)
    for name, defaults in _PAPERS.items():
        summary = "`replay`, with the paper's defaults: " + ", ".join(
            f"{key} {value}" for key, value in (_EVERY_PAPER | defaults).items()
        )
        _replay(paper := papers.add_parser(name, description=summary, allow_abbrev=False))
        paper.set_defaults(**_EVERY_PAPER, **defaults)


def _rules(command: ArgumentParser) -> None:
    file_arguments.files(command)
    command.add_argument("--domain", metavar="TEXT", default="", help="what the items are")
    lm_arguments.model(command, required=True)


def _publish(command: ArgumentParser) -> None:
    _log(command)
    command.add_argument(
        "--speed",
        metavar="X",
        type=number(1e-6, 1e12),
        help="times real time: at 86400, a day takes a second (default: flat out)",
    )
    _only_logged_items(command.add_argument)
    live_arguments.broker(command)


def _schema(command: ArgumentParser) -> None:
    command.add_argument("topic", choices=RECORDS)


def _only_logged_items(add: Callable[..., object]) -> None:
    add(
        "--only-logged-items",
        action="store_true",
        help="leave out of the catalogue the items that the log never mentions",
    )


def _recommend(command: ArgumentParser, *, live: bool) -> None:
    _user(command, live=live)
    command.add_argument("--instruction", metavar="TEXT", help="what the user is looking for")


def _user(command: ArgumentParser, *, live: bool) -> None:
    add = command.add_argument
    live_arguments.broker(command, "read the live memory, and leave RUN out")
    if not live:
        add("run", metavar="RUN", type=Path, help="a folder written by `replay --out`")
    add("user", metavar="USER", help="a user id, as the log spells it")
    add("-k", type=whole_from(1), default=DEFAULT_K, help="how many items (default: 10)")
    live_arguments.json_flag(command)


def _out(command: ArgumentParser) -> None:
    command.add_argument("--out", metavar="RUN", type=Path, help="save results and memory here")
    command.add_argument("--replace", action="store_true", help="replace an earlier run at --out")

"""Every command and flag."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from tidemem.replay.options import SYSTEMS, Candidates
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.parsing import parse_time
from tidemem.schemas.rules import BUILT_IN
from tidemem.schemas.settings import DAY, DEFAULT_ENCODER
from tidemem.schemas.wire import DEFAULT_K

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": DAY}
_DASHED_YELP_ID = re.compile(r"-[\w-]{21}")  # argparse would take it for a flag

_T = TypeVar("_T")


def parse(words: Sequence[str]) -> Namespace:
    words = list(words)
    if words[:1] in (["recommend"], ["explain"]) and "--" not in words:
        dashed = [word for word in words if _DASHED_YELP_ID.fullmatch(word)]
        words = [word for word in words if word not in dashed] + (["--", *dashed] if dashed else [])
    return _parser().parse_args(words)


def _parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="tidemem",
        description="A living memory for a recommender. New here? Run `tidemem demo`.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"tidemem {version('tidemem')}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("demo", "replay a small synthetic shop, and explain one customer", _demo),
        ("fetch", "download an Amazon category from its publisher", _fetch),
        ("validate", "report what a log holds, and what would be dropped", _log),
        ("replay", "feed a log through the pipeline, and score it beside baselines", _replay),
        ("recommend", "recommend items to a user from a run's memory", _user),
        ("explain", "show a user's notes, and what lies behind each recommendation", _user),
    ):
        # An abbreviation that works today would break when a later flag shares its prefix.
        add_arguments(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return root


def _demo(command: ArgumentParser) -> None:
    _out(command)


def _fetch(command: ArgumentParser) -> None:
    add = command.add_argument
    add("name", metavar="NAME", help="a category, such as Gift_Cards or Luxury_Beauty")
    add("--year", choices=("2014", "2018", "2023"), default="2018", help="default: 2018")
    add("--dir", type=Path, default=Path("data"), help="where to save (default: data)")
    add("--mirror", metavar="URL", help="a server with the publisher's layout")


def _log(command: ArgumentParser) -> None:
    add = command.add_argument
    add("log", metavar="LOG", type=Path, help="Parquet, CSV or JSON Lines, plain or gzipped")
    add("--items", metavar="FILE", type=Path, help="item metadata, in the same formats")
    _json(command)


def _replay(command: ArgumentParser) -> None:
    _log(command)
    _out(command)
    add = command.add_argument_group("scoring").add_argument
    add(
        "--systems",
        metavar="A,B",
        type=lambda text: tuple(dict.fromkeys(name.strip() for name in text.split(","))),
        default=SYSTEMS,
        help=f"default: {', '.join(SYSTEMS)}",
    )
    add("--protocol", choices=("stream", "loo"), default="stream", help="default: stream")
    add(
        "--candidates",
        metavar="full|uniform:N|popular:N",
        type=_checked(Candidates.parse),
        default=Candidates(),
        help="what each target is ranked among (default: full)",
    )
    add(
        "--score-from",
        metavar="TIME",
        type=_checked(lambda text: parse_time(text, "the time")),
        help="Unix time or ISO 8601 (default: the last 20%% of events)",
    )
    add("--sample", metavar="N", type=_whole_from(1), help="score only N events; all are learned")
    add("--seed", metavar="N", type=_whole_from(0), default=0, help="default: 0")
    add(
        "--epoch",
        metavar="LENGTH",
        type=_duration,
        default=DAY,
        help="how often systems learn, such as 15m, 6h or 7d (default: 1d)",
    )
    add(
        "--only-logged-items",
        action="store_true",
        help="leave out of the catalogue the items that the log never mentions",
    )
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


def _user(command: ArgumentParser) -> None:
    add = command.add_argument
    add("run", metavar="RUN", type=Path, help="a folder written by `replay --out`")
    add("user", metavar="USER", help="a user id, as the log spells it")
    add("-k", type=_whole_from(1), default=DEFAULT_K, help="how many items (default: 10)")
    _json(command)


def _out(command: ArgumentParser) -> None:
    command.add_argument("--out", metavar="RUN", type=Path, help="save results and memory here")
    command.add_argument("--replace", action="store_true", help="replace an earlier run at --out")


def _json(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON object")


def _checked(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    def checked(text: str) -> _T:
        try:
            return parse(text)
        except (InputError, RecordError) as error:
            raise ArgumentTypeError(str(error)) from None

    return checked


def _whole_from(least: int) -> Callable[[str], int]:
    def whole(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < least:
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least}")
        return int(text)

    return whole


def _duration(text: str) -> float:
    match = re.fullmatch(r"([1-9][0-9]{0,8})([smhd]?)", text)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a length of time, such as 90s, 15m, 6h or 1d")
    return float(int(match[1]) * _SECONDS[match[2] or "s"])

"""Parsers for the values of flags."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.settings import DAY

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": DAY}

_T = TypeVar("_T")


def checked(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    def check(text: str) -> _T:
        try:
            return parse(text)
        except (InputError, RecordError) as error:
            raise ArgumentTypeError(str(error)) from None

    return check


def whole_from(least: int, most: int | None = None) -> Callable[[str], int]:
    def whole(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < least:
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least}")
        if most is not None and int(text) > most:
            raise ArgumentTypeError(f"{text!r} is more than {most}")
        return int(text)

    return whole


def names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in text.split(",")))


def duration(text: str) -> float:
    match = re.fullmatch(r"([1-9][0-9]{0,8})([smhd]?)", text)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a length of time, such as 90s, 15m, 6h or 1d")
    return float(int(match[1]) * _SECONDS[match[2] or "s"])


def moment(text: str) -> float:
    from tidemem.schemas.parsing import parse_time  # it loads NumPy, which --help can do without

    return parse_time(text, "the time")


def user_id(text: str) -> str:
    from tidemem.schemas.parsing import parse_id

    return parse_id(text, "the user id")


def number(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) <= most:
            raise ArgumentTypeError(f"{text!r} is not a number from {least:g} to {most:g}")
        return float(text)

    return number

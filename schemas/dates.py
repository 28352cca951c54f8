"""Dates as people write them. The order of day and month is given or shown, never guessed."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

Order = Literal["day-first", "month-first", "year-first"]
ORDERS: dict[Order, str] = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
UNORDERED = re.compile(r"\d\d?([./-]) ?\d\d?\1 ?(?:\d{4}|\d\d)(?!\d)", re.ASCII)
IN_UTC = ("Z", "UTC", "GMT")

_LONGEST = 64
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
# What strptime has no directive for.
_RESPELLED: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(?<=\d)(ST|ND|RD|TH)\b|(?<=\bSEP)T\b|(?<=\bTUE)S\b|(?<=\bTHU)RS?\b|(?<=\d[.,]\d{6})\d+": "",
    r"([AP])\.M\.?": r"\1M",
    r"(:\d\d[.,\d APM]*)(?:Z|UTC|GMT)?([+-])(\d\d?):?(\d\d)?(?: UTC)?(?!\d)": lambda zone: (
        f"{zone[1]}{zone[2]}{zone[3]:0>2}{zone[4] or '00'}"
    ),
}
_PARTS = re.compile(
    r"(?P<day>[\dA-Z .,/年月日-]+?)(?:(?P<gap>T|,? |:| AT )\d\d?:\d\d"
    r"(?:(?P<second>:)\d\d(?:(?P<fraction>[.,])\d+)?)?(?:(?P<half> ?)[AP]M)?"
    r"(?:(?P<offset> ?)[+-]\d{4}|(?P<utc> ?(?:Z|UTC|GMT)))?(?:(?P<year> )\d{4})?)?",
    re.ASCII,
)
_DIRECTIVES = {
    "second": "%S",
    "fraction": "%f",
    "half": "%p",
    "offset": "%z",
    "utc": "",
    "year": "%Y",
}


def parse_date(text: str, order: Order | None = None) -> datetime | None:
    """Return the date, with its zone if it names one. `01/02/2024` needs an order."""
    with suppress(ValueError):
        return datetime.fromisoformat(text.strip())
    if pattern := date_pattern(text, order):
        with suppress(ValueError, re.error):
            moment = datetime.strptime(_tidy(text), pattern)  # noqa: DTZ007
            return moment.replace(tzinfo=UTC) if pattern.endswith(IN_UTC) else moment
    return None


def date_readings(text: str) -> dict[Order, datetime]:
    """Return what a date such as `01/02/2024` means in each order that fits it."""
    orders = ORDERS if UNORDERED.match(text.strip()) else ()
    return {order: moment for order in orders if (moment := parse_date(text, order))}


def date_pattern(text: str, order: Order | None = None) -> str | None:
    """Return the strptime pattern of the text's shape, if it has a year, a month and a day."""
    if not (parts := _PARTS.fullmatch(_tidy(text))):
        return None
    day = parts["day"]
    if re.search("[A-Z]{3}", re.sub(rf"^({'|'.join(_WEEKDAYS)})[A-Z]*", "", day)):
        numbers = iter("dy")
    elif re.match(r"\d{4}", day):
        numbers = iter("md")
    else:
        numbers = iter(ORDERS[order] if order and UNORDERED.match(day) else "")

    def directive(word: re.Match[str]) -> str:
        if word[0].isdigit():
            return "%Y" if len(word[0]) == 4 else f"%{next(numbers, '?')}"
        letter = "a" if word[0].startswith(_WEEKDAYS) else "b"
        return f"%{letter.upper() if len(word[0]) > 3 else letter}"

    pattern = re.sub(r"\d+|[A-Z]+", directive, day)
    if parts["gap"]:
        pattern += parts["gap"] + ("%H:%M" if parts["half"] is None else "%I:%M")
        pattern += "".join(parts[p] + _DIRECTIVES[p] for p in _DIRECTIVES if parts[p] is not None)
    named = "".join(sorted(re.findall(r"%([YymbBd?])", pattern), key=str.lower)).lower()
    return pattern if named in ("dmy", "bdy") else None


def _tidy(text: str) -> str:
    text = " ".join(text.upper().split()) if len(text) <= _LONGEST else ""
    for spelling, plain in _RESPELLED.items():
        text = re.sub(spelling, plain, text)
    return text

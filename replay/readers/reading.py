"""What a user can say about their files, where the content does not."""

import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta

from tidemem.schemas.dates import ORDERS
from tidemem.schemas.errors import InputError
from tidemem.schemas.spellings import input_fields
from tidemem.schemas.wire import ITEM_VALUES, Interaction, Item

ITEM_FIELDS = tuple(input_fields(Item))
# A log's other columns may describe its item.
LOG_FIELDS = (*input_fields(Interaction), *ITEM_VALUES)
DATE_FORMATS = (*ORDERS, "excel", "unix")
DEFAULT_REJECT_SHARE = 0.05
POSITION = re.compile(r"[1-9][0-9]{0,4}")


@dataclass(frozen=True, slots=True)
class ReadOptions:
    # By the contract's field: a column's name, its position from 1, or "" for none.
    columns: Mapping[str, str] = field(default_factory=dict)
    item_columns: Mapping[str, str] = field(default_factory=dict)
    date_format: str | None = None  # one of DATE_FORMATS, or a pattern for strptime
    timezone: tzinfo = UTC
    encoding: str | None = None
    separator: str | None = None
    quotes: bool = True
    members: tuple[str, ...] = ()
    query: str | None = None
    rejects: Path | None = None
    max_rejects: Annotated[float, Meta(ge=0, le=1)] | None = None

    def key(self) -> str:
        """Return a text that is the same for two readings that give the same rows."""
        return repr(replace(self, rejects=None, max_rejects=None))


def parse_columns(fields: Sequence[str], given: str | Mapping[str, object]) -> dict[str, str]:
    """Return the column of each field, from a mapping or from `FIELD=COLUMN,...`."""
    if isinstance(given, str):
        parts = enumerate((part.partition("=") for part in given.split(",")), 1)
        pairs = [
            (name.strip(), column.strip() if is_named else str(position))
            for position, (name, is_named, column) in parts
            if is_named or name.strip() not in ("", "-")
        ]
    else:
        pairs = [(name, str(column)) for name, column in given.items()]
    found: dict[str, str] = {}
    for name, column in pairs:
        if name not in fields:
            raise InputError(
                f"{name!r} is not one of {', '.join(fields)}; write FIELD=COLUMN, or the "
                "fields in order with - for a column to leave out"
            )
        if name in found:
            raise InputError(f"{name} is given twice")
        found[name] = column
    return found


def parse_date_format(text: str) -> str:
    if text in DATE_FORMATS:
        return text
    example = datetime(2024, 11, 23, tzinfo=UTC)
    with suppress(ValueError, re.error):
        again = datetime.strptime(f"{example:{text}}", text).replace(tzinfo=UTC)
        if again == example and "%Z" not in text:  # which strptime matches, and then ignores
            return text
    raise InputError(
        f"{text!r} is not one of {', '.join(DATE_FORMATS)}, or a strptime pattern with a year, "
        "a month and a day, such as '%d/%m/%Y %H:%M'"
    )


def parse_zone(text: str) -> tzinfo:
    if text.upper() == "UTC":
        return UTC
    try:
        if offset := re.fullmatch(r"(?:UTC|GMT)?([+-]\d\d(:?\d\d)?)", text):
            return datetime.fromisoformat(f"2000-01-01T00:00{offset[1]}").tzinfo or UTC
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"{text!r} is not a time zone, such as America/New_York, +05:30 or UTC-08:00"
        ) from None


def parse_encoding(text: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), text)
    except (LookupError, ValueError):
        raise InputError(f"{text!r} is not an encoding, such as cp1251 or gbk") from None
    return text


def parse_separator(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or text in '"\r\n':
        raise InputError(f"{text!r} is not one character, 'tab' or 'space'")
    return text


def parse_share(text: str) -> float:
    if match := re.fullmatch(r"([0-9]*\.?[0-9]+)(%?)", text):
        share = float(match[1]) / (100 if match[2] else 1)
        if share <= 1 and text != "1":  # which could mean one row, 1% or all
            return share
    raise InputError(f"{text!r} is not a share, such as 10%, 0.1 or 0")

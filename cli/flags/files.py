"""The flags that name a log and its items, and say how to read them."""

import io
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tidemem.replay.readers.reading import (
    DATE_FORMATS,
    DEFAULT_REJECT_SHARE,
    ITEM_FIELDS,
    LOG_FIELDS,
)


def files(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "log",
        metavar="LOG",
        type=Path,
        nargs="+",
        help="CSV, JSON, xlsx or Parquet; or an archive or a folder of them",
    )
    add(
        "--items",
        metavar="FILE",
        type=Path,
        action="append",
        help="item metadata, in the same forms (default: any that lies with the log)",
    )
    add = command.add_argument_group("reading, where the content does not tell").add_argument
    add(
        "--columns",
        metavar="FIELD=COLUMN,...",
        type=_columns(LOG_FIELDS),
        default={},
        help="as in user_id=Customer,timestamp=3; with no header, the fields in order",
    )
    add(
        "--item-columns",
        metavar="FIELD=COLUMN,...",
        type=_columns(ITEM_FIELDS),
        default={},
        help="the same, for the items",
    )
    add(
        "--date-format",
        metavar="FORMAT",
        type=_date_format,
        help=f"{', '.join(DATE_FORMATS)}, or a pattern such as '%%d.%%m.%%Y %%H:%%M'",
    )
    add(
        "--timezone",
        metavar="ZONE",
        type=_zone,
        default=UTC,
        help="of times that name none, such as Europe/Berlin or +05:30 (default: UTC)",
    )
    add("--encoding", metavar="NAME", type=_encoding, help="of text that is not UTF-8: cp1251")
    add("--separator", metavar="CHARACTER", type=_separator, help="if not , ; | tab or space")
    add("--no-quotes", action="store_true", help="a quote never hides a separator or a line end")
    add(
        "--member",
        metavar="PATTERN",
        action="append",
        default=[],
        help="of a folder, archive or workbook, read only what matches, such as '2024-*.csv'",
    )
    add(
        "--query",
        metavar="SQL",
        help="make the log by a SELECT in DuckDB's SQL, over `log` or each file by its name",
    )
    add("--rejects", metavar="FILE", type=Path, help="list rejected rows here (default: the cache)")
    add(
        "--max-rejects",
        metavar="SHARE",
        type=_share,
        help=f"stop if more of the rows are rejected (default: {DEFAULT_REJECT_SHARE:.0%}%)",
    )


def only_logged_items(add: Callable[..., object]) -> None:
    add(
        "--only-logged-items",
        action="store_true",
        help="leave out of the catalogue the items that the log never mentions",
    )


def _columns(fields: Sequence[str]) -> Callable[[str], dict[str, str]]:
    def columns(text: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for position, part in enumerate(text.split(","), 1):
            field, is_named, column = map(str.strip, part.partition("="))
            if field in ("", "-") and not is_named:
                continue
            if field not in fields:
                raise ArgumentTypeError(
                    f"{field!r} is not one of {', '.join(fields)}; write FIELD=COLUMN, or the "
                    "fields in order with - for a column to leave out"
                )
            if field in found:
                raise ArgumentTypeError(f"{field} is given twice")
            found[field] = column if is_named else str(position)
        return found

    return columns


def _date_format(text: str) -> str:
    if text in DATE_FORMATS:
        return text
    example = datetime(2024, 11, 23, tzinfo=UTC)
    with suppress(ValueError, re.error):
        again = datetime.strptime(f"{example:{text}}", text).replace(tzinfo=UTC)
        if again == example and "%Z" not in text:  # which strptime matches, and then ignores
            return text
    raise ArgumentTypeError(
        f"{text!r} is not one of {', '.join(DATE_FORMATS)}, or a strptime pattern with a year, "
        "a month and a day, such as '%d/%m/%Y %H:%M'"
    )


def _zone(text: str) -> tzinfo:
    if text.upper() == "UTC":
        return UTC
    try:
        if offset := re.fullmatch(r"(?:UTC|GMT)?([+-]\d\d(:?\d\d)?)", text):
            return datetime.fromisoformat(f"2000-01-01T00:00{offset[1]}").tzinfo or UTC
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ArgumentTypeError(
            f"{text!r} is not a time zone, such as America/New_York, +05:30 or UTC-08:00"
        ) from None


def _encoding(text: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), text)
    except (LookupError, ValueError):
        raise ArgumentTypeError(f"{text!r} is not an encoding, such as cp1251 or gbk") from None
    return text


def _separator(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or text in '"\r\n':
        raise ArgumentTypeError(f"{text!r} is not one character, 'tab' or 'space'")
    return text


def _share(text: str) -> float:
    if match := re.fullmatch(r"([0-9]*\.?[0-9]+)(%?)", text):
        share = float(match[1]) / (100 if match[2] else 1)
        if share <= 1 and text != "1":  # which could mean one row, 1% or all
            return share
    raise ArgumentTypeError(f"{text!r} is not a share, such as 10%, 0.1 or 0")

"""Turn loose fields into records. Log rows and wire records share these rules."""

import math
import re
import reprlib
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, get_type_hints
from uuid import UUID

from tidemem.schemas.attributes import OnLostField, parse_attributes
from tidemem.schemas.dates import date_readings, parse_date
from tidemem.schemas.errors import NoIdError, RecordError
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.limits import ID_CHARACTERS, KIND_CHARACTERS, TEXT_CHARACTERS, Limits
from tidemem.schemas.literals import written_list
from tidemem.schemas.names import FLAGS, KIND_BY_NAME, NO_ID, NO_TEXT, STOCK_WORDS, fold
from tidemem.schemas.prices import parse_price
from tidemem.schemas.wire import (
    ITEM_VALUES,
    NOT_GIVEN,
    PURCHASE,
    Interaction,
    Item,
    Preference,
    attribute_slot,
)

Fields = Mapping[str, Any]
_Parser = Callable[[object, str], object]  # of a value and its field's name

MILLISECONDS_FROM = 1e11
PER_SECOND = {"microseconds": 10**6, "nanoseconds": 10**9}
EARLY_SECONDS = 1e8  # 1973
THUMBS = {True: 5.0, False: 1.0}

_EXACT_FLOATS = 2**53
_UUID_BYTES = 16
_LARGEST_AMOUNT = 1e15
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d++)([eE][+-]?\d++)?", re.ASCII)
# After a short number, three digits could be thousands.
_DECIMAL_COMMA = re.compile(r"-?\d++,(\d{1,2}|\d{4,})|(0|\d{4,}+),\d{3}", re.ASCII)
_GROUPED = re.compile(r"\d{1,3}([,.' \xa0\u202f])\d{3}(\1\d{3}){2,5}", re.ASCII)
_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789.,+-"} | {0x2212: ord("-")}
# Also as accountants write it: (2), or 2-
_NEGATIVE = re.compile(r"[-\u2212\u2013(] ?[0.,]*+[1-9].*|[0.,]*+[1-9][\d.,]*+ ?-")
_PATH_STEP = re.compile(r"(?<=\s)[>\u203a»]++(?=\s)|(?<=[^\W\d])>++(?=[^\W\d])")
_AND = re.compile(r"&|\band\b")
_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "-"}


def ignore_lost_field(field: str, error: RecordError) -> None:
    """Ignore a lost field. This is the `OnLostField` of a caller that reports none."""


def parse_interaction(fields: Fields, lose: OnLostField = ignore_lost_field) -> Interaction:
    user_id = parse_real_id(fields.get("user_id"), "user_id")
    item_id = parse_real_id(fields.get("item_id"), "item_id")
    timestamp = parse_time(fields.get("timestamp"), "timestamp")
    given = {name: value for name, value in fields.items() if value is not None}
    rating = parse_rating(given["rating"]) if "rating" in given else None
    if rating is None and "thumb" in given:
        rating = parse_thumb(given["thumb"])
    kind = parse_kind(given.get("kind"))
    if kind in (None, PURCHASE) and "label" in given and is_unchosen(given["label"]):
        kind = "impression"
    if kind in (None, PURCHASE) and "quantity" in given and is_negative(given["quantity"]):
        kind = "cancel"
    try:
        value = parse_revenue(given["value"]) if "value" in given else None
    except RecordError as error:
        lose("value", error)
        value = None
    return Interaction(
        user_id,
        item_id,
        timestamp,
        parse_optional_id(given.get("event_id"), "event_id")
        or derived_id(user_id, item_id, timestamp, kind),
        rating,
        parse_text(given["text"], "text") if "text" in given else None,
        kind,
        parse_optional_id(given.get("list_id"), "list_id"),
        value,
    )


def parse_thumb(value: object) -> float | None:
    return None if (is_up := parse_flag(value, "thumb")) is None else THUMBS[is_up]


def is_unchosen(label: object) -> bool:
    number = parse_number(label)
    return parse_flag(label, "label") is False if number is None else number <= 0


def is_negative(quantity: object) -> bool:
    is_plain = isinstance(quantity, str | int | float | Decimal)
    return is_plain and _NEGATIVE.fullmatch(str(quantity).strip()) is not None


def parse_revenue(value: object) -> float | None:
    """Parse an amount, which may be negative, as a refund's is."""
    try:
        number = parse_number(value)
        amount = number if number is not None and math.isfinite(number) else parse_price(value)
    except RecordError:
        amount = math.inf
    if amount is not None and abs(amount) >= _LARGEST_AMOUNT:
        raise wrong("value", value, f"an amount such as 12.99, below {_LARGEST_AMOUNT:g}")
    return amount


def derived_id(user_id: str, item_id: str, timestamp: float, kind: str | None) -> str:
    """Return the id of an event that was given none. A purchase has that of no kind."""
    parts = (user_id, item_id, round(timestamp * 1e6))
    return stable_id(*parts) if kind in (None, PURCHASE) else stable_id(*parts, kind)


def parse_optional_id(value: object, field: str) -> str | None:
    return None if _is_no_id(value) else parse_id(value, field)


def parse_kind(value: object) -> str | None:
    """Return the built-in kind that the value spells, or else the value in snake case."""
    if value is None or _is_no_id(value) or not (kind := parse_text(value, "kind")):
        return None
    if len(kind) > KIND_CHARACTERS:
        raise RecordError(f"kind has {len(kind):,} characters; the limit is {KIND_CHARACTERS}")
    return KIND_BY_NAME.get(fold(kind)) or sys.intern(re.sub(r"[\s-]+", "_", kind.casefold()))


def parse_item(fields: Fields, lose: OnLostField = ignore_lost_field) -> Item:
    """Parse an item. A bad number or attribute costs only itself, unless the record is partial."""
    item_id = parse_real_id(fields.get("item_id"), "item_id")
    if parse_flag(fields.get("deleted"), "deleted"):
        return removed_item(item_id)
    if is_partial := parse_flag(fields.get("partial"), "partial"):
        lose = _refuse
    values, dates = dict[str, Any](), dict[str, float]()
    for name, parse in _ITEM_PARSERS.items():
        try:
            values[name] = parse(fields.get(name), name)
        except RecordError as error:
            if _ITEM_TYPES[name] != float | None:
                raise
            lose(name, error)
            dates[name] = NOT_GIVEN
    updated_at = fields.get("updated_at")
    attributes = parse_attributes(fields.get("attributes"), lose)
    given = [name for name in fields if name in ("item_id", "updated_at", *ITEM_VALUES)]
    if fields.get("attributes") is not None:
        given.remove("attributes")
    return Item(
        item_id,
        updated_at=None if _is_no_id(updated_at) else parse_time(updated_at, "updated_at"),
        partial=(*given, *map(attribute_slot, attributes)) if is_partial else (),
        attributes={name: value for name, value in attributes.items() if value is not None},
        dates=dates,
        **values,
    )


def removed_item(item_id: str) -> Item:
    """Return the bare row that a removed item keeps: its events alone would bring it back."""
    return Item(item_id, available=False)


def _refuse(field: str, error: RecordError) -> None:
    raise error if str(error).startswith(field) else RecordError(f"{field}: {error}")


def parse_preference(fields: Fields) -> Preference:
    text, remove = (parse_text(fields.get(name), name) for name in ("text", "remove"))
    guest = fields.get("merge_from")
    guest_id = None if is_blank(guest) else parse_real_id(guest, "merge_from")
    if sum(map(bool, (text, remove, guest_id))) != 1:
        raise RecordError(
            "a preference takes either text to state, or remove with a note's id, "
            "or merge_from with a guest's id"
        )
    user_id = parse_real_id(fields.get("user_id"), "user_id")
    timestamp = parse_time(fields.get("timestamp"), "timestamp")
    return Preference(user_id, timestamp, text, remove, guest_id)


def parse_id(value: object, field: str) -> str:
    if type(value) is str and value.isascii() and value.strip():  # nearly all, and so done first
        return sys.intern(value)
    if is_blank(value):
        raise RecordError(f"{field} is missing")
    if isinstance(value, str) or type(value) in (int, UUID) or _is_whole_decimal(value):
        # Ids recur in every table; interned, each is held once.
        return sys.intern(_encodable(str(value), field))
    if isinstance(value, bytes):  # from Parquet
        with suppress(UnicodeDecodeError):
            return parse_id(value.decode(), field)
        return str(UUID(bytes=value)) if len(value) == _UUID_BYTES else value.hex()
    if isinstance(value, float) and value.is_integer():  # pandas does so to a column with a gap
        if abs(value) < _EXACT_FLOATS:
            return sys.intern(str(int(value)))
        raise wrong(field, value, "text, since a float of this size has lost digits")
    raise wrong(field, value, "text or a whole number")


def check_id(id_: str | None, field: str, longest: int = ID_CHARACTERS) -> str | None:
    """Return the id, unless it has more than `longest` characters."""
    if id_ and len(id_) > longest:
        raise RecordError(f"{field} has {len(id_):,} characters; the limit is {longest}")
    return id_


def check_ids(record: object, limits: Limits | None) -> None:
    """Refuse a record with an id that is longer than the limit, if there is one."""
    for field in ("user_id", "item_id", "event_id", "request_id", "list_id", "merge_from"):
        if limits:
            check_id(getattr(record, field, None), field, limits.id_characters)


def parse_real_id(value: object, field: str) -> str:
    """Parse a user's or an item's id, refusing what exports write in place of none."""
    if _is_no_id(value):
        if not is_blank(value):
            raise NoIdError(f"{field} is the placeholder {str(value).strip()!r}")
        # A guest has no id, but an event with no item is a fault.
        raise (NoIdError if field == "user_id" else RecordError)(f"{field} is missing")
    return parse_id(value, field)


def parse_time(value: object, field: str) -> float:
    """Return Unix seconds from seconds, milliseconds or a date. A time with no zone is UTC."""
    if type(value) is int and 0 <= value < MILLISECONDS_FROM:
        return float(value)
    if is_blank(value):
        raise RecordError(f"{field} is missing")
    seconds = parse_number(value)
    if seconds is None:
        seconds = _moment(value, field).timestamp()
    elif seconds >= MILLISECONDS_FROM:
        seconds /= 1000
    if not 0 <= seconds < MILLISECONDS_FROM:
        shown = str(value)[:19] if isinstance(value, date) else value
        raise wrong(field, shown, "a time from 1970 on, in Unix seconds or milliseconds")
    return seconds + 0.0  # never -0.0


def fine_unit(number: float) -> str | None:
    """Return the unit of a Unix time that is too large for milliseconds."""
    if not 1e14 <= number < 1e19:
        return None
    return "microseconds" if number < 1e16 else "nanoseconds" if number >= 1e17 else None


def _moment(value: object, field: str) -> datetime:
    text = value.isoformat() if isinstance(value, date) else value
    if isinstance(text, str) and (moment := parse_date(text)):
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    expected = "Unix seconds, milliseconds or ISO 8601, such as 2024-01-31T09:30:00Z"
    if isinstance(text, str) and date_readings(text):
        expected += ", since the order of day and month is never guessed"
    raise wrong(field, value, expected)


def parse_number(value: object) -> float | None:
    """Return the number, which may be written as `4,5` or `1,000,000`; None if it is no number."""
    if isinstance(value, str):
        text = (value if value.isascii() else value.translate(_FULL_WIDTH)).strip()
        if _NUMBER.fullmatch(text):
            return float(text)
        if _DECIMAL_COMMA.fullmatch(text):
            return float(text.replace(",", "."))
        grouped = _GROUPED.fullmatch(text)
        return float(text.replace(grouped[1], "")) if grouped else None
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    return None


def parse_optional_number(value: object, field: str) -> float | None:
    """Parse a finite number. A blank, or a placeholder such as `NULL`, is none."""
    if is_blank(value) or (isinstance(value, str) and value.strip().lower() in _NO_NUMBER):
        return None
    if (number := parse_number(value)) is None or math.isinf(number):
        raise wrong(field, value, "a number")
    return None if math.isnan(number) else number


def parse_rating(value: object) -> float | None:
    """Parse a number, of which 0 is none, or a thumb such as `true`."""
    try:
        return parse_optional_number(value, "rating") or None
    except RecordError:
        if (thumb := _spelled_flag(value)) is None:
            raise
        return THUMBS[thumb]


def parse_text(value: object, field: str) -> str | None:
    if isinstance(value, str):
        text = _encodable(value, field).strip()
        return None if text in NO_TEXT else text
    if is_blank(value):
        return None
    if type(value) in (int, float):
        return str(value)
    if isinstance(value, bytes):
        return parse_text(value.decode(errors="surrogateescape"), field)
    if isinstance(value, list | tuple) and not any(isinstance(p, list | tuple) for p in value):
        return " ".join(filter(None, (parse_text(part, field) for part in value))) or None
    raise wrong(field, value, "text")


def _brand(value: object, field: str) -> str | None:
    brand = parse_text(value, field)
    return None if brand and brand.lower() == "unknown" else brand


def _categories(value: object) -> tuple[str, ...]:
    """Parse categories from a list, a list of lists, or text with `|` or commas between paths."""
    if isinstance(value, str):
        listed = written_list(_encodable(value, "categories"))
        value = _paths(value) if listed is None else listed
    paths = (parse_text(path, "categories") for inner in as_list(value) for path in as_list(inner))
    names = (name for path in paths if path for name in split_path(path))
    return tuple(dict.fromkeys(sys.intern(name) for name in names if name not in NO_TEXT))


def _paths(text: str) -> list[str]:
    if "|" in text:
        return text.split("|")
    if len(steps := split_path(text)) == 1:
        return text.split(",")
    # Among paths, a comma may be part of a name, as in `Food, Beverages & Tobacco`.
    halves = ((step, step.partition(",")[2]) for step in steps)
    return [n for step, rest in halves for n in ([step] if _AND.search(rest) else step.split(","))]


def split_path(path: str) -> list[str]:
    """Return a category's path as names, from broad to narrow.

    >>> split_path("Home > Kitchen>Pots"), split_path("TVs >50 in")
    (['Home', 'Kitchen', 'Pots'], ['TVs >50 in'])
    """
    return [name for step in _PATH_STEP.split(path) if (name := step.strip())]


def as_written(cell: object) -> object:
    """Return the cell, as a list if pandas wrote a list of texts there."""
    values = written_list(cell) if isinstance(cell, str) else None
    is_list = values is not None and all(isinstance(value, str | list) for value in values)
    return values if is_list else cell


def as_list(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def parse_flag(value: object, field: str) -> bool | None:
    """Parse `true`, `t`, `1.0`, `in stock` and their like. A blank is neither true nor false."""
    if _is_no_id(value):
        return None
    if (number := parse_number(value)) in (0, 1):
        return number == 1
    if (flag := _spelled_flag(value)) is None:
        raise wrong(field, value, "true or false")
    return flag


def parse_available(value: object) -> bool:
    """Parse a flag, a count of stock, or a shop's words for either. A blank means available."""
    if not _is_no_id(value) and (count := parse_number(value)) is not None:
        return count > 0
    if isinstance(value, str) and (words := STOCK_WORDS.search(fold(value))):
        return not words["none"]
    return parse_flag(value, "available") is not False


def _spelled_flag(value: object) -> bool | None:
    return FLAGS.get(fold(str(value))) if isinstance(value, str | bool) else None


def _encodable(text: str, field: str) -> str:
    if len(text) > TEXT_CHARACTERS:
        raise RecordError(f"{field} has {len(text):,} characters; the limit is {TEXT_CHARACTERS:,}")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise RecordError(f"{field} is not valid UTF-8") from None
    return text


def _is_whole_decimal(value: object) -> bool:
    """Return whether the value is a decimal with no fraction, as warehouses export integers."""
    return isinstance(value, Decimal) and value.as_tuple().exponent == 0


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_no_id(value: object) -> bool:
    return value.strip() in NO_ID if isinstance(value, str) else is_blank(value)


def wrong(field: str, value: object, expected: str) -> RecordError:
    """Return the error for a field whose value is not what was expected."""
    return RecordError(f"{field} is {reprlib.repr(value)}; expected {expected}")


# An item's field is parsed as its type says, unless it has a parser of its own.
_BY_TYPE: dict[object, _Parser] = {str | None: parse_text, float | None: parse_optional_number}
_BY_NAME: dict[str, _Parser] = {
    "brand": _brand,
    "categories": lambda value, _: _categories(value),
    "available": lambda value, _: parse_available(value),
    "price": lambda value, _: parse_price(value),
}
_ITEM_TYPES = get_type_hints(Item)
_ITEM_PARSERS = {
    name: _BY_NAME.get(name) or _BY_TYPE[_ITEM_TYPES[name]]
    for name in ITEM_VALUES
    if name != "attributes"
}

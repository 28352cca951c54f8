"""An item's attributes: names, each with a text, a number, a flag or a list of them."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import date, time
from decimal import Decimal

import msgspec

from tidemem.schemas.errors import RecordError
from tidemem.schemas.limits import (
    ATTRIBUTE_BYTES,
    ATTRIBUTE_CHARACTERS,
    ATTRIBUTE_DEPTH,
    ATTRIBUTES,
)
from tidemem.schemas.names import NO_TEXT

Scalar = str | bool | int | float
Attribute = Scalar | tuple[Scalar, ...]
OnLostField = Callable[[str, RecordError], None]  # is told of a field that a record is kept without

LIMIT = f"an item may have {ATTRIBUTES} attributes, of {ATTRIBUTE_BYTES // 1024} KiB in all"

_WORD_GAP = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def parse_attributes(given: object, lose: OnLostField) -> dict[str, Attribute | None]:
    """Parse an object of attributes, in which None stands for one that has no value.

    Nested objects are flattened, as in `Ambience.casual`. What is bad or past a limit is left out.
    """
    if not isinstance(given, Mapping):
        if given is not None:
            lose("attributes", RecordError('expected an object, such as {"size": ["M", "L"]}'))
        return {}
    found: dict[str, tuple[str, Attribute | None]] = {}
    room = ATTRIBUTE_BYTES
    for name, value in _flattened(given, "", ATTRIBUTE_DEPTH):
        try:
            parsed = _text(name), _attribute(value)
            if not name or name.casefold() in found:
                raise RecordError("its name is empty, or is given twice")
            if (room := room - len(msgspec.json.encode(parsed))) < 0 or len(found) == ATTRIBUTES:
                lose("attributes", RecordError(f"{LIMIT}; the rest are left out"))
                break
            found[name.casefold()] = parsed
        except RecordError as error:
            lose("attributes", RecordError(f"{name[:80]!r} is left out, since {error}"))
    return dict(found.values())


def is_within_limits(attributes: Mapping[str, Attribute]) -> bool:
    return len(attributes) <= ATTRIBUTES and len(msgspec.json.encode(attributes)) <= ATTRIBUTE_BYTES


def spaced(name: str) -> str:
    """Return a name as words.

    >>> spaced("OutdoorSeating"), spaced("Ambience.late_night")
    ('outdoor seating', 'ambience late night')
    """
    return " ".join(_WORD_GAP.sub(" ", name).casefold().split())


def _flattened(
    given: Mapping[object, object], prefix: str, depth: int
) -> Iterator[tuple[str, object]]:
    for key, value in given.items():
        name = prefix + " ".join(str(key).split())
        if isinstance(value, Mapping) and depth > 1:
            yield from _flattened(value, f"{name}.", depth - 1)
        else:
            yield name, value


def _attribute(value: object) -> Attribute | None:
    if not isinstance(value, list | tuple):
        return _scalar(value)
    return tuple(scalar for scalar in map(_scalar, value) if scalar is not None) or None


def _scalar(value: object) -> Scalar | None:
    if isinstance(value, str):
        return None if value.strip() in NO_TEXT else _text(value.strip())
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, int):
        return value if abs(value) < 2**63 else _text(f"{Decimal(value)}")  # as MessagePack can
    if isinstance(value, date | time):
        return value.isoformat()
    if value is not None:
        raise RecordError("it is not a text, a number, a flag or a list of them")
    return None


def _text(text: str) -> str:
    if len(text) > ATTRIBUTE_CHARACTERS:
        raise RecordError(f"it has {len(text):,} characters; the limit is {ATTRIBUTE_CHARACTERS}")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise RecordError("it is not valid UTF-8")
    return sys.intern(text)  # most recur across a catalogue

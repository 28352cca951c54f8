"""Which of an items file's other columns are attributes, and what their cells hold."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from tidemem.schemas.attributes import spaced
from tidemem.schemas.errors import RecordError
from tidemem.schemas.limits import ATTRIBUTE_CHARACTERS, ATTRIBUTE_DEPTH
from tidemem.schemas.literals import parse_json, parse_python, written_list
from tidemem.schemas.names import NO_ID, fold
from tidemem.schemas.parsing import Fields

_IDS = "id uuid guid asin isbn sku upc ean gtin mpn barcode handle slug index idx unnamed"
_MEDIA = "url uri link href image img thumb thumbnail photo picture video html embedding vector"
# What users did later, which a replay must not know in advance.
_OUTCOMES = (
    "rating review star score metascore rank ranking vote like view click play playtime download "
    "sold popularity popular bestseller trending count also bought similar related sentiment "
    "positive negative owner member favorite follower shelves revenue order purchase updated "
    "modified recommendation"
)
# Reasons may name an attribute to a shopper.
_PRIVATE = "cost margin profit supplier email phone password token"
_LEFT_OUT = re.compile(
    rf"\b({'|'.join(f'{_IDS} {_MEDIA} {_OUTCOMES} {_PRIVATE}'.split())})s?\d*\b"
    r"|\bsales\b|\b(no|number|code)$|^[\d ]*$"
)
_HARMLESS = re.compile(
    r"\b((age|content|mpaa|esrb|energy) rating|(thread|unit|page|piece|pack) count|pre order"
    r"|(postal|zip|country|language|currency) code)\b"
)
_URL = re.compile(r"(https?:)?//|www\.|data:\w+/")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)
_BAGS = ("attributes", "details", "properties", "specs")  # whose keys need no prefix
_WORDS = {"true": True, "false": False}


@lru_cache(maxsize=4096)
def is_attribute_name(name: str) -> bool:
    """Return whether the name may be of a fact about an item: no id, link or outcome."""
    return not (name.startswith("_") or _LEFT_OUT.search(_HARMLESS.sub("x", spaced(name))))


def attribute_columns(names: Iterable[str], sample: Sequence[Fields]) -> list[str]:
    """Return the columns whose names, and most of whose values, suit an attribute."""

    def suits(name: str) -> bool:
        values = [v for row in sample if (v := _value(row.get(name), name)) not in (None, [])]
        return 2 * sum(map(_suits, values)) >= len(values)

    return [n for n in names if fold(n) == "attributes" or (is_attribute_name(n) and suits(n))]


def attributes_of(row: Fields, columns: Iterable[str], *, is_text: bool) -> dict[str, object]:
    """Return the columns' cells by name. With `is_text`, numbers and flags are written as text."""
    found: dict[str, object] = {}
    for column in columns:
        cell = row.get(column)
        is_own = fold(column) == "attributes"  # so meant, whatever its keys are called
        value = _value(cell, column, is_text=is_text, is_filtered=not is_own)
        if isinstance(value, dict) and fold(column) in _BAGS:
            found |= value
        elif value not in (None, []):
            found[column.partition(":token")[0].partition(":float")[0]] = value
    return found


def _suits(value: object) -> bool:
    if isinstance(value, list):
        return any(not isinstance(part, list | dict) and _suits(part) for part in value)
    return not isinstance(value, bytes) and not (
        isinstance(value, str) and (len(value) > ATTRIBUTE_CHARACTERS or _URL.match(value))
    )


def _value(
    cell: object, name: str, depth: int = 0, *, is_text: bool = False, is_filtered: bool = True
) -> object:
    if isinstance(cell, list) and cell and all(isinstance(pair, tuple) for pair in cell):
        cell = dict(cell)  # a map in Parquet
    if isinstance(cell, str):
        cell = _written(cell.strip(), name, is_text=is_text)
    if not isinstance(cell, Mapping) or depth > ATTRIBUTE_DEPTH:
        return cell
    keys = {str(key).strip(" \n:\u200e\u200f"): value for key, value in cell.items()}
    return {
        # Yelp's values are all written by Python's `repr`, and Amazon's are all text.
        key: _value(value, key, depth + 1, is_text=True, is_filtered=is_filtered)
        for key, value in keys.items()
        if not is_filtered or (is_attribute_name(key) and _suits(value))
    }


def _written(text: str, name: str, *, is_text: bool) -> object:
    """Return the object, list, flag or number that the text spells, or else the text."""
    if text in NO_ID:
        return None
    if re.fullmatch(r"\{.*\}|u?'.*'", text, re.DOTALL):
        for parse in (parse_json, parse_python):
            with suppress(RecordError):
                return value if isinstance(value := parse(text), dict | str) else text
    if (listed := written_list(text)) is not None:
        return listed
    if name.endswith(":token_seq"):
        return text.split()
    if (is_text and "|" in text) or fold(name) in ("tags", "keywords"):
        return text.split("|" if "|" in text else ",")
    if is_text and (number := _NUMBER.fullmatch(text)):
        return float(text) if number[2] else int(text)
    return _WORDS.get(text.lower(), text)

"""Reads items from their own files, or from a log that describes them."""

import html
import re
import time
from collections.abc import Iterable, Iterator
from functools import cache, partial
from html.entities import html5
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from tidemem.replay.readers.attributes import attributes_of
from tidemem.replay.readers.batches import Errors, Pick, RowBatch, joined, values_of
from tidemem.replay.readers.reports import FileReport
from tidemem.replay.readers.sources import readable
from tidemem.replay.readers.tables import InputTable
from tidemem.replay.readers.times import TimeParser
from tidemem.schemas.attributes import OnLostField
from tidemem.schemas.errors import RecordError
from tidemem.schemas.limits import ATTRIBUTE_CHARACTERS
from tidemem.schemas.names import NO_ID
from tidemem.schemas.parsing import (
    Fields,
    as_list,
    as_written,
    check_id,
    parse_available,
    parse_flag,
    parse_item,
    parse_text,
)
from tidemem.schemas.prices import parse_price
from tidemem.schemas.settings import DAY
from tidemem.schemas.wire import ITEM_VALUES, Item, attribute_slot

_FIELDS = (*(field for field in ITEM_VALUES if field != "attributes"), "deleted", "partial")
_TEXTS = ("title", "brand", "description")
_TAG = re.compile(r"</?[a-zA-Z][^<>]{0,200}>")
_ENTITY = re.compile(r"&(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[a-zA-Z0-9]{2,31};)")
_SCRIPT = re.compile(r"\bvar \w+ ?=|\bfunction ?\(\w*\) ?\{|\.getTime\(\)")
_BYLINE_END = re.compile(
    r"\b(?:Format|Rated):|\((?:Author|Artist|Actor|Director|Editor|Composer|Performer|Narrator"
    r"|Illustrator|Translator|Conductor|Orchestra|Creator|Contributor)\b"
)
_SCRAPED_CHARACTERS = 1000
_NO_GENRES = "(no genres listed)"


def read_items(table: InputTable, times: TimeParser, report: FileReport) -> Iterator[Item]:
    with readable(name := table.source.name):
        for batch in table.batches():
            errors = Errors()
            seconds = times.seconds(table.cells(batch, "updated_at"), errors).to_pylist()
            for at, (row, updated_at) in enumerate(zip(batch.fields(), seconds, strict=True)):
                lose = partial(report.lose, name, batch.lines[at])
                if (updated_at or 0) > time.time() + DAY:  # no later row could replace this one
                    lose("updated_at", RecordError("it is in the future"))
                    updated_at = None
                try:
                    if at not in errors:
                        yield _item(row, table, lose, updated_at)
                except RecordError as error:
                    errors[at] = error
            report.count(name, batch, errors)


def items_in_log(
    table: InputTable, batch: RowBatch, events: pa.Table, report: FileReport
) -> Iterator[Item]:
    """Yield the events' items, each as the last of its rows that has a title describes it."""
    titles = values_of(table.cells(batch, "title"))
    pairs = zip(events["item_id"].to_pylist(), events["place"].to_pylist(), strict=True)
    last = [*{item_id: at for item_id, at in pairs if titles[at]}.values()]
    for at, row in zip(last, batch.fields(last), strict=True):
        lose = partial(report.lose, table.source.name, batch.lines[at])
        try:
            yield _item(row, table, lose)
        except RecordError as error:
            lose("item's description", error)


def latest_items(records: Iterable[tuple[Item, InputTable]]) -> list[Item]:
    """Return each item as it stands at last. A later file replaces only the fields that it has."""
    latest: dict[str, Item] = {}
    lacking = cache(lambda table: set(ITEM_VALUES).difference(table.columns.found))
    blank, first = Item(""), None
    for item, table in records:
        first = first or table
        if (earlier := latest.get(item.item_id)) and table is not first and not item.partial:
            kept = {f for f in lacking(table) if getattr(item, f) == getattr(blank, f)}
            given = (field for field in ITEM_VALUES if field not in {*kept, "attributes"})
            item = replace(item, partial=("item_id", *given, *map(attribute_slot, item.attributes)))
        latest[item.item_id] = item.applied_to(earlier)
    return [replace(latest[item_id], dates={}) for item_id in sorted(latest)]


def _item(
    row: Fields, table: InputTable, lose: OnLostField, updated_at: float | None = None
) -> Item:
    """Return the row's item, without any bad price, stock flag or attribute. `lose` is told."""
    picks, layout = table.columns.picks, table.columns.layout
    fields = {field: _value(row, picks[field]) for field in _FIELDS if picks.get(field)}
    categories = fields.get("categories")
    if layout.genres and isinstance(categories, list):
        categories = [
            name for name, on in zip(layout.genres, categories, strict=False) if on == "1"
        ]
    elif isinstance(categories, str) and str(picks["categories"][0]).endswith(":token_seq"):
        categories = _tokens(categories)
    names, is_text = table.columns.attributes_in(row), layout.is_text or table.source.separator
    attributes = fields["attributes"] = attributes_of(row, names, is_text=bool(is_text))
    if layout.is_scraped:
        fields |= {field: _without_markup(fields.get(field)) for field in _TEXTS}
        stated = attributes.pop("Brand", None)
        fields["brand"] = _maker(fields["brand"]) or (stated if isinstance(stated, str) else None)
        for name in attributes.keys() & layout.attributes:  # the description has the long ones
            texts = map(_without_markup, as_list(attributes[name]))
            attributes[name] = [t for t in texts if len(str(t)) <= ATTRIBUTE_CHARACTERS]
    else:
        fields |= {field: _unescaped(fields.get(field)) for field in _TEXTS}
    categories = _unescaped(categories)
    fields["categories"] = None if categories in (_NO_GENRES, _NO_GENRES.split()) else categories
    price = partial(parse_price, has_decimal_commas=table.source.separator == ";")
    for field, parse in (("price", price), ("available", parse_available)):
        try:
            fields[field] = parse(fields.pop(field, None))
        except RecordError as error:
            lose("stock flag" if field == "available" else field, error)
    key = picks["item_id"][0]
    item_id = row.get(key) if isinstance(key, str) else joined([row.get(name) for name in key])
    if parse_flag(fields.get("partial"), "partial"):  # a blank cell then changes nothing
        given = {field for field in _FIELDS if _value(row, picks.get(field, [])) is not None}
        fields = {f: v for f, v in fields.items() if f in given or f == "attributes"}
    item = parse_item({**fields, "item_id": item_id, "updated_at": updated_at}, lose)
    check_id(item.item_id, "item_id")
    return item


def _value(row: Fields, pick: Pick) -> Any:
    for part in pick:
        value = _cell(row, part) if isinstance(part, str) else _cells(row, part)
        if value not in (None, "", []):
            return value
    return None


def _cells(row: Fields, names: list[str]) -> list[object]:
    return [value for name in names for value in as_list(_cell(row, name))]


def _cell(row: Fields, name: str) -> object:
    cell = row.get(name)
    return None if isinstance(cell, str) and cell.strip() in NO_ID else as_written(cell)


def _tokens(text: str) -> str | list[str]:
    """Split a list as RecBole writes it: words, or quoted names between commas."""
    if re.match(r"""(['"]).*\1$""", text):
        return f"[{text}]"
    return text if re.search(r"[,|\[]", text) else text.split()


def _without_markup(value: object) -> object:
    """Return a scraped text's words, or none if it is a page's script."""
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        value = " ".join(part for part in value if not _SCRIPT.search(part))
    if not isinstance(value, str):
        return value
    words = html.unescape(_TAG.sub(" ", value)).split(maxsplit=_SCRAPED_CHARACTERS)
    return None if _SCRIPT.search(value) else " ".join(words)[:_SCRAPED_CHARACTERS]


def _maker(byline: object) -> str | None:
    """Return the first name in a byline, such as `Nora Vale (Author) Format: Kindle Edition`."""
    if not (text := parse_text(byline, "brand")):
        return None
    page = re.fullmatch(r"Visit Amazon's (.+) Page", text)
    return page[1] if page else _BYLINE_END.split(text, maxsplit=1)[0].strip()


def _unescaped(value: object, depth: int = 2) -> object:
    """Return the texts with characters for HTML entities, which exports often keep."""
    if isinstance(value, list) and depth:
        return [_unescaped(part, depth - 1) for part in value]
    return _ENTITY.sub(_character, value) if isinstance(value, str) else value


def _character(entity: re.Match[str]) -> str:
    """Decode a whole entity. `html.unescape` alone would find `&not` in "Pens&notes;"."""
    is_known = entity[1].startswith("#") or entity[1] in html5
    return html.unescape(entity[0]) if is_known else entity[0]

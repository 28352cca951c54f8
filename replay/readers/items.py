"""An item from a row of a file."""

import html
import re
from collections.abc import Callable
from functools import partial
from html.entities import html5
from typing import Any

from tidemem.replay.readers.cells import as_written, joined
from tidemem.replay.readers.events import check_id
from tidemem.replay.readers.layouts import Pick
from tidemem.replay.readers.reading import DESCRIBING
from tidemem.replay.readers.tables import Table
from tidemem.schemas.errors import RecordError
from tidemem.schemas.names import NO_ID
from tidemem.schemas.parsing import Fields, parse_available, parse_item
from tidemem.schemas.prices import parse_price
from tidemem.schemas.wire import Item

_TEXTS = ("title", "brand", "description")
_TAG = re.compile(r"</?[a-zA-Z][^<>]{0,200}>")
_ENTITY = re.compile(r"&(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[a-zA-Z0-9]{2,31};)")
_SCRIPT = re.compile(r"\bvar \w+ ?=|\bfunction ?\(\w*\) ?\{|\.getTime\(\)")
_SCRAPED_CHARACTERS = 1000
_NO_GENRES = "(no genres listed)"


def item_of(
    row: Fields,
    table: Table,
    lose: Callable[[str, RecordError], None],
    updated_at: float | None = None,
) -> Item:
    """Return the row's item. A bad price or stock flag is left out, and passed to `lose`."""
    picks, layout = table.columns.picks, table.columns.layout
    fields = {field: _value(row, picks[field]) for field in DESCRIBING if picks.get(field)}
    categories = fields.get("categories")
    if layout.genres and isinstance(categories, list):
        categories = [
            name for name, on in zip(layout.genres, categories, strict=False) if on == "1"
        ]
    elif isinstance(categories, str) and str(picks["categories"][0]).endswith(":token_seq"):
        categories = _tokens(categories)
    if layout.is_scraped:
        fields |= {field: _without_markup(fields.get(field)) for field in _TEXTS}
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
    item = parse_item({**fields, "item_id": item_id, "updated_at": updated_at})
    check_id(item.item_id)
    return item


def _value(row: Fields, pick: Pick) -> Any:
    for part in pick:
        value = _cell(row, part) if isinstance(part, str) else [_cell(row, name) for name in part]
        if value not in (None, "", []):
            return value
    return None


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


def _unescaped(value: object, depth: int = 2) -> object:
    """Return the texts with characters for HTML entities, which exports often keep."""
    if isinstance(value, list) and depth:
        return [_unescaped(part, depth - 1) for part in value]
    return _ENTITY.sub(_character, value) if isinstance(value, str) else value


def _character(entity: re.Match[str]) -> str:
    """Only whole names are read: `html.unescape` would find `&not` in "Pens&notes;"."""
    is_known = entity[1].startswith("#") or entity[1] in html5
    return html.unescape(entity[0]) if is_known else entity[0]

"""An item from a row of a file."""

import html
import re
from collections.abc import Callable
from typing import Any

from tidemem.replay.readers.cells import joined
from tidemem.replay.readers.columns import Columns
from tidemem.replay.readers.events import check_id
from tidemem.replay.readers.layouts import Pick
from tidemem.replay.readers.reading import DESCRIBING
from tidemem.schemas.errors import RecordError
from tidemem.schemas.literals import written_list
from tidemem.schemas.parsing import Fields, parse_item
from tidemem.schemas.prices import parse_price
from tidemem.schemas.wire import Item

_TEXTS = ("title", "brand", "description")
_TAG = re.compile(r"</?[a-zA-Z][^<>]{0,200}>")
_SCRIPT = re.compile(r"\bvar \w+ ?=|\bfunction ?\(\w*\) ?\{|\.getTime\(\)")
_SCRAPED_CHARACTERS = 1000
_NO_GENRES = "(no genres listed)"


def item_of(
    row: Fields,
    columns: Columns,
    on_bad_price: Callable[[RecordError], None],
    updated_at: float | None = None,
) -> Item:
    picks, layout = columns.picks, columns.layout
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
        categories = _unescaped(categories)
    fields["categories"] = None if categories in (_NO_GENRES, _NO_GENRES.split()) else categories
    key = picks["item_id"][0]
    item_id = row.get(key) if isinstance(key, str) else joined([row.get(name) for name in key])
    item = parse_item({**fields, "item_id": item_id, "updated_at": updated_at})
    check_id(item.item_id)
    if item.price is None:
        try:
            parse_price(fields.get("price"))
        except RecordError as error:
            on_bad_price(error)
    return item


def _value(row: Fields, pick: Pick) -> Any:
    for part in pick:
        value = _cell(row, part) if isinstance(part, str) else [_cell(row, name) for name in part]
        if value not in (None, "", []):
            return value
    return None


def _cell(row: Fields, name: str) -> Any:
    """Return the cell, as a list if pandas wrote one of texts there."""
    cell = row.get(name)
    values = written_list(cell) if isinstance(cell, str) else None
    is_list = values is not None and all(isinstance(value, str | list) for value in values)
    return values if is_list else cell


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
    if isinstance(value, list) and depth:
        return [_unescaped(part, depth - 1) for part in value]
    return html.unescape(value) if isinstance(value, str) else value

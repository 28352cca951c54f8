"""Finding items by what a person would type."""

import heapq
import unicodedata
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from tidemem.schemas.wire import Item


class FoundItem(Struct, frozen=True):
    item_id: str
    title: str | None
    brand: str | None
    categories: tuple[str, ...]
    price: float | None
    available: bool


def find_items(items: Iterable[Item], text: str, count: int) -> list[FoundItem]:
    """Return the items whose title and id have every word of the text, the closest first."""
    wanted = _folded(text)
    words = wanted.split()

    def has_words(item: Item) -> bool:
        return all(map(_folded(f"{item.title or ''} {item.item_id}").__contains__, words))

    def distance(item: Item) -> tuple[object, ...]:
        name = _folded(item.name)
        is_id = item.item_id == text, _folded(item.item_id) == wanted
        closeness = (*is_id, name == wanted, f" {wanted} " in f" {name} ", wanted in name)
        return (*(not holds for holds in closeness), len(name), item.item_id)

    found = heapq.nsmallest(count, filter(has_words, items), key=distance)
    return [msgspec.convert(item, FoundItem, from_attributes=True) for item in found]


def _folded(text: str) -> str:
    """Return the text in lower case and without accents."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return text.casefold().strip()

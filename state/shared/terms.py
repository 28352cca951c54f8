"""The words that name each item, to find the items that a phrase is about."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from tidemem.schemas.wire import Item

Stems = frozenset[str]

_WORD = re.compile(r"[^\W_]+")
_POSSESSIVE = re.compile(r"['\N{RIGHT SINGLE QUOTATION MARK}]s\b")
_JOINERS = frozenset({"a", "an", "and", "for", "in", "of", "on", "or", "the", "to", "with"})
_NAME_CHARACTERS = 300


@lru_cache(maxsize=1 << 14)
def stems(text: str) -> Stems:
    """Singular and plural share a stem."""
    words = _WORD.findall(_POSSESSIVE.sub("", text.casefold()))
    return frozenset(_stem(word) for word in words if word not in _JOINERS)


def _stem(word: str) -> str:
    if len(word) > 3 and word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    if word.endswith("ie"):
        return word[:-2] + "y"
    return word[:-1] if word.endswith(("che", "she", "sse", "xe", "oe")) else word


class Terms:
    """Sets of item numbers."""

    def __init__(self) -> None:
        self.in_category: defaultdict[Stems, set[int]] = defaultdict(set)
        self.with_category_word: defaultdict[str, set[int]] = defaultdict(set)
        self.with_name_word: defaultdict[str, set[int]] = defaultdict(set)  # title or brand

    def add(self, number: int, item: Item) -> None:
        for items in self._holding(item):
            items.add(number)

    def remove(self, number: int, item: Item) -> None:
        for items in self._holding(item):
            items.discard(number)

    def _holding(self, item: Item) -> Iterator[set[int]]:
        for category in map(stems, item.categories):
            yield self.in_category[category]
            yield from (self.with_category_word[word] for word in category)
        name = f"{(item.title or '')[:_NAME_CHARACTERS]} {item.brand or ''}"
        yield from (self.with_name_word[word] for word in stems(name))

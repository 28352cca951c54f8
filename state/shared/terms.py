"""An inverted index of each item's words, to find the items that a phrase is about."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial, reduce

import numpy as np

from tidemem.schemas.attributes import spaced
from tidemem.schemas.wire import Item
from tidemem.state.arrays import Ints

Stems = frozenset[str]

FREE = "-free"  # ends the term for "gluten-free", "non-stick" or "no-iron"
WORD = re.compile(r"(?:non?-)?[^\W_]+(?:-free\b)?")
SPACED_FREE = re.compile(r"\b([^\W_]+) free\b(?![ -](?:to|range|shipping|delivery|from|of)\b)")

_LACKS = re.compile(r"\b(?:no added|non?|without|free (?:from|of)) (?=[^\W\d])")
_POSSESSIVE = re.compile(r"'s\b")
_ACCENTS = re.compile("[\u0300-\u036f]")
_JOINERS = frozenset({"a", "an", "and", "for", "in", "of", "on", "or", "the", "to", "with"})
_LABEL_CHARACTERS, _TITLE_CHARACTERS, _TEXT_CHARACTERS = 60, 300, 1000
_FLAGS = {"true": True, "yes": True, "false": False, "no": False, "none": False}


def folded(text: str) -> str:
    """Return the text in lower case, with no accents and one kind of apostrophe."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def stems(text: str) -> Stems:
    """Return the terms of a phrase. A singular and its plural share one."""
    return _terms(SPACED_FREE.sub(r"\1-free", folded(text)))


@lru_cache(maxsize=1 << 14)
def _label_terms(label: str) -> Stems:
    return stems(label)


def _terms(plain: str) -> Stems:
    return frozenset(map(stem, set(WORD.findall(_POSSESSIVE.sub("", plain))) - _JOINERS))


def stem(word: str) -> str:
    if "-" in word:
        return stem(word.removesuffix(FREE).rpartition("-")[2]) + FREE
    if len(word) > 3 and word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    if word.endswith("ie"):
        return word[:-2] + "y"
    return word[:-1] if word.endswith(("che", "she", "sse", "xe", "oe")) else word


def _item_terms(text: str) -> Stems:
    """Return a text's terms. "Without parabens" gives paraben-free, and not parabens."""
    return _terms(_LACKS.sub("no-", SPACED_FREE.sub(r"\1-free", folded(text))))


class TermIndex:
    """The numbers of the items that have each key."""

    def __init__(self) -> None:
        self._items: defaultdict[object, array[int]] = defaultdict(partial(array, "i"))

    def of(self, key: object) -> Ints:
        return np.array(self._items.get(key, ()), np.int32)

    def words(self) -> list[str]:
        return [key for key, items in self._items.items() if items and isinstance(key, str)]

    def change(self, number: int, before: frozenset[object], after: frozenset[object]) -> None:
        for key in before - after:
            self._items[key].remove(number)
        for key in after - before:
            self._items[key].append(number)


class Terms:
    """The items' words, indexed by where in an item each occurs.

    A label is a category, a brand, an attribute's value, or the name of a flag that is set.
    """

    def __init__(self) -> None:
        self.categories = TermIndex()  # by all of a category's terms
        self.labels = TermIndex()  # by all of a label's terms
        self.in_category = TermIndex()  # by one term, as are the rest
        self.in_name = TermIndex()  # a title or any label
        self.in_text = TermIndex()  # those, or a description

    def put(self, number: int, earlier: Item | None, item: Item) -> None:
        indexes = (self.categories, self.labels, self.in_category, self.in_name, self.in_text)
        before = _keys(earlier) if earlier else (frozenset[object](),) * len(indexes)
        for index, old, new in zip(indexes, before, _keys(item), strict=True):
            index.change(number, old, new)


def having(words: Iterable[str], index: TermIndex) -> Ints:
    """Return the items that have every one of the words."""
    found = [index.of(word) for word in words] or [np.zeros(0, np.int32)]
    return reduce(partial(np.intersect1d, assume_unique=True), found)


def _keys(item: Item) -> tuple[frozenset[object], ...]:
    values = list(_attribute_texts(item))
    short = (text for text in (item.brand, *values) if text and len(text) <= _LABEL_CHARACTERS)
    categories = frozenset(map(_label_terms, item.categories))
    labels = categories.union(map(_label_terms, short))
    names = _item_terms((item.title or "")[:_TITLE_CHARACTERS]).union(*labels)
    long = (text for text in (item.description, *values) if text)
    text = _item_terms(". ".join(text[:_TEXT_CHARACTERS] for text in long))
    return categories, labels, frozenset[str]().union(*categories), names, names | text


def _attribute_texts(item: Item) -> Iterator[str]:
    for name, given in item.attributes.items():
        for value in given if isinstance(given, tuple) else (given,):
            if (is_set := _FLAGS.get(str(value).casefold())) is None and isinstance(value, str):
                yield value
            elif is_set:
                yield spaced(name.rpartition(".")[2])

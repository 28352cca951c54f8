"""The words of items' about notes, indexed from both ends."""

import re
from typing import NamedTuple

import numpy as np

from tidemem.schemas.hashing import Hashes
from tidemem.state.adjacency import EDGE, Adjacency, Edges
from tidemem.state.arrays import Ints, Numbering, grown
from tidemem.state.vectors import Floats

WORDS_PER_ITEM = 16

_WORD = re.compile(r"[^\W_]{2,30}")


def words_of(text: str) -> list[str]:
    """The first few distinct ones."""
    return list(dict.fromkeys(_WORD.findall(text.casefold())))[:WORDS_PER_ITEM]


class Words(NamedTuple):
    """`Keywords` as compiled code takes it. Words are numbered from 1."""

    of_item: Ints  # each row ends in zeros
    items_with: Edges
    weights: Floats  # by word: the square of its rarity
    scales: Floats  # by item: what makes the rarities of its words a unit vector


class Keywords:
    def __init__(self) -> None:
        self._of_item = np.zeros((0, WORDS_PER_ITEM), np.int32)
        self._items_with = Adjacency()
        self._items = 0  # that have any word
        self._numbers = Numbering([""])
        self._items_with.reserve(1)
        self._words: Words | None = None

    def words(self, items: int) -> Words:
        """With a row for so many items."""
        if self._words is None or items > len(self._words.of_item):
            self._of_item, edges = grown(self._of_item, items), self._items_with.edges
            rarities = np.log1p(self._items / np.maximum(edges.size, 1)) * (edges.size > 0)
            weights = np.square(rarities).astype(np.float32)
            scales = 1 / np.sqrt(weights[self._of_item].sum(axis=1) + np.float32(1e-12))
            self._words = Words(self._of_item, edges, weights, scales)
        return self._words

    def listed(self) -> list[str]:
        """By number."""
        return self._numbers.ids

    @classmethod
    def restored(cls, listed: list[str], of_item: Ints, hashes: Hashes) -> "Keywords":
        """From `listed`, and the `of_item` of `words`."""
        keywords, (items, places) = cls(), of_item.nonzero()
        keywords._numbers, keywords._of_item = Numbering(listed), of_item
        keywords._items = int(np.count_nonzero(of_item[:, 0]))
        edges = np.zeros(len(items), EDGE)
        edges["key"], edges["target"] = hashes[items] >> np.uint64(32), items
        keywords._items_with = Adjacency.of_edges(of_item[items, places], edges, len(listed))
        return keywords

    def put(self, item: int, item_hash: int, text: str) -> None:
        self._of_item = grown(self._of_item, item + 1)
        row, edge = self._of_item[item], (0.0, item_hash >> 32, item)
        before = list(filter(None, row.tolist()))
        words = list(map(self._numbers.add, words_of(text)))
        if words == before:
            return
        self._items_with.reserve(len(self._numbers))
        for word in before:
            self._items_with.remove(word, edge)
        for word in words:
            self._items_with.add(word, edge)
        for word in before:
            if not self._items_with.edges.size[word]:  # it may be from an erased user's text
                self._numbers.release(self._numbers.ids[word])
        row[:] = words + [0] * (WORDS_PER_ITEM - len(words))
        self._items += bool(words) - bool(before)
        self._words = None

"""The catalogue's concepts, kept up with its items and with the rounds of learning."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import numpy as np

from tidemem.schemas.tables import CatalogueItem, Concepts
from tidemem.state.arrays import Ints, grown
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.shared.concepts import (
    FACETS,
    PLACED_AT_ONCE,
    ConceptArrays,
    ItemWords,
    Placement,
)
from tidemem.state.shared.keywords import Keywords, Words
from tidemem.state.shared.phrases import WORDS, Text, facets_of, words_of


class ConceptIndex:
    """Which items have each concept, and which concepts each item has.

    It follows from the items and the last round alone, whatever order those came in. An item has
    its facets at once, and the phrases that the round made concepts. A facet that no round has
    judged stands in as a taste.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.row = Concepts()
        self.texts: Text = np.zeros((0, WORDS), np.uint32)  # by item
        self.facets = np.zeros((0, FACETS), np.uint64)  # by item, as keys
        self.facet_names: dict[int, str] = {}  # by key
        # If set, a large catalogue is ranked by the round before until `catch_up` has run.
        self.may_fall_behind = False
        self._catalogue, self._keywords = catalogue, Keywords()
        self._placement = Placement(self.row)
        self._words: Words | None = None
        self._unread: set[int] = set()
        self._read_while_behind: set[int] = set()

    @property
    def is_behind(self) -> bool:
        return self._placement.row is not self.row

    def put(self, row: CatalogueItem, earlier: CatalogueItem | None) -> None:
        """Take note of an item's new row. A change of price or stock costs nothing."""
        if not earlier or _described_by(earlier) != _described_by(row):
            self._unread.add(self._catalogue.add(row.item.item_id))

    def publish(self, row: Concepts) -> None:
        """Take up what a round has learned."""
        self.row = row
        if not self.may_fall_behind or len(self._catalogue) <= PLACED_AT_ONCE:
            self._placement = Placement(row)

    def catch_up(self, released: Callable[[], AbstractContextManager[None]]) -> None:
        """Place every item under the last round. The view may change within `released`."""
        self.arrays()
        later, catalogue, wording = Placement(self.row), self._catalogue, self._wording()
        items, self._read_while_behind = np.arange(len(catalogue), dtype=np.int32), set()
        hashes = catalogue.hashes[items]
        with released():
            later.place(items, wording, catalogue, np.argsort(hashes).astype(np.int32))
        self._placement = later
        self._unread |= self._read_while_behind

    def find(self, key: int) -> int | None:
        """Return a concept's number in the last `arrays`."""
        return self._placement.numbers.get(key)

    def key(self, concept: int) -> int:
        return int(self._placement.keys.item(concept))

    def name(self, concept: int) -> str:
        """Return a concept's words, as an item writes them."""
        if concept <= len(names := self._placement.row.names):
            return names[concept - 1]
        return self.facet_names[self.key(concept)]

    def tastes(self) -> Ints:
        """Return the concepts that are tastes, and that two items or more have."""
        return np.flatnonzero(self.arrays()[0].items_with.sizes() > 1).astype(np.int32)

    def links(self, concept: int) -> list[tuple[int, float]]:
        """Return the concepts that go with this one, and the cosine of each, the nearest first."""
        learned = self._placement.learned
        if concept > len(learned.keys):
            return []
        found = (learned.links[concept - 1].tolist(), learned.similarities[concept - 1].tolist())
        return [(link, round(cosine, 3)) for link, cosine in zip(*found, strict=True) if link]

    def arrays(self) -> tuple[ConceptArrays, Words]:
        """Return the concepts and keywords of the catalogue as it stands."""
        catalogue = self._catalogue
        room = len(self._catalogue.hashes)
        placed = self._placement.arrays
        if placed and self._words and not self._unread and room <= len(placed.of_item):
            return placed, self._words
        changed, self._unread = sorted(self._unread), set()
        self.texts, self.facets = grown(self.texts, room), grown(self.facets, room)
        self._read(changed)
        if self.is_behind:
            self._read_while_behind.update(changed)
        items = np.array(changed if placed else range(len(catalogue)), np.int32)
        order = np.argsort(catalogue.hashes[: len(catalogue)]).astype(np.int32)
        if changed or not self._words or room > len(self._words.of_item):
            self._words = self._keywords.words(order, room)
        return self._placement.place(items, self._wording(), catalogue, order), self._words

    def _wording(self) -> ItemWords:
        return ItemWords(self.texts, self.facets, list(self.facet_names))

    def _read(self, items: Iterable[int]) -> None:
        for number in items:
            item = self._catalogue.item_at(number)
            self.texts[number] = words = words_of(item)
            self._keywords.put(number, words)
            facets = list(facets_of(item).items())[:FACETS]
            self.facets[number] = [key for key, _ in facets] + [0] * (FACETS - len(facets))
            for key, name in facets:  # of two spellings, the same one stands in any order
                self.facet_names[key] = min(name, self.facet_names.get(key, name))


def _described_by(row: CatalogueItem) -> tuple[object, ...]:
    item = row.item
    return (item.title, item.description, item.brand, item.categories, item.attributes, row.vector)

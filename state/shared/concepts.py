"""What items share: each item's concepts, and what the last round of learning found of them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.tables import CatalogueItem, Concepts, ConceptVerdict
from tidemem.state.arrays import Hashes, Ints, grown
from tidemem.state.kernels import kernel
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.shared.directions import Directions
from tidemem.state.shared.keywords import Keywords, Words
from tidemem.state.shared.phrases import KEY_BASE, LONGEST_PHRASE, WORDS, Text, facets_of, words_of
from tidemem.state.shared.postings import Postings
from tidemem.state.vectors import Floats, unit

FACETS = 24  # for each item
CONCEPTS = 48  # for each item, with its facets
AXES = 64  # of a learned vector
LINKS = 6  # for each concept

_AT_ONCE = 4096


class ConceptArrays(NamedTuple):
    """`ConceptIndex` as compiled code takes it. Concepts are numbered from 1, and 0 is none."""

    of_item: Ints  # only those that are tastes; each row ends in zeros
    items_with: Postings
    keys: Hashes
    strengths: Floats  # how well a concept names a taste
    rarities: Floats  # the logarithm of one over its share of the catalogue
    links: Ints  # the nearest first
    vectors: Directions  # by item


class Learned(NamedTuple):
    """The arrays of a `Concepts` row, in the order of their keys."""

    keys: Hashes
    strengths: Floats
    vectors: Floats
    links: NDArray[np.uint16]  # one more than a place here, or 0
    similarities: Floats  # of those links
    text_map: Floats  # from an item's embedding to a learned vector; its last row is added

    @classmethod
    def of(cls, row: Concepts) -> "Learned":
        return cls(
            np.frombuffer(row.keys, "<u8"),
            np.frombuffer(row.strengths, "<f4"),
            np.frombuffer(row.vectors, "<f2").astype(np.float32).reshape(-1, AXES),
            np.frombuffer(row.links, "<u2").reshape(-1, LINKS),
            np.frombuffer(row.similarities, "<f2").astype(np.float32).reshape(-1, LINKS),
            np.frombuffer(row.text_map, "<f4").reshape(-1, AXES),
        )


class ConceptIndex:
    """It follows from the items and the last round alone, whatever order those came in.

    An item has its facets at once, and the phrases that the round made concepts. A facet that no
    round has judged stands in as a taste.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.row = Concepts()
        self.texts: Text = np.zeros((0, WORDS), np.uint32)  # by item
        self.facets = np.zeros((0, FACETS), np.uint64)  # by item, as keys
        self.facet_names: dict[int, str] = {}  # by key
        self._catalogue, self._keywords = catalogue, Keywords()
        self._learned = Learned.of(self.row)
        self._keys = np.zeros(0, np.uint64)  # the round's, and then other facets'
        self._numbers: dict[int, int] = {}
        self._of_item = np.zeros((0, CONCEPTS), np.int32)
        self._vectors = Directions.empty(AXES)
        self._arrays: tuple[ConceptArrays, Words] | None = None
        self._unread: set[int] = set()

    def put(self, row: CatalogueItem, earlier: CatalogueItem | None) -> None:
        """Take note of an item's new row. A change of price or stock costs nothing."""
        if not earlier or _wording(earlier) != _wording(row):
            self._unread.add(self._catalogue.add(row.item.item_id))

    def publish(self, row: Concepts) -> None:
        """Take up what a round has learned."""
        self.row, self._learned, self._arrays = row, Learned.of(row), None
        self._numbers = numbers_of(self._learned.keys, row.verdicts)

    def find(self, key: int) -> int | None:
        """Return a concept's number in the last `arrays`."""
        return self._numbers.get(key)

    def key(self, concept: int) -> int:
        return int(self._keys.item(concept))

    def name(self, concept: int) -> str:
        """Return a concept's words, as an item writes them."""
        if concept <= len(self.row.names):
            return self.row.names[concept - 1]
        return self.facet_names[int(self._keys[concept])]

    def tastes(self) -> Ints:
        """Return the concepts that are tastes, and that two items or more have."""
        return np.flatnonzero(self.arrays()[0].items_with.sizes() > 1).astype(np.int32)

    def links(self, concept: int) -> list[tuple[int, float]]:
        """Return the concepts that go with this one, and the cosine of each, the nearest first."""
        learned = self._learned
        if concept > len(learned.keys):
            return []
        found = (learned.links[concept - 1].tolist(), learned.similarities[concept - 1].tolist())
        return [(link, round(cosine, 3)) for link, cosine in zip(*found, strict=True) if link]

    def arrays(self) -> tuple[ConceptArrays, Words]:
        """Return the concepts and keywords of the catalogue as it stands."""
        catalogue, room = self._catalogue, len(self._catalogue.hashes)
        changed, self._unread = sorted(self._unread), set()
        if self._arrays and not changed and room <= len(self._of_item):
            return self._arrays
        self.texts, self.facets = grown(self.texts, room), grown(self.facets, room)
        self._of_item, self._vectors = grown(self._of_item, room), self._vectors.with_room_for(room)
        self._read(changed)
        self._place(np.array(changed if self._arrays else range(len(catalogue)), np.int32))
        order = np.argsort(catalogue.hashes[: len(catalogue)]).astype(np.int32)
        count, learned = len(self._keys), slice(1, 1 + len(self._learned.keys))
        postings = Postings.of(self._of_item, order, count)
        described = max(np.count_nonzero(catalogue.described), 1)
        rarities = np.log(described / np.maximum(postings.sizes(), 1)).astype(np.float32)
        strengths, links = np.ones(count, np.float32), np.zeros((count, LINKS), np.int32)
        strengths[learned], links[learned] = self._learned.strengths, self._learned.links
        self._arrays = (
            ConceptArrays(
                self._of_item, postings, self._keys, strengths, rarities, links, self._vectors
            ),
            self._keywords.words(order, room),
        )
        return self._arrays

    def _read(self, items: Iterable[int]) -> None:
        for number in items:
            item = self._catalogue.item(self._catalogue.numbers.ids[number])
            self.texts[number] = words = words_of(item)
            self._keywords.put(number, words)
            facets = list(facets_of(item).items())[:FACETS]
            self.facets[number] = [key for key, _ in facets] + [0] * (FACETS - len(facets))
            for key, name in facets:  # of two spellings, the same one stands in any order
                self.facet_names[key] = min(name, self.facet_names.get(key, name))

    def _place(self, items: Ints) -> None:
        """Find these items' tastes and vectors."""
        learned, catalogue = self._learned, self._catalogue
        for key in self.facet_names:
            self._numbers.setdefault(key, len(self._numbers) + 1)
        self._keys = np.array([0, *self._numbers], np.uint64)
        order = np.argsort(self._keys).astype(np.int32)
        numbers = np.array([0, *self._numbers.values()], np.int32)[order]
        is_taste = np.ones(len(self._keys), np.bool_)
        is_taste[0], is_taste[1 : 1 + len(learned.keys)] = False, learned.strengths > 0
        for first in range(0, len(items), _AT_ONCE):
            some = items[first : first + _AT_ONCE]
            found = concepts_in(
                self.texts[some], self.facets[some], self._keys[order], numbers, len(learned.keys)
            )
            tastes_first = np.argsort(~is_taste[found], axis=1, kind="stable")
            self._of_item[some] = np.take_along_axis(found * is_taste[found], tastes_first, axis=1)
            if len(learned.text_map):
                sums = catalogue.vectors(some) @ learned.text_map[:-1] + learned.text_map[-1]
                add_concepts(found, learned.vectors, sums)
                self._vectors.put(some, unit(sums) * catalogue.described[some, None])


def numbers_of(keys: Hashes, verdicts: Iterable[ConceptVerdict]) -> dict[int, int]:
    """Return each key's concept, from 1. One that a model merged has the number of the other."""
    numbers = {key: at for at, key in enumerate(keys.tolist(), 1)}
    merged = {v.key: v.into for v in verdicts if v.key in numbers and v.into in numbers}
    for key, into in merged.items():
        while into in merged:
            into = merged[into]
        numbers[key] = numbers[into]
    return numbers


def _wording(row: CatalogueItem) -> tuple[object, ...]:
    item = row.item
    return (item.title, item.description, item.brand, item.categories, item.attributes, row.vector)


def concepts_in(texts: Text, facets: Hashes, keys: Hashes, numbers: Ints, phrases: int) -> Ints:
    """Return a row of concepts for each item: its facets, and then its phrases as they come.

    `keys` is sorted, and `numbers` has the concept of each. Only those up to `phrases` are looked
    for in the texts.
    """
    found = np.zeros((len(texts), CONCEPTS), np.int32)
    starts = np.searchsorted(keys >> np.uint64(48), np.arange(2**16 + 1, dtype=np.uint64))
    _find_concepts(texts, facets, (keys, numbers, starts), phrases, found)
    return found


_Lookup = tuple[Hashes, Ints, NDArray[np.intp]]


@kernel
def _find_concepts(texts: Text, facets: Hashes, lookup: _Lookup, phrases: int, found: Ints) -> None:
    for item in range(len(texts)):
        count, words = 0, texts[item]
        for facet in facets[item]:
            count = _append(found[item], count, _number(facet, lookup) if facet else 0)
        for first in range(WORDS):
            key = np.uint64(0)
            for at in range(first, min(first + LONGEST_PHRASE, WORDS)):
                if not (words[at] and words[first] & 1):
                    break
                key = key * KEY_BASE + np.uint64(words[at])
                concept = _number(key, lookup)
                count = _append(found[item], count, concept * (concept <= phrases))


@kernel
def _number(key: np.uint64, lookup: _Lookup) -> int:
    keys, numbers, starts = lookup
    bucket = np.int64(key >> np.uint64(48))
    low, high = starts[bucket], starts[bucket + 1]
    while low < high:
        middle = (low + high) // 2
        if keys[middle] == key:
            return int(numbers[middle])
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return 0


@kernel
def _append(row: Ints, count: int, concept: int) -> int:
    for at in range(count):
        concept *= row[at] != concept
    if concept and count < len(row):
        row[count] = concept
        return count + 1
    return count


@kernel
def add_concepts(of_item: Ints, vectors: Floats, sums: Floats) -> None:
    """Add to each item's sum the vectors of those of its concepts that have one."""
    for item in range(len(of_item)):
        for concept in of_item[item]:
            if 0 < concept <= len(vectors):
                for axis in range(AXES):
                    sums[item, axis] += vectors[concept - 1, axis]

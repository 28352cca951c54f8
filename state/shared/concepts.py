"""What items share: a round's concepts, and each item's place among them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.batching import batched
from tidemem.schemas.tables import Concepts, ConceptVerdict
from tidemem.state.arrays import Hashes, Ints, grown
from tidemem.state.kernels import kernel
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.shared.directions import Directions
from tidemem.state.shared.phrases import KEY_BASE, LONGEST_PHRASE, WORDS, Text
from tidemem.state.shared.postings import Postings
from tidemem.state.vectors import Floats, unit

FACETS = 24  # for each item
CONCEPTS = 48  # for each item, with its facets
AXES = 64  # of a learned vector
LINKS = 6  # for each concept

PLACED_AT_ONCE = 4096  # items


class ConceptArrays(NamedTuple):
    """A `Placement` as compiled code takes it. Concepts are numbered from 1, and 0 is none."""

    of_item: Ints  # only those that are tastes; each row ends in zeros
    items_with: Postings
    keys: Hashes
    strengths: Floats  # how well a concept names a taste
    rarities: Floats  # the logarithm of one over its share of the catalogue
    links: Ints  # the nearest first
    vectors: Directions  # by item


class LearnedConcepts(NamedTuple):
    """The arrays of a `Concepts` row, in the order of their keys."""

    keys: Hashes
    strengths: Floats
    vectors: Floats
    links: NDArray[np.uint16]  # one more than a place here, or 0
    similarities: Floats  # of those links
    text_map: Floats  # from an item's embedding to a learned vector; its last row is added

    @classmethod
    def of(cls, row: Concepts) -> "LearnedConcepts":
        return cls(
            np.frombuffer(row.keys, "<u8"),
            np.frombuffer(row.strengths, "<f4"),
            np.frombuffer(row.vectors, "<f2").astype(np.float32).reshape(-1, AXES),
            np.frombuffer(row.links, "<u2").reshape(-1, LINKS),
            np.frombuffer(row.similarities, "<f2").astype(np.float32).reshape(-1, LINKS),
            np.frombuffer(row.text_map, "<f4").reshape(-1, AXES),
        )


class ItemWords(NamedTuple):
    """What the items' concepts are found in."""

    texts: Text  # by item
    facets: Hashes  # by item, as keys
    facet_keys: list[int]  # of every facet that an item has had


class Placement:
    """Each item's tastes and learned vector, under one round."""

    def __init__(self, row: Concepts) -> None:
        self.row, self.learned = row, LearnedConcepts.of(row)
        self.numbers = concept_numbers(self.learned.keys, row.verdicts)  # by key
        self.keys = np.zeros(0, np.uint64)  # the round's, and then other facets'
        self.arrays: ConceptArrays | None = None
        self._of_item = np.zeros((0, CONCEPTS), np.int32)
        self._vectors = Directions.empty(AXES)

    def place(
        self, items: Ints, wording: ItemWords, catalogue: Catalogue, order: Ints
    ) -> ConceptArrays:
        """Find these items' tastes and vectors, and then index all items in that `order`."""
        learned, room = self.learned, len(wording.texts)
        self._of_item, self._vectors = grown(self._of_item, room), self._vectors.with_room_for(room)
        for key in wording.facet_keys:
            self.numbers.setdefault(key, len(self.numbers) + 1)
        self.keys = np.array([0, *self.numbers], np.uint64)
        by_key = np.argsort(self.keys).astype(np.int32)
        lookup = self.keys[by_key], np.array([0, *self.numbers.values()], np.int32)[by_key]
        count, judged = len(self.keys), slice(1, 1 + len(learned.keys))
        strengths, links = np.ones(count, np.float32), np.zeros((count, LINKS), np.int32)
        strengths[judged], links[judged] = learned.strengths, learned.links
        is_taste = (strengths > 0) & (np.arange(count) > 0)
        for some in batched(items, PLACED_AT_ONCE):
            found = concepts_in(
                wording.texts[some], wording.facets[some], *lookup, len(learned.keys)
            )
            tastes_first = np.argsort(~is_taste[found], axis=1, kind="stable")
            self._of_item[some] = np.take_along_axis(found * is_taste[found], tastes_first, axis=1)
            if len(learned.text_map):
                sums = catalogue.vectors(some) @ learned.text_map[:-1] + learned.text_map[-1]
                add_concepts(found, learned.vectors, sums)
                self._vectors.put(some, unit(sums) * catalogue.described[some, None])
        postings = Postings.of(self._of_item, order, count)
        described = max(np.count_nonzero(catalogue.described), 1)
        rarities = np.log(described / np.maximum(postings.sizes(), 1)).astype(np.float32)
        self.arrays = ConceptArrays(
            self._of_item, postings, self.keys, strengths, rarities, links, self._vectors
        )
        return self.arrays


def concept_numbers(keys: Hashes, verdicts: Iterable[ConceptVerdict]) -> dict[int, int]:
    """Return each key's concept, from 1. One that a model merged has the number of the other."""
    numbers = {key: at for at, key in enumerate(keys.tolist(), 1)}
    merged = {v.key: v.into for v in verdicts if v.key in numbers and v.into in numbers}
    for key, into in merged.items():
        while into in merged:
            into = merged[into]
        numbers[key] = numbers[into]
    return numbers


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

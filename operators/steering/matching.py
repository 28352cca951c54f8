"""Which items a phrase names, by their own words."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.likeness import cosines_to
from tidemem.operators.steering.words import FAMILIES, GOODS, SORTS
from tidemem.state.arrays import Ints
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.shared.terms import FREE, WORD, Stems, having, stem, stems
from tidemem.state.vectors import Floats, in_steps

Mask = NDArray[np.bool_]

# Of a category, a category's words, a name and a description: "Star Wars" is not about war.
_STRENGTHS = (1, 0.7, 0.5, 0.3)
_AS_ALIKE = 0.75
_SAMPLE = 64


class Match(NamedTuple):
    """How each item matches a phrase."""

    phrase: str
    is_category: Mask  # the phrase is one of its categories
    is_named: Mask  # its title and labels have every word
    is_described: Mask  # they have, with its description
    is_free: Mask  # it says that it lacks the thing, as "Gluten-Free Bread" does
    strength: Floats  # up to 1, for a category

    @property
    def is_meant(self) -> Mask:
        """The items that a request for the phrase is surest to mean."""
        return next(filter(np.any, (self.is_category, self.is_named)), self.is_described)


def match(phrase: str, catalogue: Catalogue) -> Match:
    terms, words, items = catalogue.terms(), stems(phrase), len(catalogue)
    is_category = mask_of(terms.categories.of(words), items)
    in_categories, is_named, is_described = (
        mask_of(having(words, index), items)
        for index in (terms.in_category, terms.in_name, terms.in_text)
    )
    is_free = mask_of(having((word + FREE for word in words), terms.in_text), items) & ~is_named
    is_free[having((word + FREE for word in words), terms.in_name)] = True
    strength = np.select([is_category, in_categories, is_named, is_described], _STRENGTHS)
    return Match(phrase, is_category, is_named, is_described, is_free, strength.astype(np.float32))


def members_of(phrase: str, catalogue: Catalogue) -> Ints:
    """Return the items that name a member of a family, as "Roasted Almonds" does of nuts."""
    members = map(catalogue.terms().in_name.of, FAMILIES.get(stems(phrase), ()))
    return np.concatenate([np.zeros(0, np.int32), *members])


def without_sort(phrase: str, vector: Floats, catalogue: Catalogue) -> str:
    """Drop a last word that tells no items apart: "food" after "Mexican", but not after "dog"."""
    rest, _, last = phrase.rpartition(" ")
    terms = catalogue.terms()
    if not (WORD.search(rest) and stem(last) in SORTS) or terms.labels.of(stems(phrase)).size:
        return phrase
    with_it, without = (named_items(stems(words), catalogue) for words in (phrase, rest))
    if not with_it.size or (terms.categories.of(stems(rest)).size and stem(last) not in GOODS):
        return rest
    return rest if relative_likeness(without, with_it, vector, catalogue) >= _AS_ALIKE else phrase


def relative_likeness(others: Ints, own: Ints, vector: Floats, catalogue: Catalogue) -> float:
    """Return the other items' mean cosine to a phrase, over that of the items with its words."""
    if not (others := np.setdiff1d(others, own)).size:
        return 0
    calibrated = catalogue.calibration().vectors
    theirs, its = (
        (calibrated(catalogue.vectors(_sample(items, catalogue))) @ calibrated(vector)).mean()
        for items in (others, own)
    )
    return float(theirs / max(its, 1e-3))


def _sample(items: Ints, catalogue: Catalogue) -> Ints:
    return items[np.argsort(catalogue.hashes[items])[:_SAMPLE]]


def named_items(words: Stems, catalogue: Catalogue) -> Ints:
    """Return the items with the words in their titles and labels, or else in their descriptions."""
    named = having(words, catalogue.terms().in_name)
    return named if named.size else having(words, catalogue.terms().in_text)


def likeness(vector: Floats, catalogue: Catalogue) -> Floats:
    """Return each item's calibrated cosine to a phrase's vector."""
    alike = np.empty(len(catalogue), np.float32)
    cosines_to(in_steps(catalogue.calibration().vectors(vector)), catalogue.metadata().texts, alike)
    return alike * catalogue.described[: len(catalogue)]


def mask_of(numbers: Ints, items: int) -> Mask:
    mask = np.zeros(items, np.bool_)
    mask[numbers] = True
    return mask

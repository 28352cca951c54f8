"""Which items a phrase names, by their own categories, titles and brands."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.shared.terms import stems
from tidemem.state.vectors import Floats

Mask = NDArray[np.bool_]

_IN_A_NAME = 0.6  # beside a word of a category, as "Star Wars" is not about war
# In "horror movies", only "horror" tells the items apart.
_SORTS = stems(
    "book film game gear item kind movie one place product restaurant show stuff thing type"
)


class Match(NamedTuple):
    """By item."""

    is_category: Mask  # the phrase is one of its categories
    is_named: Mask  # it has every word
    share: Floats  # of the words


def match(phrase: str, catalogue: Catalogue) -> Match:
    terms, words, items = catalogue.terms(), stems(phrase), len(catalogue)
    if not terms.in_category.get(words):
        words = words - _SORTS or words
    share, is_named = np.zeros(items, np.float32), np.full(items, bool(words))
    for word in sorted(words):
        in_categories = mask_of(terms.with_category_word.get(word), items)
        in_name = mask_of(terms.with_name_word.get(word), items)
        share += np.maximum(in_categories, np.float32(_IN_A_NAME) * in_name) / len(words)
        is_named &= in_categories | in_name
    return Match(mask_of(terms.in_category.get(words), items), is_named, share)


def mask_of(numbers: set[int] | None, items: int) -> Mask:
    mask = np.zeros(items, np.bool_)
    mask[np.fromiter(numbers or (), np.intp)] = True
    return mask

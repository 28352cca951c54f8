"""An inverted index: for each word or concept, the items that have it."""

from typing import NamedTuple

import numpy as np

from tidemem.state.arrays import Ints
from tidemem.state.kernels import kernel


class Postings(NamedTuple):
    """An inverted index, as compiled code takes it.

    Term t's items are `items[starts[t] : starts[t + 1]]`. Term 0 is none, and has none.
    """

    starts: Ints
    items: Ints

    @classmethod
    def of(cls, of_item: Ints, order: Ints, terms: int) -> "Postings":
        """Invert rows that end in zeros. Each term lists its items in the given order."""
        sizes = np.bincount(of_item.ravel(), minlength=terms)
        sizes[0] = 0
        starts = np.concatenate(([0], np.cumsum(sizes))).astype(np.int32)
        postings = cls(starts, np.empty(starts[-1], np.int32))
        _fill(of_item, order, starts.copy(), postings.items)
        return postings

    def sizes(self) -> Ints:
        return np.diff(self.starts)


@kernel
def _fill(of_item: Ints, order: Ints, ends: Ints, items: Ints) -> None:
    for item in order:
        for term in of_item[item]:
            if not term:
                break
            items[ends[term]] = item
            ends[term] += 1

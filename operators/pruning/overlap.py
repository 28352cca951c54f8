"""Category overlap between items, and between users by way of their latest items."""

import numpy as np
from numba import njit

from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats


@njit(cache=True)
def category_jaccard(categories: Ints, reference: Ints, groups: Ints) -> Floats:
    """The Jaccard index of the reference items' categories with those of each row of items.

    Rows of `groups` are padded with -1.
    """
    ours = np.empty(len(reference) * categories.shape[1], np.int32)
    ours = ours[: _collect(categories, reference, ours)]
    theirs = np.empty(groups.shape[1] * categories.shape[1], np.int32)
    overlaps = np.zeros(len(groups), np.float32)
    for row in range(len(groups)):
        count = _collect(categories, groups[row], theirs)
        shared = 0
        for at in range(count):
            shared += _holds(ours, len(ours), theirs[at])
        if shared:
            overlaps[row] = shared / (len(ours) + count - shared)
    return overlaps


@njit(cache=True, inline="always")
def _collect(categories: Ints, items: Ints, into: Ints) -> int:
    count = 0
    for item in items:
        for column in range(categories.shape[1]):
            if item < 0 or categories[item, column] == 0:
                break
            if not _holds(into, count, categories[item, column]):
                into[count] = categories[item, column]
                count += 1
    return count


@njit(cache=True, inline="always")
def _holds(labels: Ints, count: int, label: int) -> bool:
    found = False
    for at in range(count):
        found |= labels[at] == label
    return found

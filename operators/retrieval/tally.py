"""Sums of evidence for the items that a query reaches, and the best of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.state.arrays import Ints
from tidemem.state.kernels import kernel
from tidemem.state.vectors import Floats

_MOST_REACHED = 8192
_BIN_SHIFT = 20  # of a float's bits, which leaves eight bins to a doubling


class Accumulator(NamedTuple):
    sums: Floats  # by item, and zero for all but those reached
    reached: Ints
    values: Floats  # room for a copy of their sums
    bits: Ints  # the same memory
    histogram: NDArray[np.int16]

    @classmethod
    def on(cls, sums: Floats) -> "Accumulator":
        reached, bits = np.empty((2, _MOST_REACHED), np.int32)
        histogram = np.empty(1 << 31 - _BIN_SHIFT, np.int16)
        return cls(sums, reached, bits.view(np.float32), bits, histogram)


@kernel
def add(sums: Floats, reached: Ints, count: int, item: int, weight: float) -> int:
    """Add to the item's sum, and return how many have now been reached."""
    before = sums[np.uint32(item)]
    reached[np.uint32(count)] = item
    sums[np.uint32(item)] = before + max(np.float32(weight), np.float32(1e-20))
    return count + int(before == 0)


@kernel
def take_best(
    tally: Accumulator,
    count: int,
    taken: Ints,
    withdrawn: NDArray[np.bool_],
    items: Ints,
    sums: Floats,
) -> int:
    """Fill `items` with the best that are neither taken nor withdrawn, and clear the tally.

    Sums within 9% of the last place count as equal, and those reached first win.
    """
    values, bits, histogram = tally.values, tally.bits, tally.histogram
    histogram[:], last, room = 0, 1, len(items)
    for at in range(count):
        item = np.uint32(tally.reached[at])
        values[at] = tally.sums[item] * np.float32((taken[item] == 0) & (not withdrawn[item]))
        tally.sums[item] = 0
    for at in range(count):
        histogram[np.uint32(bits[at] >> _BIN_SHIFT)] += 1
        last = max(last, bits[at] >> _BIN_SHIFT)
    while last > 1 and histogram[last] < room:
        room -= histogram[last]
        last -= 1
    found = 0
    for at in range(count):
        bin_ = bits[at] >> _BIN_SHIFT
        if bin_ >= last and (bin_ > last or room):
            room -= bin_ == last
            items[found], sums[found] = tally.reached[at], values[at]
            found += 1
    return found

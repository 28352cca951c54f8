"""The items that an example sets against the chosen one."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.schemas.hashing import Hashes, salted
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats

Marks = NDArray[np.bool_]

_salted = njit(cache=False)(salted)  # cached as a part of its caller


@njit(cache=True)
def with_negatives(
    chosen: int,
    retrieved: Marks,
    barred: Marks,
    hashes: Hashes,
    seed: np.uint64,
    counts: tuple[int, int],
) -> tuple[Ints, Floats]:
    """The chosen item, then so many retrieved ones and others, and how many each stands for."""
    taken = retrieved | barred
    taken[chosen] = True
    pool = np.flatnonzero(retrieved)
    pool = pool[pool != chosen]
    others = len(taken) - int(np.count_nonzero(taken))
    hard, uniform = min(counts[0], len(pool)), min(counts[1], others)

    items = np.full(1 + hard + uniform, chosen, np.int32)
    items[1 : 1 + hard] = pool[np.argsort(_salted(hashes[pool] ^ seed, 0))[:hard]]
    counter = np.full(1, seed, np.uint64)
    for at in range(1 + hard, len(items)):
        while taken[items[at]]:
            counter += np.uint64(0x9E3779B97F4A7C15)
            items[at] = _salted(counter, 0)[0] % np.uint64(len(taken))
        taken[items[at]] = True

    stands_for = np.ones(len(items), np.float32)
    stands_for[1 : 1 + hard] = len(pool) / max(hard, 1)
    stands_for[1 + hard :] = others / max(uniform, 1)
    return items, stands_for

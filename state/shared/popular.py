"""The items with the most events lately, and ever."""

from typing import NamedTuple

import numpy as np

from tidemem.state.arrays import Hashes, Ints
from tidemem.state.shared.item_rows import DECAY_PERIODS, ItemRows
from tidemem.state.vectors import Floats, Steps, in_steps

_KEPT, _KEPT_BUSY = 200, 3000
_NOW, _LATELY = DECAY_PERIODS.index(3), DECAY_PERIODS.index(30)


class PopularItems(NamedTuple):
    """The most popular items over three spans of time, each with the best first."""

    now: Ints
    lately: Ints
    ever: Ints
    log_counts: Floats  # of `lately`: the logarithm of one more than the count
    communities: Steps  # of `lately`

    def items(self) -> Ints:
        return np.concatenate((self.now, self.lately, self.ever))


def most_popular(items: Ints, rows: ItemRows, hashes: Hashes, elapsed: float) -> PopularItems:
    """Return the most popular of the items.

    Counts decay alike, so it is enough to offer the last result and the items had since.
    """
    counters, ties = rows.counters.take(items), hashes[items]

    def best(values: np.ndarray, count: int) -> np.ndarray:
        least = np.partition(values, -count)[-count] if len(values) > count else 0
        found = np.flatnonzero((values >= least) & (counters["ever"] > 0))
        return found[np.lexsort((ties[found], -values[found]))[:count]]

    age = elapsed - counters["base"]
    now, lately = (
        counters["decayed"][:, column] * np.exp(-age / DECAY_PERIODS[column])
        for column in (_NOW, _LATELY)
    )
    busy = best(lately, _KEPT_BUSY)
    return PopularItems(
        items[best(now, _KEPT)],
        items[busy],
        items[best(counters["ever"], _KEPT)],
        np.log1p(lately[busy]).astype(np.float32),
        in_steps(rows.communities.take(items[busy], axis=0)),
    )

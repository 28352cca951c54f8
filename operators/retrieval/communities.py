"""The user's communities, and what is popular in them."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.operators.retrieval.history import History
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats, unit
from tidemem.state.view import View

HEAT_DAYS = 30
SHARPNESS = 4  # the power of the cosine by which an item counts as the community's

_BUSIEST_ITEMS = 3000


def community_of(history: History, view: View) -> Floats:
    """The direction of the user's items, the recent ones most."""
    return unit((view.graph.communities()[history.items] * history.recency[:, None]).sum(axis=0))


def popular_in(
    community: Floats, now: float, view: View, barred: NDArray[np.bool_], count: int
) -> Ints:
    items, events = view.graph.busiest(now, HEAT_DAYS, _BUSIEST_ITEMS)
    cosines = view.graph.crowds.directions_of(items, view.graph.stream_time()) @ community
    return _hottest(cosines, items, events, barred, count)


@njit(cache=True)
def _hottest(
    cosines: Floats, items: Ints, events: Ints, barred: NDArray[np.bool_], count: int
) -> Ints:
    """`items` come with the most `events` first. Among equals, the earlier wins."""
    best, heats = np.zeros(count, np.int32), np.zeros(count)
    busy = 0.0
    for place, item in enumerate(items):
        if place == 0 or events[place] != events[place - 1]:
            busy = np.log1p(events[place])
        heat = max(float(cosines[place]), 0.0) ** SHARPNESS * busy
        if heat > heats[-1] and not barred[item]:
            at = count - 1
            while at and heats[at - 1] < heat:
                best[at], heats[at] = best[at - 1], heats[at - 1]
                at -= 1
            best[at], heats[at] = item, heat
    return best[heats > 0]

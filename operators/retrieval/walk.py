"""Compiled walks over the graph, which add up evidence for the items that they reach."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.schemas.settings import DAY
from tidemem.state.adjacency import Edges, around
from tidemem.state.arrays import Ints, Times
from tidemem.state.vectors import Floats

WALKED_ITEMS = 30
_USERS_PER_ITEM = 96
_ITEMS_PER_USER = 64
_FAR_USERS, _FAR_ITEMS = 24, 24  # on walks that start a step away from the user
_WEEK = 7 * DAY


class Signal(IntEnum):
    """The columns of a tally. A `_LATELY` column follows its twin and favours recent edges."""

    CO_ALL = 0  # had by the users of any of this user's items
    CO_RECENT = 1  # likewise, favouring this user's recent items
    CO_LAST = 2  # likewise, for the items of this user's last visit
    CO_WALK = 3  # the chance that a random walk ends here
    CO_CLOSE = 4  # had close in time to the shared item
    CO_NEXT = 5  # had straight after the shared item
    CO_LATELY = 6  # had lately by those users
    CO_COHORT = 7  # had lately by users who had the shared item when this user did
    SIMILAR_USERS = 8
    SIMILAR_USERS_LATELY = 9
    PRUNED_USERS = 10
    PRUNED_USERS_LATELY = 11
    PRUNED_ITEMS = 12
    PRUNED_ITEMS_LATELY = 13
    TWO_HOPS = 14
    TWO_HOPS_LATELY = 15
    VIA_SIMILAR_ITEMS = 16
    VIA_SIMILAR_ITEMS_LATELY = 17
    LINKED_USERS = 18
    LINKED_USERS_LATELY = 19
    LINKED_AUDIENCES = 20
    LINKED_ITEMS = 21
    KEYWORDS_RARE = 22


_SIGNALS = len(Signal)


class Tally(NamedTuple):
    """Sums for the reached items. Item i has row `rows[i]`; row 0 stays zero for the rest."""

    rows: Ints
    items: Ints
    sums: Floats
    used: Ints  # one number: the last row in use


def new_tally(item_count: int) -> Tally:
    sums = np.empty((item_count + 1, _SIGNALS), np.float32)
    sums[0] = 0
    rows, items = np.zeros(item_count, np.int32), np.empty(item_count + 1, np.int32)
    return Tally(rows, items, sums, np.zeros(1, np.int32))


@njit(cache=True)
def _open_row(tally: Tally, item: int) -> int:
    row = int(tally.used[0]) + 1
    tally.used[0], tally.rows[item], tally.items[row] = row, row, item
    for column in range(_SIGNALS):
        tally.sums[row, column] = 0
    return row


@njit(cache=True, inline="always", error_model="numpy")
def _nearness(seconds: float, scale: float) -> float:
    return scale / (scale + abs(seconds))


@njit(cache=True, error_model="numpy")
def add_co_occurrence(
    tally: Tally,
    users_of: Edges,
    items_of: Edges,
    user: int,
    own_items: Ints,
    own_times: Times,
    recency: Floats,
    now: float,
) -> None:
    """Fill the `CO_` columns: from the user's items to their other users, and on to theirs."""
    rows, sums = tally.rows, tally.sums
    for step in range(min(len(own_items), WALKED_ITEMS)):
        first, end = around(users_of, own_items[step], now, _USERS_PER_ITEM)
        for edge in range(end - 1, first - 1, -1):
            other, met = users_of.targets[edge], users_of.times[edge]
            if other == user:
                continue
            any_item = 1 / np.sqrt(end - first)
            recent = any_item * recency[step]
            last = any_item if own_times[step] == own_times[0] else 0.0
            cohort = _nearness(met - own_times[step], _WEEK) * recent
            low, high = around(items_of, other, met, _ITEMS_PER_USER)
            walk = recent * any_item / (high - low)
            visits_after, previous = 0, met
            for onward in range(low, high):
                time = items_of.times[onward]
                item = items_of.targets[onward]
                row = rows[item] or _open_row(tally, item)
                lately = _nearness(now - time, _WEEK)
                sums[row, Signal.CO_ALL] += any_item
                sums[row, Signal.CO_RECENT] += recent
                sums[row, Signal.CO_LAST] += last
                sums[row, Signal.CO_WALK] += walk
                sums[row, Signal.CO_CLOSE] += recent * _nearness(time - met, 2 * DAY)
                if time > met:
                    visits_after += time > previous
                    previous = time
                    sums[row, Signal.CO_NEXT] += recent / (visits_after * visits_after)
                sums[row, Signal.CO_LATELY] += recent * lately
                sums[row, Signal.CO_COHORT] += cohort * lately


@njit(cache=True, error_model="numpy")
def add_items_of(
    tally: Tally, items_of: Edges, users: Ints, weights: Floats, now: float, column: int
) -> None:
    """Spread each user's weight over their items, into `column` and its `_LATELY` twin."""
    rows, sums = tally.rows, tally.sums
    for at in range(len(users)):
        first, end = around(items_of, users[at], now, _FAR_ITEMS)
        share = weights[at] / np.sqrt(end - first)
        for edge in range(first, end):
            item = items_of.targets[edge]
            row = rows[item] or _open_row(tally, item)
            sums[row, column] += share
            sums[row, column + 1] += share * _nearness(now - items_of.times[edge], _WEEK)


@njit(cache=True, error_model="numpy")
def users_of_items(
    users_of: Edges, user_count: int, user: int, items: Ints, weights: Floats, now: float
) -> tuple[Ints, Floats]:
    """Spread each item's weight over its other users."""
    users = np.empty(len(items) * _FAR_USERS, np.int32)
    shares, slots = np.zeros(len(users), np.float32), np.zeros(user_count, np.int32)
    count = 0
    for at in range(len(items)):
        first, end = around(users_of, items[at], now, _FAR_USERS)
        share = weights[at] / np.sqrt(end - first)
        for edge in range(first, end):
            other = users_of.targets[edge]
            if other != user:
                if slots[other] == 0:
                    users[count] = other
                    count += 1
                    slots[other] = count
                shares[slots[other] - 1] += share
    return users[:count], shares[:count]


@njit(cache=True)
def add_items(tally: Tally, reached: Ints, weights: Floats, column: int) -> None:
    rows, sums = tally.rows, tally.sums
    for at in range(len(reached)):
        row = rows[reached[at]] or _open_row(tally, reached[at])
        sums[row, column] += weights[at]


@njit(cache=True)
def best(tally: Tally, quotas: Ints, barred: NDArray[np.bool_]) -> tuple[Ints, Floats]:
    """For each column, a row of its quota of items with the largest positive sums.

    Among equals, those reached first win. A short row ends in sums of zero.
    """
    items = np.zeros((_SIGNALS, quotas.max() + 1), np.int32)
    sums = np.zeros(items.shape, np.float32)
    columns = np.flatnonzero(quotas)
    bars = np.zeros(_SIGNALS, np.float32)
    for row in range(1, tally.used[0] + 1):
        item = tally.items[row]
        if barred[item]:
            continue
        for column in columns:
            value = tally.sums[row, column]
            if value > bars[column]:
                at = quotas[column] - 1
                while at and sums[column, at - 1] < value:
                    items[column, at], sums[column, at] = (
                        items[column, at - 1],
                        sums[column, at - 1],
                    )
                    at -= 1
                items[column, at], sums[column, at] = item, value
                bars[column] = sums[column, quotas[column] - 1]
    return items, sums

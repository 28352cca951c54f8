"""How popular and how new items are, whoever asks."""

import numpy as np

from tidemem.state.arrays import Ints, Times
from tidemem.state.shared.item_rows import DECAY_PERIODS, PEOPLE_FROM
from tidemem.state.vectors import Floats
from tidemem.state.view import View

_TRENDS_FROM = 2.0  # events lately
_NEW_FOR_PERIODS = 30
_OLDEST_PERIODS = 1e4


def popularity(items: Ints, view: View) -> Floats:
    ever = view.shared.rows.counters["ever"][items]
    return np.asarray(np.log1p(decayed_count(items, 30, view)) + np.log1p(ever) / 4, np.float32)


def decayed_count(items: Ints, periods: int, view: View) -> Floats:
    """Return each item's count of events, in which one falls to 1/e over so many periods."""
    counters = view.shared.rows.counters
    age = np.maximum(view.shared.clock["elapsed"][0] - counters["base"][items], 0)
    counts = counters["decayed"][:, DECAY_PERIODS.index(periods)][items]
    return np.asarray(counts * np.exp(-age / periods))


def trend(items: Ints, view: View) -> Floats:
    now, lately = (np.log1p(decayed_count(items, periods, view)) for periods in (3, 10))
    return np.asarray(now + lately + popularity(items, view) / 10, np.float32)


def trending_claim(item: int, view: View) -> str:
    is_shared = view.shared.rows.counters["visitors"][item] > PEOPLE_FROM
    is_hot = decayed_count(np.array([item]), 10, view)[0] >= _TRENDS_FROM
    return "popular lately" if is_shared and is_hot else ""


def _ages(items: Ints, view: View) -> Times:
    """Return the periods since each item was added or first had, whichever came first."""
    counters, added = view.shared.rows.counters, view.catalogue.added_at[items]
    first_had = np.where(counters["events"][items] > 0, counters["first_time"][items], np.nan)
    first = np.fmin(np.where(added > 0, added, np.nan), first_had)
    ages = np.maximum(view.shared.stream_time - first, 0) / view.shared.period
    return np.asarray(np.nan_to_num(ages, nan=np.inf))


def newness(items: Ints, view: View) -> Floats:
    ages = _ages(items, view)
    ages[np.isinf(ages)] = max(view.shared.stream_time / view.shared.period, _OLDEST_PERIODS)
    return np.asarray(-3 * np.log1p(ages), np.float32)


def newness_claim(item: int, view: View) -> str:
    return "new here" if _ages(np.array([item]), view)[0] <= _NEW_FOR_PERIODS else ""

"""The stream's own clock. Every window and decay is a number of its periods.

A period is a thirtieth of the mean age of the latest events. That is about a day for the Amazon
and Yelp benchmarks, and minutes for a log that spans a day.
"""

import numpy as np

from tidemem.state.arrays import Record, Records
from tidemem.state.kernels import kernel

_CLOCK_EVENTS = 15
_PERIODS_PER_WINDOW = 30
_SHORTEST_PERIOD = 1e-3
# The latest events are as many as the items that have any, or this share of all, or this many.
_WINDOW_SHARE, _LEAST_WINDOW = 1 / 16, 240
_MOST_PERIODS_AHEAD = 3

PACE = np.dtype(
    [
        ("events", "i8"),
        ("items", "i8"),  # that have an event
        ("returns", "i8"),  # events in which a user chose an item again
        ("rated", "i8"),
        ("margin", "f8"),  # as in an item's counters
        ("newest", "f8", _CLOCK_EVENTS),  # timestamps, the latest first
        ("time", "f8"),  # their median, which one stray timestamp cannot move far
        ("mean", "f8"),  # of `time`, over the latest events
        ("elapsed", "f8"),  # periods, up to `time`
    ],
    align=True,
)


def new_pace() -> Records:
    return np.zeros(1, PACE)


@kernel
def period_at(pace: Record, time: float) -> float:
    """The length of a period in seconds."""
    age = max(time, pace["time"]) - pace["mean"]
    return float(max(age / _PERIODS_PER_WINDOW, _SHORTEST_PERIOD))


@kernel
def elapsed_at(pace: Record, time: float) -> float:
    """Periods from the stream's start to `time`. One far ahead of the stream counts as near it."""
    ahead = (time - pace["time"]) / period_at(pace, time)
    return float(pace["elapsed"] + min(ahead, _MOST_PERIODS_AHEAD))


@kernel
def advance(pace: Record, time: float) -> None:
    """Count one more event."""
    newest, known = pace["newest"], min(pace["events"], _CLOCK_EVENTS)
    at = known
    while at and newest[at - 1] < time:
        if at < _CLOCK_EVENTS:
            newest[at] = newest[at - 1]
        at -= 1
    if at < _CLOCK_EVENTS:
        newest[at] = time
    pace["events"] += 1
    median = newest[min(pace["events"], _CLOCK_EVENTS) // 2]
    if not known:
        pace["time"] = pace["mean"] = median
    if median > pace["time"]:
        pace["elapsed"] += (median - pace["time"]) / period_at(pace, median)
        pace["time"] = median
    window = max(pace["items"], pace["events"] * _WINDOW_SHARE, _LEAST_WINDOW)
    pace["mean"] += (pace["time"] - pace["mean"]) / min(pace["events"], window)

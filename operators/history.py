"""What a user's own events say of them: the items that they are for, and those against."""

import numpy as np

from tidemem.operators.retrieval.own_items import liking, read_own
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel

LATEST_ITEMS = 100
DISLIKED_ITEMS = 8

_VISIT_DECAY, _RECENT_PERIODS = 0.8, 14.0

HISTORY = np.dtype(
    [
        ("now", "f8"),
        ("period", "f8"),
        ("events", "i4"),
        ("count", "i4"),
        ("disliked_count", "i4"),
        ("items", "i4", LATEST_ITEMS),  # distinct, the latest first
        ("times", "f8", LATEST_ITEMS),  # of the last event on each
        ("strengths", "f4", LATEST_ITEMS),  # of the strongest
        ("weights", "f4", LATEST_ITEMS),  # the strength, less the longer ago
        ("disliked", "i4", DISLIKED_ITEMS),
    ],
    align=True,
)


@kernel
def read_history(
    steps: Records,
    meanings: Records,
    low: float,
    most: int,
    only_counted: bool,
    slots: Ints,
    owns: Records,
    history: Record,
) -> int:
    """Fill `history` from the user's `most` latest items, but for `now`, `period` and `events`.

    It also writes a row of `owns` for each item of the steps, and returns how many.
    """
    owned = read_own(steps, meanings, low, only_counted, slots, owns)
    items, times, strengths = history["items"], history["times"], history["strengths"]
    count = disliked = 0
    for at in range(len(steps) - 1, -1, -1):
        if not slots[steps[at]["target"]]:
            continue
        own = owns[slots[steps[at]["target"]] - 1]
        if own["is_refused"] and own["refused_step"] == at and disliked < DISLIKED_ITEMS:
            history["disliked"][disliked] = own["item"]
            disliked += 1
        elif own["step"] == at and count < most and liking(own):
            items[count], strengths[count] = own["item"], liking(own)
            times[count] = steps[at]["time"]
            count += 1
    for own in owns[:owned]:
        slots[own["item"]] = 0
    history["count"], history["disliked_count"] = count, disliked
    weigh(history)
    return owned


@kernel
def weigh(history: Record) -> None:
    """Weigh each item: its strength, less by the visits and periods before the last visit."""
    times, strengths, weights = history["times"], history["strengths"], history["weights"]
    by_visits, period = 1.0, history["period"]
    for at in range(history["count"]):
        if at and times[at] < times[at - 1]:
            by_visits *= _VISIT_DECAY
        by_time = _RECENT_PERIODS / (_RECENT_PERIODS + (times[0] - times[at]) / period)
        weights[at] = strengths[at] * (by_visits + by_time) / 2

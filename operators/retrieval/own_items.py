"""The items that a user has had or looked at, and which of them may be offered again."""

import numpy as np

from tidemem.operators.feedback import CHOICE, DISLIKE, INTEREST, NOTHING, effect_of
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel

OWN = np.dtype(
    [
        ("item", "i4"),
        ("choices", "i4"),  # at different times, less those taken back
        ("interest", "f4"),  # the strengths of its other events, since the last choice
        ("share", "f4"),  # of the user's visits that it was in, the latest counting most
        ("visit", "i4"),  # the last of those
        ("is_refused", "?"),  # disliked, for good
        ("is_returned", "?"),
        ("is_barred", "?"),
        ("time", "f8"),  # of the last event
        ("first_chosen", "f8"),
        ("last_chosen", "f8"),
    ],
    align=True,
)

_KEPT_PER_VISIT = 0.92
_RETURNS_FROM = 0.01  # the share of an item's events that must be repeats, for it to be offered
_PRIOR_EVENTS = 4


@kernel
def read_own(steps: Records, meanings: Records, low: float, slots: Ints, owns: Records) -> int:
    """Write a row for each item of the steps, and return how many."""
    count, visits, time = 0, 0, -np.inf
    for step in steps:
        meaning = meanings[step["kind"]]
        effect = effect_of(meaning["effect"], step["rating"], low)
        if effect == NOTHING:
            continue
        visits, time = visits + int(step["time"] > time), step["time"]
        if not slots[step["target"]]:
            _begin(owns[count], step["target"])
            count += 1
            slots[step["target"]] = count
        _count(owns[slots[step["target"]] - 1], effect, meaning["strength"], time, visits)
    for own in owns[:count]:
        slots[own["item"]] = 0
        own["share"] *= _KEPT_PER_VISIT ** (visits - own["visit"]) / (1 - _KEPT_PER_VISIT**visits)
    return count


@kernel
def bar(owns: Records, repeats: bool, counters: Records, pace: Record) -> None:
    """An item that was chosen once comes back only if others are seen to come back to it."""
    for own in owns:
        is_done = own["choices"] == 1 and return_rate(counters[own["item"]], pace) < _RETURNS_FROM
        own["is_barred"] = own["is_refused"] or own["is_returned"] or is_done or not repeats


@kernel
def return_rate(counters: Record, pace: Record) -> float:
    """The share of an item's events that were repeats, shrunk towards the whole stream's."""
    usual = pace["returns"] / max(pace["events"], 1)
    returns = counters["returns"] + _PRIOR_EVENTS * usual
    return float(returns / (counters["events"] + _PRIOR_EVENTS))


@kernel
def _begin(own: Record, item: int) -> None:
    own["item"], own["choices"], own["interest"], own["share"], own["visit"] = item, 0, 0, 0, 0
    own["is_refused"] = own["is_returned"] = False


@kernel
def _count(own: Record, effect: int, strength: float, time: float, visit: int) -> None:
    if effect == DISLIKE:
        own["is_refused"] = True
    elif effect == INTEREST:
        own["interest"] += strength
    elif effect == CHOICE:
        if not own["choices"]:
            own["first_chosen"] = time
        own["choices"] += not own["choices"] or time > own["last_chosen"]
        own["last_chosen"], own["interest"] = time, 0
    elif own["interest"]:  # taken back
        own["interest"] = own["share"] = 0
    else:
        own["choices"] = max(own["choices"] - 1, 0)
        own["is_returned"] = not own["choices"]
    if effect <= INTEREST:
        own["is_returned"] = False
        if visit > own["visit"]:
            kept = own["share"] * _KEPT_PER_VISIT ** (visit - own["visit"])
            own["share"], own["visit"] = kept + 1 - _KEPT_PER_VISIT, visit
    own["time"] = time

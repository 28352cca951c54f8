"""What a user's own events say of them: the items that they are for, and those against."""

import numpy as np

from tidemem.operators.feedback import DISLIKE, NOTHING, TAKES_BACK, effect_of, meaning
from tidemem.schemas.feedback import FeedbackSettings
from tidemem.schemas.tables import Event
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel
from tidemem.state.view import View

LATEST_ITEMS = 100
DISLIKED_ITEMS = 8

_EVENTS_PER_ITEM = 4  # that are read, at most, to find the latest items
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
        ("undone", "i4", LATEST_ITEMS),  # while it is read: refunds that have yet to meet an event
    ],
    align=True,
)


def previous_item(event: Event, view: View, low: float, settings: FeedbackSettings) -> str | None:
    """The item of the last stored event, up to this one's time, that its user was for."""
    steps, kinds = view.users.history(event.user_id), view.users.kinds.ids
    end = len(steps)
    if end and steps.item(-1)[0] > event.timestamp:
        end = int(steps["time"].searchsorted(event.timestamp, side="right"))
    for at in range(end - 1, max(end - LATEST_ITEMS, 0) - 1, -1):
        time, _, item, rating, kind, _ = steps.item(at)
        if view.forgotten.covers(event.user_id, time):
            break
        if meaning(kinds[kind], rating, low, settings).is_for:
            return view.catalogue.numbers.ids[int(item)]
    return None


@kernel
def read_history(
    steps: Records, meanings: Records, low: float, most: int, only_counted: bool, history: Record
) -> None:
    """Fill in all but `now`, `period` and `events`, with the `most` latest items.

    A dislike outweighs every earlier event on its item, and a refund the one before it.
    """
    items, times, strengths = history["items"], history["times"], history["strengths"]
    count = disliked = 0
    undone, undone_count = history["undone"], 0
    for at in range(len(steps) - 1, max(len(steps) - _EVENTS_PER_ITEM * most, 0) - 1, -1):
        step = steps[at]
        item, means = step["target"], meanings[step["kind"]]
        effect = effect_of(means["effect"], step["rating"], low)
        if effect == NOTHING or (only_counted and not step["counted"]):
            continue
        undoing, place = _place(undone[:undone_count], item), _place(items[:count], item)
        if effect == TAKES_BACK:
            undone[undone_count % len(undone)] = item
            undone_count += 1
        elif effect != DISLIKE and undoing >= 0:
            undone[undoing] = -1
        elif _place(history["disliked"][:disliked], item) >= 0:
            continue
        elif place >= 0:
            if effect != DISLIKE:
                strengths[place] = max(strengths[place], means["strength"])
        elif effect == DISLIKE:
            if disliked < DISLIKED_ITEMS:
                history["disliked"][disliked] = item
                disliked += 1
        elif count < most:
            items[count], times[count], strengths[count] = item, step["time"], means["strength"]
            count += 1
    history["count"], history["disliked_count"] = count, disliked
    weigh(history)


@kernel
def _place(items: Ints, item: int) -> int:
    for at in range(len(items)):
        if items[at] == item:
            return at
    return -1


@kernel
def weigh(history: Record) -> None:
    """Items of the last visit keep their strength. It falls with the visits and periods since."""
    times, strengths, weights = history["times"], history["strengths"], history["weights"]
    by_visits, period = 1.0, history["period"]
    for at in range(history["count"]):
        if at and times[at] < times[at - 1]:
            by_visits *= _VISIT_DECAY
        by_time = _RECENT_PERIODS / (_RECENT_PERIODS + (times[0] - times[at]) / period)
        weights[at] = strengths[at] * (by_visits + by_time) / 2

"""What a ranking may know of its own user: their strictly earlier events."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidemem.schemas.settings import DAY
from tidemem.schemas.tables import Event
from tidemem.state.arrays import Ints, Times
from tidemem.state.graph import edge_key
from tidemem.state.vectors import Floats
from tidemem.state.view import View

LATEST_ITEMS = 100
NOBODY = -1

_LATEST_EVENTS = 4 * LATEST_ITEMS  # that the latest items are taken from


@dataclass(frozen=True, slots=True)
class History:
    user_id: str
    user: int  # NOBODY until the view has seen them
    now: float
    events: int
    ever: Ints  # every item that they had, in no order, and some perhaps more than once
    items: Ints  # the latest distinct items, newest first
    times: Times  # when the user last had each
    recency: Floats  # a weight for each


def history_of(
    view: View,
    user_id: str,
    before: float | None,
    unobserved: Sequence[Event] = (),
    *,
    knows_request_time: bool = True,
) -> History:
    """With `before` None, every known event counts, and it is the time of the user's latest.

    If no event of theirs prompted the call, it is the stream's time where that is later.
    """
    limit = np.inf if before is None else before
    user = view.graph.users.find(user_id)
    had, times = (
        (np.zeros(0, np.int32), np.zeros(0)) if user is None else view.graph.items_of.of(user)
    )
    earlier = int(times.searchsorted(limit))
    had, times = had[:earlier], times[:earlier]
    ever = had if user is None else view.graph.items_had.before(user, limit)

    # An item that the view has never seen has no edges or vector to rank by.
    extra = sorted(
        (event.timestamp, edge_key(event), item)
        for event in unobserved
        if event.timestamp < limit
        and event.key not in view.events
        and (item := view.catalogue.numbers.find(event.item_id)) is not None
    )
    # The edges before these stay where they are, and are not read.
    moved = int(times.searchsorted(extra[0][0], side="right")) if extra else earlier
    cut = max(min(moved, earlier - _LATEST_EVENTS), 0)
    had, times = had[cut:], times[cut:]
    if extra:
        added = np.array([item for _, _, item in extra], np.int32)
        had, ever = np.append(had, added), np.append(ever, added)
        times = np.append(times, [time for time, _, _ in extra])
        order = np.argsort(times, kind="stable")
        had, times = had[order], times[order]

    window = slice(None, -_LATEST_EVENTS - 1, -1)
    _, first = np.unique(had[window], return_index=True)
    latest = np.sort(first)[:LATEST_ITEMS]
    if len(times) and not knows_request_time:
        now = float(times[-1])
    elif before is None:
        prompts = [event.timestamp for event in unobserved] or [view.graph.stream_time()]
        now = max(prompts + times[-1:].tolist())
    else:
        now = before
    items, last_had = had[window][latest], times[window][latest]
    return History(
        user_id,
        NOBODY if user is None else user,
        now,
        earlier + len(extra),
        ever,
        items,
        last_had,
        _recency(last_had),
    )


def _recency(times: Times) -> Floats:
    """1 for the items of the last visit, falling with the visits and the days since."""
    visits_back = np.zeros(len(times))
    np.cumsum(times[1:] < times[:-1], out=visits_back[1:])
    days_back = (times[:1] - times) / DAY
    return np.asarray((0.8**visits_back + 14 / (14 + days_back)) / 2, np.float32)

"""What a user has just had, or has been shown in vain, gives way for a while."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tidemem.operators.lists.filters import Mask
from tidemem.operators.lists.plans import Plan
from tidemem.operators.retrieval.own_items import usual_gap
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import DAY
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import clear, kernel, number
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats
from tidemem.state.view import View

_IMPRESSION = "impression"
_FREE_IMPRESSIONS, _IMPRESSIONS_COUNT_FOR = 2, 14 * DAY
_DUE_FROM = 1 / 3  # of the usual gap
_LEAST_RIPENESS = 1e-6  # which falls below any other item


class Fatigue(NamedTuple):
    """Where a user stands with each of some items."""

    is_own: Mask  # they have had it, or looked at it
    is_repeat: Mask
    falls: Floats  # how far its score gives way


def fatigue_of(
    items: Ints, plan: Plan, owns: Records, history: Record, shared: Items, view: View
) -> Fatigue:
    size = len(items)
    fatigue = Fatigue(np.zeros(size, "?"), np.zeros(size, "?"), np.zeros(size, np.float32))
    now, period = history["now"], history["period"]
    _stand(items, owns, now, period, shared.rows.counters, shared.scratch.slots, *fatigue)
    if plan.is_plain or plan.query.instruction:
        fatigue.falls[:] = 0
    if not plan.is_plain and (ignored := _ignored(plan.query, now, view)):
        fatigue.falls[:] += [ignored.get(item, 0) for item in items.tolist()]
    return fatigue


def _ignored(query: Query, now: float, view: View) -> dict[int, float]:
    """Return the fall in score of each item with impressions since the user last acted on it."""
    steps, kind = view.users.history(query.user_id), view.users.kinds.find(_IMPRESSION)
    new = [event for event in query.unobserved if event.key not in view.events]
    was_shown = kind is not None and (steps["kind"] == kind).any()
    if not (was_shown or any(event.kind == _IMPRESSION for event in new)):
        return {}
    steps = steps[steps["time"].searchsorted(now - _IMPRESSIONS_COUNT_FOR) :]
    is_response = (steps["kind"] != kind).tolist()
    moments = [*zip(steps["time"].tolist(), is_response, steps["target"].tolist(), strict=True)]
    for event in new:
        if (item := view.catalogue.numbers.find(event.item_id)) is not None:
            moments.append((event.timestamp, event.kind != _IMPRESSION, item))
    shown = Counter[int]()
    for _, has_responded, item in sorted(moments):
        shown[item] = 0 if has_responded else shown[item] + 1
    return {item: n - _FREE_IMPRESSIONS for item, n in shown.items() if n > _FREE_IMPRESSIONS}


@kernel
def _stand(
    items: Ints,
    owns: Records,
    now: float,
    period: float,
    counters: Records,
    slots: Ints,
    is_own: Mask,
    is_repeat: Mask,
    falls: Floats,
) -> None:
    """Mark the user's own items, and lower those that they had too lately to want again."""
    number(items, slots)
    for own in owns:
        row = slots[own["item"]] - 1
        if row < 0:
            continue
        is_own[row], is_repeat[row] = True, own["choices"] > 0
        if own["choices"] and not own["is_barred"] and not own["interest"]:
            usual = usual_gap(own, counters[own["item"]]) or period
            ripeness = (now - own["last_chosen"]) / (_DUE_FROM * usual)
            falls[row] = -2 * np.log(min(max(ripeness, _LEAST_RIPENESS), 1))
    clear(items, slots)

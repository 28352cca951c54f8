"""Which items are scored for a query. Filters apply here, before any list is cut."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.lists.caps import Caps
from tidemem.operators.lists.eligible import Eligible
from tidemem.operators.lists.fatigue import Fatigue, fatigue_of
from tidemem.operators.lists.filters import Mask, meeting, numbers_of
from tidemem.operators.lists.merits import Merit, merit_of
from tidemem.operators.lists.plans import Plan
from tidemem.operators.lists.trends import popularity
from tidemem.operators.steering.steer import Steering
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.scenarios import Base
from tidemem.state.arrays import Hashes, Ints, Record, Records, salted
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats
from tidemem.state.view import View

FILLED_AT_ONCE = 256

_SEARCHED = 200  # from the whole catalogue, where retrieval does not know what is asked for


class CandidatePool(NamedTuple):
    items: Ints
    first_filler: int  # those from here on only fill the list up
    lift: Floats | None  # to their scores, from steering and boosts
    merit: Merit | None
    pins: dict[int, int]  # by item, its position from 1
    caps: Caps
    fatigue: Fatigue
    is_exempt: Mask  # from the ranker's first step, which could misjudge them

    @property
    def leading(self) -> int:
        """How many of the first items are in the pool of every page."""
        return self.first_filler or FILLED_AT_ONCE


def tie_salt(seed: int, user_id: str, trigger: str) -> int:
    return stable_hash("tie", seed, user_id, trigger)


def top_k(scores: NDArray[np.number], hashes: Hashes, salt: int, k: int) -> NDArray[np.intp]:
    """Return the positions of the k best scores. Ties fall by a salted hash, never by position."""
    if len(scores) > k:
        contenders = (scores >= np.partition(scores, -k)[-k]).nonzero()[0]
        order = _best_first(scores[contenders], hashes[contenders], salt)
        return np.asarray(contenders[order[:k]])
    return _best_first(scores, hashes, salt)


def _best_first(scores: NDArray[np.number], hashes: Hashes, salt: int) -> NDArray[np.intp]:
    order = (-scores).argsort()
    in_order = scores[order]
    if np.count_nonzero(in_order[1:] == in_order[:-1]):
        return np.lexsort((salted(hashes, salt), -scores))
    return order


def pool(
    plan: Plan,
    retrieved: Ints,
    owns: Records,
    history: Record,
    steering: Steering | None,
    shared: Items,
    view: View,
) -> CandidatePool:
    """Return the items to score: the retrieved or given ones, and any that the plan needs."""
    query, catalogue = plan.query, view.catalogue
    eligible, merit = Eligible(plan, owns, steering, view), merit_of(plan, view)
    boosts = [(meeting(b.where, catalogue, plan.warnings), np.log(b.by)) for b in plan.boosts]
    pins, caps = eligible.pins(), Caps(plan, catalogue)

    def lift(items: Ints) -> Floats:
        lifts = steering.lift[items] if steering else np.zeros(len(items), np.float32)
        return np.asarray(sum((met[items] * by for met, by in boosts), lifts), np.float32)

    def worth(items: Ints) -> Floats:
        return (merit.of(items) if merit else popularity(items, view)) + lift(items)

    if query.candidates is not None:
        items = eligible.among(np.sort(numbers_of(query.candidates, catalogue)))
    elif plan.base == Base.BUY_AGAIN:
        items = eligible.among(owns["item"])
    elif merit:
        items = retrieved[:0]
    else:  # retrieval has left out what is barred or withdrawn
        items = eligible.offered(retrieved) if eligible.is_narrowed else retrieved
    rest = _Rest(eligible, worth, catalogue.hashes)
    is_open = query.candidates is None and plan.base != Base.BUY_AGAIN
    if is_open and (merit or steering or plan.filters):
        items = np.union1d(items, rest.best(_SEARCHED))
    for met, by in boosts if is_open else ():
        items = np.union1d(items, rest.best(_SEARCHED, met)) if by > 0 else items
    if pins:
        items = np.union1d(items, np.fromiter(pins, np.int32))

    first_filler, wanted = len(items), query.offset + query.k + 1  # one more shows a next page
    fatigue = fatigue_of(items, plan, owns, history, shared, view)
    if is_open:
        may_give_way = np.logical_or(fatigue.falls, fatigue.is_repeat)
        if (short := wanted - len(items) + int(np.count_nonzero(may_give_way))) > 0:
            fillers = rest.best(-(-short // FILLED_AT_ONCE) * FILLED_AT_ONCE, without=items)
            items = np.concatenate((items, fillers))
        if caps and not caps.leave_plenty(items):
            spares = caps.fitting(rest.best(len(catalogue), without=items))
            items = np.concatenate((items, spares))
    lifts = lift(items) if steering or boosts else None
    if len(items) > first_filler:
        fatigue = fatigue_of(items, plan, owns, history, shared, view)
    is_exempt = fatigue.is_own.copy()
    is_exempt[first_filler if is_open and not merit else 0 :] = True
    return CandidatePool(items, first_filler, lifts, merit, pins, caps, fatigue, is_exempt)


class _Rest:
    """The whole catalogue's eligible items, which are weighed only if some are asked for."""

    def __init__(self, eligible: Eligible, worth: Callable[[Ints], Floats], hashes: Hashes) -> None:
        self._eligible, self._worth, self._hashes = eligible, worth, hashes
        self._weighed: tuple[Ints, Floats] | None = None

    def best(self, count: int, among: Mask | None = None, without: Ints | None = None) -> Ints:
        if self._weighed is None:
            everything = self._eligible.all()
            self._weighed = everything, self._worth(everything)
        items, worths = self._weighed
        if among is not None:
            items, worths = items[among[items]], worths[among[items]]
        if without is not None:
            is_left = ~np.isin(items, without)
            items, worths = items[is_left], worths[is_left]
        return items[top_k(worths, self._hashes[items], 0, count)]

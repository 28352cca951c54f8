"""Which items a list may hold: by stock, filters, earlier pages and what its user ruled out."""

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.lists.filters import Mask, meeting, numbers_of
from tidemem.operators.lists.plans import Plan
from tidemem.operators.steering.steer import Steering
from tidemem.schemas.scenarios import Base
from tidemem.state.arrays import Ints, Records
from tidemem.state.view import View


class Eligible:
    """Narrows any items to those that one list may hold."""

    def __init__(self, plan: Plan, owns: Records, steering: Steering | None, view: View) -> None:
        query, catalogue = plan.query, view.catalogue
        self._plan, self._owns, self._catalogue = plan, owns, catalogue
        self._is_listed_only = (
            catalogue.has_unlisted and not query.is_scored and query.candidates is None
        )
        self._seen = np.frombuffer(query.seen, "<u4")
        self._allowed = steering.allowed if steering else None
        if plan.filters or query.context:
            conditions = (condition for only in plan.filters for condition in only.conditions())
            met = meeting(conditions, catalogue, plan.warnings)
            for left_out in (query.context, *(only.exclude for only in plan.filters)):
                met[numbers_of(left_out, catalogue)] = False
            self._allowed = met if self._allowed is None else met & self._allowed

    @property
    def is_narrowed(self) -> bool:
        """Whether more than stock and the user's own events rules items out."""
        return self._is_listed_only or self._allowed is not None or len(self._seen) > 0

    def among(self, items: Ints) -> Ints:
        owns, query = self._owns, self._plan.query
        if query.candidates is not None and query.is_scored:  # as the baselines rank them all
            return self.offered(items)
        if self._plan.base == Base.BUY_AGAIN:
            had = owns["item"][(owns["choices"] > 0) & ~owns["is_removed"]]
            items, barred = items[is_among(items, had)], self._ruled_out()
        else:
            barred = (
                owns["item"][owns["is_barred"]] if query.candidates is None else self._ruled_out()
            )
        return self.offered(items[~is_among(items, barred)])

    def all(self) -> Ints:
        if self._allowed is None:
            return self.among(np.arange(len(self._catalogue), dtype=np.int32))
        return self.among(np.flatnonzero(self._allowed).astype(np.int32))

    def pins(self) -> dict[int, int]:
        """Return the position of each pinned item that may be shown."""
        pins: dict[int, int] = {}
        candidates = self._plan.query.candidates
        for pin in self._plan.pins:
            if not len(item := numbers_of([pin.item_id], self._catalogue)):
                self._plan.warnings.append(f"the pinned item {pin.item_id[:80]!r} is unknown")
            elif candidates is None or pin.item_id in candidates:
                for offered in self.offered(item[~is_among(item, self._ruled_out())]).tolist():
                    pins.setdefault(offered, pin.position)
        return pins

    def _ruled_out(self) -> Ints:
        owns, repeats = self._owns, self._plan.query.repeats
        return np.asarray(owns["item"][owns["is_refused"] | owns["is_returned"] | (not repeats)])

    def offered(self, items: Ints) -> Ints:
        """Return the items that stock, filters and earlier pages allow."""
        catalogue = self._catalogue
        is_offered = ~catalogue.withdrawn[items]
        if self._is_listed_only:
            is_offered &= catalogue.listed[items]
        if self._allowed is not None:
            is_offered &= self._allowed[items]
        if len(self._seen):
            is_offered &= ~is_among(catalogue.hashes[items] >> np.uint64(32), self._seen)
        return items[is_offered]


def is_among(values: NDArray[np.integer], few: NDArray[np.integer]) -> Mask:
    """Return `np.isin(values, few)`, at a fifth of its cost on a few hundred values."""
    if not len(few):
        return np.zeros(len(values), np.bool_)
    few = np.sort(few)
    return np.asarray(few.take(few.searchsorted(values), mode="clip") == values)

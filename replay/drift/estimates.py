"""Shares and means over pairs of users, and how two groups' shares differ.

A swap ties two users together, so a pair is the unit of every interval. A figure that rests on
too little is an empty `Estimate`.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from tidemem.replay.drift.results import Contrast
from tidemem.replay.evaluation.intervals import (
    FEWEST_USERS,
    Values,
    effective_count,
    mean_bounds,
    share_bounds,
)
from tidemem.schemas.estimates import Estimate

FEWEST_HITS = 15  # that the smaller group would have at the rate of both, for a ratio
_FEWEST_CONTROL_HITS = 5


@dataclass(frozen=True, slots=True)
class Share:
    """A share of hits, with its 95% interval and the number of events behind it."""

    value: float
    low: float
    high: float
    count: float
    effective_count: float

    @classmethod
    def of(cls, hits: Values, counts: Values) -> Self | None:
        """Return the share of hits from arrays by pair and user, or None if too few users count."""
        if (counts > 0).sum() < FEWEST_USERS:
            return None
        hits, counts = hits.sum(1), counts.sum(1)
        low, high = share_bounds(hits, counts).tolist()
        count = float(counts.sum())
        return cls(
            float(hits.sum()) / count, low, high, count, float(effective_count(hits, counts))
        )


def estimate(share: Share | None, scale: float = 1) -> Estimate:
    if share is None:
        return Estimate()
    return Estimate(scale * share.value, (scale * share.low, scale * share.high))


def mean(totals: Values, counts: Values, least: float = -math.inf) -> Estimate:
    """Return a mean from arrays by pair and user. Its interval ends no lower than `least`."""
    if (counts > 0).sum() < FEWEST_USERS:
        return Estimate()
    low, high = mean_bounds(totals.sum(1), counts.sum(1)).tolist()
    return Estimate(float(totals.sum() / counts.sum()), (max(low, least), high))


def contrast(changed: Share | None, control: Share | None) -> Contrast:
    """Return two groups' shares, and their difference and ratio with MOVER intervals."""
    if changed is None or control is None:
        return Contrast(estimate(changed), estimate(control), Estimate(), Estimate())
    gap = changed.value - control.value
    below = math.hypot(changed.value - changed.low, control.high - control.value)
    above = math.hypot(changed.high - changed.value, control.value - control.low)
    difference = Estimate(gap, (gap - below, gap + above))
    return Contrast(estimate(changed), estimate(control), difference, _ratio(changed, control))


def ratio_reach(ours: Values, theirs: Values, counts: Values, changed: NDArray[np.bool_]) -> float:
    """Return half the interval of the difference between two systems' ratios, by the delta method.

    The arrays have each pair's hits and events. Both systems met the same events, so the luck
    that they share cancels.
    """
    pulls = _pulls(ours, counts, changed) - _pulls(theirs, counts, changed)
    pairs = min(np.count_nonzero(counts[group]) for group in (changed, ~changed))
    return float(stdtrit(pairs - 1, 0.975) * np.sqrt(pulls @ pulls * pairs / (pairs - 1)))


def _pulls(hits: Values, counts: Values, changed: NDArray[np.bool_]) -> Values:
    """Return how far each pair moves the ratio of the changed users' share to the controls'."""
    top, bottom = (hits[group].sum() / counts[group].sum() for group in (changed, ~changed))
    of_changed = (hits - top * counts) / counts[changed].sum()
    of_control = (bottom * counts - hits) / counts[~changed].sum() * top / bottom
    return np.asarray(np.where(changed, of_changed, of_control) / bottom)


def _ratio(changed: Share, control: Share) -> Estimate:
    hits, control_hits = (group.value * group.count for group in (changed, control))
    # Asking this of the controls alone would keep only their lucky steps, and so invent a drop.
    rate = (hits + control_hits) / (changed.count + control.count)
    expected = rate * min(changed.count, control.count)
    if round(expected) < FEWEST_HITS or round(control_hits) < _FEWEST_CONTROL_HITS:
        return Estimate()
    # Dividing by a noisy share overstates on average; one more hit for the controls undoes that.
    divisor = (control.value * control.effective_count + 1) / (control.effective_count + 1)
    bounds = _lowest_ratio(changed, control), 1 / _lowest_ratio(control, changed)
    return Estimate(changed.value / divisor, bounds)


def _lowest_ratio(top: Share, bottom: Share) -> float:
    above = top.low * (2 * top.value - top.low)
    below = bottom.high * (2 * bottom.value - bottom.high)
    product = top.value * bottom.value
    return above and above / (product + math.sqrt(max(product**2 - above * below, 0)))

"""Confidence sequences: intervals that hold at every look together, so a test may be watched.

Each is a usual interval whose 1.96 is replaced by Robbins's normal mixture boundary, as in the
asymptotic confidence sequences of Waudby-Smith et al. (arXiv 2103.06476). Its clock counts the
users who responded or paid. That grows as users join, and as those who have joined go on acting.
"""

import math

from scipy.special import betaincinv, ndtr

from tidemem.schemas.estimates import Estimate

FEWEST_PAYERS = 30  # with fewer, the spread of revenue is too uncertain for an interval

_MIXTURE = 10  # the boundary is tightest at about eight times this count


def rate(responders: int, users: int, alpha: float) -> Estimate:
    """Return the share of users who responded, with Clopper and Pearson's bounds."""
    if not users:
        return Estimate()
    others = users - responders
    tail = ndtr(-_boundary(min(responders, others), alpha))
    low = float(betaincinv(responders, others + 1, tail)) if responders else 0.0
    high = 1 - float(betaincinv(others, responders + 1, tail)) if others else 1.0
    return Estimate(responders / users, (low, high))


def mean(total: float, squares: float, users: int, payers: int, alpha: float) -> Estimate:
    """Return the revenue per user. It is skewed, so the bounds reach further up than down."""
    if not users:
        return Estimate()
    value = total / users
    if payers < FEWEST_PAYERS:
        return Estimate(value)
    variance = max(squares - total * value, 0.0) / (users - 1)
    reach = _boundary(payers, alpha) * math.sqrt(variance / users)
    above = reach * (1 + reach / max(value, reach)) if reach else 0.0
    return Estimate(value, (value - reach, value + above))


def difference(one: Estimate, other: Estimate) -> Estimate:
    """Return one less the other, with bounds that are built from their own (MOVER)."""
    if one.value is None or other.value is None:
        return Estimate()
    gap = one.value - other.value
    (low, high), (other_low, other_high) = one.ci95, other.ci95
    if low is None or high is None or other_low is None or other_high is None:
        return Estimate(gap)
    below = math.hypot(one.value - low, other_high - other.value)
    above = math.hypot(high - one.value, other.value - other_low)
    return Estimate(gap, (gap - below, gap + above))


def _boundary(count: int, alpha: float) -> float:
    ratio = max(count, 1) / _MIXTURE
    return math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / alpha**2))

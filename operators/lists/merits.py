"""How each built-in scenario orders items when the user's taste does not decide.

A merit is in the unit of the ranker's scores, the logarithm of odds.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tidemem.operators.lists.filters import numbers_of
from tidemem.operators.lists.plans import Plan
from tidemem.operators.lists.related import Related
from tidemem.operators.lists.trends import newness, newness_claim, trend, trending_claim
from tidemem.schemas.scenarios import Base
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats
from tidemem.state.view import View


class Merit(NamedTuple):
    of: Callable[[Ints], Floats]
    claim: Callable[[int], str]  # what is true of an item, if anything
    tilt: float  # the most that the user's taste adds or takes away


def merit_of(plan: Plan, view: View) -> Merit | None:
    """Return None where the ranker's scores decide."""
    if plan.base == Base.TRENDING:
        return Merit(partial(trend, view=view), partial(trending_claim, view=view), 0.0)
    if plan.base == Base.NEW:
        return Merit(partial(newness, view=view), partial(newness_claim, view=view), 0.5)
    if plan.base == Base.BUY_AGAIN or not plan.query.context:
        return None
    if not len(context := numbers_of(plan.query.context, view.catalogue)):
        plan.warnings.append("none of the request's items is known, so the list ignores them")
        return None
    related = Related(context, view)
    if plan.base == Base.SIMILAR:
        return Merit(related.likeness, lambda i: related.is_like(i) or related.goes_with(i), 0.5)
    merit = related.affinity if plan.base == Base.BOUGHT_TOGETHER else related.either
    return Merit(merit, lambda i: related.goes_with(i) or related.is_like(i), 0.5)

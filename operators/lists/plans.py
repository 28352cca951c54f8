"""A query joined with its scenario: all the rules that its list follows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.list_rules import Boost, Filter, Pin
from tidemem.schemas.messages import Query
from tidemem.schemas.scenarios import Base, Scenario
from tidemem.schemas.settings import Settings

REPEAT_SHARE = 0.3  # of a home list
_SPREADS = {Base.BOUGHT_TOGETHER: 3.0, Base.TRENDING: 3.0, Base.NEW: 3.0}  # otherwise 1


@dataclass(slots=True)
class Plan:
    """The rules of one list, from its request and its scenario together."""

    query: Query
    base: Base = Base.HOME
    is_plain: bool = False  # the ranker's own order, which is what a replay scores
    filters: tuple[Filter, ...] = ()
    boosts: tuple[Boost, ...] = ()
    pins: tuple[Pin, ...] = ()
    max_per: dict[str, int] = field(default_factory=dict)
    repeat_share: float = 1.0
    spread: float = 0.0
    arm: str | None = None
    warnings: list[str] = field(default_factory=list)  # added to as the list is made

    @property
    def is_personal(self) -> bool:
        """Whether the user's taste decides the order, rather than a product or the stream."""
        return self.base == Base.HOME and not self.query.context

    @property
    def may_be_reranked(self) -> bool:
        """Whether a language model's order would break none of the shop's own rules."""
        return self.is_personal and not (self.boosts or self.pins or self.max_per)


def plan_of(query: Query, settings: Settings) -> Plan:
    if query.is_scored and query.scenario is None:
        return Plan(query, is_plain=True)
    lists, arm, warnings = settings.lists, None, []
    name = query.scenario or (lists.after_event if query.follows_events else Base.HOME)
    if weights := lists.splits.get(name):
        arm = arm_of(query.user_id, name, weights, settings.seed) if query.user_id else None
        name = arm or next(iter(weights))
    if (scenario := lists.scenario(name)) is None:  # it was validated under other settings
        scenario = Scenario()
        warnings.append(f"this worker has no scenario {name!r}, so the list is home's")
    if query.follows_events and scenario.base in (Base.SIMILAR, Base.BOUGHT_TOGETHER):
        query = replace(query, context=tuple(event.item_id for event in query.unobserved))
    if not scenario.repeats:
        query = replace(query, repeats=False)

    # A caller who gives candidates or an instruction has said what the list should hold.
    is_free = query.candidates is None
    share = REPEAT_SHARE if scenario.base == Base.HOME and is_free and not query.instruction else 1
    spread = is_free * (1.0 if query.instruction else _SPREADS.get(scenario.base, 1.0))
    return Plan(
        query,
        scenario.base,
        filters=tuple(filter(None, (query.filter, scenario.filter))),
        boosts=query.boost + scenario.boost,
        pins=query.pin + scenario.pin,
        max_per=scenario.max_per | query.max_per,
        repeat_share=share if scenario.repeat_share is None else scenario.repeat_share,
        spread=spread if scenario.spread is None else scenario.spread,
        arm=arm,
        warnings=warnings,
    )


def arm_of(user_id: str, split: str, weights: Mapping[str, float], seed: int) -> str:
    """Choose by weighted rendezvous hashing, so that a change of weights moves the fewest users."""

    def claim(arm: str) -> float:
        uniform = ((stable_hash("arm", seed, split, arm, user_id) >> 12) + 0.5) / 2**52
        return weights[arm] / -math.log(uniform)

    return max(weights, key=claim)

"""Scenarios, which say what a list is for, and the splits of users between them."""

import re
from collections import Counter
from collections.abc import Mapping
from enum import StrEnum

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tidemem.schemas.errors import RecordError
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.list_rules import (
    Boost,
    Filter,
    Pin,
    parse_boosts,
    parse_bounded,
    parse_caps,
    parse_filter,
    parse_object,
    parse_pins,
)
from tidemem.schemas.parsing import parse_flag, wrong

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")


class Base(StrEnum):
    """The built-in scenarios. Each orders items in its own way."""

    HOME = "home"
    SIMILAR = "similar"
    BOUGHT_TOGETHER = "bought-together"
    BUY_AGAIN = "buy-again"
    TRENDING = "trending"
    NEW = "new"


class Scenario(Struct, frozen=True, omit_defaults=True):
    base: Base = Base.HOME
    filter: Filter | None = None
    boost: tuple[Boost, ...] = ()
    pin: tuple[Pin, ...] = ()
    max_per: dict[str, int] = field(default_factory=dict)
    repeats: bool = True
    repeat_share: float | None = None  # of the places, at most
    spread: float | None = None  # how hard near twins are pushed apart


BUILT_IN = {base.value: Scenario(base) for base in Base}


class ListSettings(Struct, frozen=True):
    """The deployment's own scenarios, and the splits of users between them."""

    after_event: str = Base.HOME.value  # the scenario of the list that follows each event
    scenarios: dict[str, Scenario] = field(default_factory=dict)
    splits: dict[str, dict[str, float]] = field(default_factory=dict)  # each arm's weight
    ended: dict[str, int] = field(default_factory=dict)  # how many tests each split has had before

    def scenario(self, name: str) -> Scenario | None:
        return self.scenarios.get(name) or BUILT_IN.get(name)

    def split_of(self, arm: str) -> str:
        return next(split for split, arms in self.splits.items() if arm in arms)

    def experiment(self, split: str) -> str:
        """Return an id for the split's present test. Any change of weights or arms ends a test."""
        test = (self._arms(split), self.ended.get(split, 0))
        return stable_id(split, msgspec.json.encode(test, order="deterministic").decode())

    def following(self, stored: "ListSettings") -> "ListSettings":
        """Return these settings as they replace the stored ones, so that no ended test resumes."""
        ending = [split for split in stored.splits if stored._arms(split) != self._arms(split)]
        return replace(self, ended=dict(Counter(stored.ended) + Counter(ending)))

    def check(self, name: str, *, has_items: bool) -> None:
        """Raise a RecordError unless a request can be answered under this scenario or split."""
        for scenario in map(self.scenario, self.splits.get(name) or [name]):
            if scenario is None:
                names = ", ".join(BUILT_IN | self.scenarios | self.splits)
                raise RecordError(f"there is no scenario {name[:80]!r}; choose from {names}")
            if scenario.base in (Base.SIMILAR, Base.BOUGHT_TOGETHER) and not has_items:
                raise RecordError(f"the scenario {name} needs items: a product page or a cart")

    def _arms(self, split: str) -> dict[str, tuple[float, Scenario | None]]:
        weights = self.splits.get(split, {})
        return {arm: (weight, self.scenario(arm)) for arm, weight in weights.items()}


def parse_list_settings(table: object) -> ListSettings:
    fields = parse_object(table, "lists", ("after_event", "scenarios", "splits"))
    scenarios, splits = (_by_name(fields.get(key, {}), key) for key in ("scenarios", "splits"))
    settings = ListSettings(
        str(fields.get("after_event", Base.HOME)),
        {name: _scenario(name, given) for name, given in scenarios.items()},
        {name: _weights(name, given) for name, given in splits.items()},
    )
    for arm, uses in Counter(arm for arms in settings.splits.values() for arm in arms).items():
        if settings.scenario(arm) is None:
            raise RecordError(f"the arm {arm} is no scenario; define [lists.scenarios.{arm}]")
        if uses > 1:
            raise RecordError(f"{arm} is an arm of two splits, whose results would be mixed")
    settings.check(settings.after_event, has_items=True)
    return settings


def _by_name(table: object, key: str) -> Mapping[str, object]:
    if not isinstance(table, dict):
        raise wrong(f"lists.{key}", table, "a table")
    for name in table:
        if not _NAME.fullmatch(name):
            expected = "up to 40 letters, digits, dashes or underscores"
            raise wrong(f"a name in lists.{key}", name, expected)
    return table


def _scenario(name: str, table: object) -> Scenario:
    fields = parse_object(table, f"lists.scenarios.{name}", Scenario.__struct_fields__)
    base = fields.get("base", name if name in BUILT_IN else Base.HOME)
    try:
        if not isinstance(base, str) or base not in BUILT_IN:
            raise wrong("base", base, f"one of {', '.join(Base)}")
        return Scenario(
            Base(base),
            parse_filter(fields.get("filter")),
            parse_boosts(fields.get("boost")),
            parse_pins(fields.get("pin")),
            parse_caps(fields.get("max_per")),
            parse_flag(fields.get("repeats"), "repeats") is not False,
            parse_bounded(fields.get("repeat_share"), "repeat_share", 0, 1),
            parse_bounded(fields.get("spread"), "spread", 0, 10),
        )
    except RecordError as error:
        raise RecordError(f"in the scenario {name}, {error}") from None


def _weights(name: str, table: object) -> dict[str, float]:
    weights = {
        arm: parse_bounded(weight, f"lists.splits.{name}.{arm}", 0, 1e9) or 0.0
        for arm, weight in _by_name(table, f"splits.{name}").items()
    }
    if not any(weights.values()):
        raise wrong(f"lists.splits.{name}", table, "scenarios with weights, such as home = 50")
    return weights

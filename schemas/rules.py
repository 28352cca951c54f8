"""Neighbour-pruning rules, which are data: a built-in set or the user's TOML file."""

from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tidemem.schemas.errors import InputError
from tidemem.schemas.toml_files import read_toml

BUILT_IN = ("generic", "books", "goodreads", "movietv", "yelp")

PruningFeature = Literal[
    "edge_weight", "recency_days", "co_interactions", "metadata_overlap", "memory_similarity"
]
Finite = Annotated[float, Meta(ge=-1e9, le=1e9)]
Threshold = tuple[PruningFeature, Literal["<", "<=", ">", ">="], Finite]
Term = Finite | dict[PruningFeature | Literal["constant"], Finite]


class Rule(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where every condition holds: score = score * multiply * exp(-decay * age) + add."""

    when: tuple[Threshold, ...] = ()
    only: Literal["items", "users"] | None = None
    multiply: Term | None = None
    decay_per_day: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    add: Term | None = None
    decay_per_period: Annotated[float, Meta(ge=0, le=1e9)] | None = None

    def __post_init__(self) -> None:
        decays = (self.decay_per_day, self.decay_per_period)
        if all(part is None for part in (self.multiply, self.add, *decays)):
            raise ValueError("a rule needs multiply, decay_per_day, decay_per_period or add")


class Rules(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    rules: tuple[Rule, ...]
    k: Annotated[int, Meta(ge=1)] = 16
    min_users: Annotated[int, Meta(ge=0)] = 4
    min_items: Annotated[int, Meta(ge=0)] = 6

    def __post_init__(self) -> None:
        if self.min_users + self.min_items > self.k:
            raise ValueError("min_users plus min_items must not exceed k")


def load_rules(name_or_path: str) -> Rules:
    source = (
        resources.files("tidemem.schemas.rulesets") / f"{name_or_path}.toml"
        if name_or_path in BUILT_IN
        else Path(name_or_path)
    )
    fields = read_toml(source, "rules", f". Give a TOML file or one of {', '.join(BUILT_IN)}.")
    try:
        return msgspec.convert({"name": Path(name_or_path).stem} | fields, Rules)
    except msgspec.ValidationError as error:
        raise InputError(f"the rules in {name_or_path} are not valid: {error}") from None

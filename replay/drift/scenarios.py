"""The changes that can be planted, and their settings."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from tidemem.schemas.errors import InputError
from tidemem.schemas.toml_files import read_toml

Name = Literal[
    "abrupt", "gradual", "recurring", "excursion", "noise", "none", "new-items", "popularity"
]
NAMES: tuple[Name, ...] = get_args(Name)

_Events = Annotated[int, Meta(ge=1, le=1000)]
_Share = Annotated[float, Meta(gt=0, lt=1)]


class DriftScenario(Struct, frozen=True, forbid_unknown_fields=True):
    """A change to plant. docs/drift.md describes each setting."""

    name: Name
    share: _Share = 0.5  # of the users or items that take part; the rest are the controls
    events_before: _Events = 3  # the fewest that a user must have to take part
    events_after: _Events = 2
    partner_pool: _Events = 20  # a partner is the most distant of this many users
    ramp_events: _Events = 5  # gradual
    away_share: _Share = 0.4  # recurring: of the log's events before the return
    away_events: _Events = 2  # recurring: the fewest that a user must have in that time
    detour_events: _Events = 3  # excursion
    fake_share: _Share = 0.3  # noise
    recovered_at: Annotated[float, Meta(gt=0, le=1)] = 0.9  # of the controls' HR@10
    step_days: Annotated[float, Meta(gt=0, le=10_000)] | None = None  # new-items, popularity

    @property
    def is_of_items(self) -> bool:
        """Whether it changes some items for everyone, and not some users' tastes."""
        return self.name in ("new-items", "popularity")


def load_scenario(name_or_file: str) -> DriftScenario:
    if name_or_file in NAMES:
        return DriftScenario(name_or_file)
    cure = f". It is neither a scenario ({', '.join(NAMES)}) nor a file of one."
    try:
        return msgspec.convert(read_toml(Path(name_or_file), "scenario", cure), DriftScenario)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{name_or_file} is wrong: {error}. docs/drift.md lists the keys."
        ) from None

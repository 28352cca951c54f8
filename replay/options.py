"""How a replay is scored."""

import re
from typing import Literal, Self

from msgspec import Struct

from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import DAY

BASELINES = ("popularity", "trending", "item-knn", "recent", "star")
SYSTEMS = ("tidemem", *BASELINES)


class Candidates(Struct, frozen=True):
    mode: Literal["full", "uniform", "popular"] = "full"
    negatives: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        if text == "full":
            return cls()
        match = re.fullmatch(r"(uniform|popular):([1-9][0-9]{0,8})", text)
        if not match:
            raise InputError(f"{text!r} is not full, uniform:N or popular:N, with N from 1")
        return cls("uniform" if match[1] == "uniform" else "popular", int(match[2]))

    def __str__(self) -> str:
        return self.mode if self.mode == "full" else f"{self.mode}:{self.negatives}"


class Options(Struct, frozen=True):
    systems: tuple[str, ...] = SYSTEMS
    protocol: Literal["stream", "loo"] = "stream"
    candidates: Candidates = Candidates()
    score_from: float | None = None
    sample: int | None = None
    epoch_seconds: float = DAY
    only_logged_items: bool = False

    def __post_init__(self) -> None:
        if unknown := [name for name in self.systems if name not in SYSTEMS]:
            raise InputError(f"there is no system {unknown[0]!r}; choose from {', '.join(SYSTEMS)}")
        if self.protocol == "loo" and self.score_from is not None:
            raise InputError("--score-from is for the stream protocol; loo scores last events")

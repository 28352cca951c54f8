"""How a replay is scored."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.schemas.errors import InputError
from tidemem.schemas.feedback import FeedbackSettings
from tidemem.schemas.methods import PRESETS, Method, method_named
from tidemem.schemas.settings import Budget

BUY_AGAIN = "buy-again"
BASELINES = ("popularity", "trending", "item-knn", "recent", "star")
SYSTEMS = ("tidemem", *BASELINES)
FROZEN = ":frozen"
DRIFT_SYSTEMS = ("tidemem", f"tidemem{FROZEN}", *BASELINES)

ProtocolName = Literal["stream", "loo", "strict-loo"]
PROTOCOLS = get_args(ProtocolName)

_Count = Annotated[int, Meta(ge=1)]


class Candidates(Struct, frozen=True):
    """What a target is ranked among: the whole catalogue, or sampled negatives."""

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


def parse_budget(text: str) -> Budget:
    caps = {}
    for part in text.split(","):
        match = re.fullmatch(r"(?:(calls|tokens)=)?([0-9]{1,15})", part.strip())
        if not match:
            raise InputError(f"{text!r} is not N, calls=N, tokens=N or calls=N,tokens=N")
        caps[match[1] or "calls"] = int(match[2])
    return Budget(**caps)


class Options(Struct, frozen=True):
    """The systems of a replay, and how they are scored."""

    systems: tuple[str, ...] = SYSTEMS
    protocol: ProtocolName = "stream"
    candidates: Candidates = Candidates()
    score_from: float | None = None
    sample: _Count | None = None
    epoch_seconds: Annotated[float, Meta(gt=0)] | None = None  # by default, as suits the log
    only_logged_items: bool = False
    users: _Count | None = None
    warm_up: Annotated[int, Meta(ge=0, le=100)] | None = None  # by default, as suits each method
    changes: tuple[str, ...] = ()  # to every method, as KEY=VALUE
    budget: Budget = Budget()
    diversity: bool = False
    simulate: bool = False
    slices: bool = False
    rankers: tuple[str, ...] = ()  # those of `systems` that are a researcher's own
    scenario: DriftScenario | None = None  # planted at `score_from`
    score_repeats: bool = False
    feedback: FeedbackSettings = field(default_factory=FeedbackSettings)  # as in the settings

    def __post_init__(self) -> None:
        known = (*PRESETS, *BASELINES, BUY_AGAIN)
        if taken := [name for name in self.rankers if name.partition(":")[0] in known]:
            raise InputError(f"{taken[0]} is a built-in system; give yours another name")
        built_in = (name for name in self.systems if name not in self.rankers)
        if unknown := [name for name in built_in if name.partition(":")[0] not in known]:
            raise InputError(f"there is no system {unknown[0]!r}; choose from {', '.join(known)}")
        papers = [name for name, method in self.methods().items() if method.memory != "interests"]
        if papers and self.protocol == "strict-loo":
            raise InputError(f"{papers[0]} has no warm-up under strict-loo; use --protocol loo")
        if self.users and self.sample:
            raise InputError("--users samples users and --sample events; give one of them")
        if BUY_AGAIN in self.systems and not self.score_repeats:
            raise InputError(f"{BUY_AGAIN} ranks what a user has had; add --score-repeats")
        if self.simulate and self.protocol != "loo":
            raise InputError("--simulate needs --protocol loo")
        if self.scenario and (self.protocol != "stream" or self.users):
            raise InputError("a scenario takes the stream protocol, and chooses its own users")
        if self.protocol != "stream" and any(name.endswith(FROZEN) for name in self.systems):
            raise InputError(f"{FROZEN} is for the stream protocol; under loo every memory is")
        if self.protocol != "stream" and self.score_from is not None:
            raise InputError("--score-from is for the stream protocol; loo scores last events")

    def warm_up_of(self, method: Method) -> int:
        """Return how many of a user's last events a method writes to memory under loo.

        MemRec reads the rest through its graph, but the others know only what they have written.
        """
        if method.memory == "interests":
            return 0
        usual = 1 if method.memory == "summaries" else 3
        return usual if self.warm_up is None else self.warm_up

    def methods(self) -> dict[str, Method]:
        """Return the method of each system that runs the pipeline."""
        others = (*BASELINES, BUY_AGAIN, *self.rankers)
        names = (name for name in self.systems if name not in others)
        return {
            name: replace(method_named(name.removesuffix(FROZEN), self.changes), name=name)
            for name in names
        }


def require_lm(methods: Mapping[str, Method], *, has_lm: bool) -> None:
    """Refuse methods that need a language model, if there is none."""
    if not has_lm and (needy := [name for name, method in methods.items() if method.needs_lm]):
        raise InputError(f"{needy[0]} needs a language model; add --lm URL or --lm MODEL")

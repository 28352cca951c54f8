"""What a replay reports."""

from typing import Any

from msgspec import Struct, field

from tidemem.inference.account import Usage
from tidemem.replay.drift.results import DriftResults
from tidemem.replay.readers.dataset import Summary
from tidemem.schemas.methods import Scoring


class LmUsage(Struct, frozen=True):
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    failures: int = 0


class LmCheck(Struct, frozen=True):
    """What the check on known answers spent, and by role, the way that it chose to rank."""

    calls: int = 0
    tokens: int = 0
    scoring: dict[str, Scoring] = field(default_factory=dict)


class Unscored(Struct, frozen=True):
    """Events of the scored window that were left out, by cause."""

    no_history: int
    repeat: int
    not_sampled: int
    not_a_choice: int = 0


class MemorySummary(Struct, frozen=True):
    writer: str
    encoder: str
    dimension: int
    index: str
    rules: str
    notes: int
    links: int
    examples: int
    encoder_backends: list[str] = field(default_factory=list)


class Slice(Struct, frozen=True):
    label: str
    events: int
    systems: dict[str, dict[str, Any]]  # as in `Results`


class Results(Struct, frozen=True):
    """What `replay --json` prints. docs/commands.md#the-run-folder describes the fields."""

    dataset: Summary
    protocol: str
    candidates: str
    scored: int
    systems: dict[str, dict[str, Any]]
    lm: LmUsage
    events_per_second: float
    score_from: int | float | None
    unscored: Unscored
    unknown_targets: int
    memory: MemorySummary | None
    warnings: list[str]
    models: dict[str, str] = field(default_factory=dict)  # by role; the rest are by system
    lm_usage: dict[str, dict[str, Usage]] = field(default_factory=dict)
    lm_check: LmCheck = field(default_factory=LmCheck)
    diversity: dict[str, dict[str, float]] = field(default_factory=dict)
    simulation: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    judged: dict[str, dict[str, object]] = field(default_factory=dict)
    slices: dict[str, list[Slice]] = field(default_factory=dict)  # by drift, activity, item_age
    drift: DriftResults | None = None

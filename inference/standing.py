"""What has been learned of one model, which all who ask it share."""

import time
from collections import Counter
from dataclasses import dataclass, field

from tidemem.inference.lm import Prompt
from tidemem.schemas.methods import Scoring

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0
_LEAST_COPIES, _LEAST_COPIED_SHARE = 3, 0.5


@dataclass(frozen=True, slots=True)
class Outage:
    cause: str  # it holds no user's data
    test: Prompt | None  # whose valid reply ends the outage; None while the start-up check must
    pause: float
    next_test_at: float


@dataclass(slots=True)
class Standing:
    scoring: Scoring = "scores"
    thinking_tokens: int = 0  # added to every prompt's cap
    outage: Outage | None = None
    examples_shown: Counter[str] = field(default_factory=Counter)  # by the prompt's purpose
    examples_copied: Counter[str] = field(default_factory=Counter)

    def copies_example(self, purpose: str) -> bool:
        """Whether so many first tries at that prompt are wasted that it should have no example.

        A small model writes far worse with none, so one prompt's copies do not count for another.
        """
        least = max(_LEAST_COPIES, _LEAST_COPIED_SHARE * self.examples_shown[purpose])
        return self.examples_copied[purpose] >= least

    def suspend(self, cause: str, test: Prompt | None) -> Outage:
        """Begin an outage, or lengthen its pause."""
        pause = 2 * self.outage.pause if self.outage else _FIRST_PAUSE_SECONDS
        pause = min(pause, _LONGEST_PAUSE_SECONDS)
        self.outage = Outage(cause, test, pause, time.monotonic() + pause)
        return self.outage

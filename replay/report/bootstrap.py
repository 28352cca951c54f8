"""Means over events, and how they move when whole users are resampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tidemem.replay.evaluation.metrics import METRICS, resamples

Scores = dict[str, Any]  # each metric and their `ci95`, as for a system in run.json


@dataclass(frozen=True, slots=True)
class Resampled:
    """Every system meets the same draws, so the difference of two is paired."""

    events: int
    users: int
    means: NDArray[np.float64]  # by system and metric
    draws: NDArray[np.float64]  # by draw, system and metric

    @classmethod
    def of(cls, gains: NDArray[np.float64], users: Sequence[str]) -> Self:
        numbers = {user: number for number, user in enumerate(dict.fromkeys(users))}
        user_of, count = np.array([numbers[user] for user in users]), len(numbers)
        totals = np.zeros((count, gains[0].size))
        np.add.at(totals, user_of, gains.reshape(len(users), -1))
        events = np.bincount(user_of)
        drawn = np.vstack([t @ totals / (t @ events)[:, None] for t in resamples(count, seed=0)])
        # Rounding in the product must not part two systems that rank alike.
        draws = drawn.round(12).reshape(-1, *gains.shape[1:])
        return cls(len(users), count, gains.mean(axis=0), draws)

    def scores(self, system: int) -> Scores:
        return self._scores(self.means[system], self.draws[:, system])

    def difference(self, system: int, other: int) -> Scores:
        draws = self.draws[:, system] - self.draws[:, other]
        return self._scores(self.means[system] - self.means[other], draws)

    def _scores(self, means: NDArray[np.float64], draws: NDArray[np.float64]) -> Scores:
        """One user gives no interval."""
        intervals = np.quantile(draws, (0.025, 0.975), axis=0).T.tolist()
        return {
            **dict(zip(METRICS, means.tolist(), strict=True)),
            "ci95": dict(zip(METRICS, intervals, strict=True))
            if self.users > 1
            else dict.fromkeys(METRICS),
        }

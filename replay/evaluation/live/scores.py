"""A shadow's rolling results, in memory that does not grow with the stream."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from tidemem.replay.evaluation.metrics import HEADLINE, METRICS, gains, summarize


class LiveUnscored(Struct):
    """Events that were learned from, but not scored."""

    history: int = 0
    no_history: int = 0
    repeat: int = 0
    late: int = 0
    not_a_choice: int = 0
    outside_cohorts: int = 0  # of an experiment


class Counts(Struct):
    events: int = 0  # after duplicates and rejects
    items: int = 0  # records
    duplicates: int = 0
    rejected: int = 0
    last_rejection: str | None = None
    scored: int = 0
    on_demand: int = 0  # of those scored
    unknown_targets: int = 0
    unscored: LiveUnscored = field(default_factory=LiveUnscored)


class ScoredEvent(NamedTuple):
    user_id: str
    timestamp: float
    ranks: tuple[int | None, ...]  # by system


class Window(Struct, frozen=True):
    size: int
    events: int
    users: int
    first: float | None
    last: float | None


class WindowScores(Struct, frozen=True):
    scored: int
    window: Window
    systems: dict[str, dict[str, Any]]


class RollingMetrics:
    """The latest ranks, and sums over all. One thread may add to it while another reads."""

    def __init__(self, names: Sequence[str], size: int, seed: int = 0) -> None:
        self.window: deque[ScoredEvent] = deque(maxlen=size)
        self._names, self._size, self._seed = names, size, seed
        self._scored = 0
        self._sums = np.zeros((len(names), len(METRICS)))
        self._lock = threading.Lock()
        self._scores: WindowScores | None = None

    def add(self, rows: Sequence[ScoredEvent]) -> None:
        if not rows:
            return
        by_system = zip(*(row.ranks for row in rows), strict=True)
        gained = [gains(ranks).sum(axis=0) for ranks in by_system]
        with self._lock:
            self.window += rows
            self._scored += len(rows)
            self._sums = self._sums + gained

    def scores(self) -> WindowScores:
        """Return each system's metrics over the window, and under `overall`, since the start."""
        with self._lock:
            rows, scored, sums = list(self.window), self._scored, self._sums
        if self._scores and self._scores.scored == scored:
            return self._scores
        users, times = [row.user_id for row in rows], [row.timestamp for row in rows]
        ranks = {name: [row.ranks[at] for row in rows] for at, name in enumerate(self._names)}
        systems = summarize(ranks, users, self._seed)
        for name, own in zip(self._names, sums.tolist(), strict=True):
            means = {m: own[METRICS.index(m)] / scored if scored else None for m in HEADLINE}
            systems[name]["overall"] = means
        span = min(times, default=None), max(times, default=None)
        window = Window(self._size, len(rows), len(set(users)), *span)
        self._scores = WindowScores(scored, window, systems)
        return self._scores

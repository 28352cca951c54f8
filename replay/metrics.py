"""Hit rate and NDCG, with 95% intervals bootstrapped over users."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

METRICS = ("hr@1", "hr@3", "hr@5", "hr@10", "ndcg@3", "ndcg@5", "ndcg@10")
_RESAMPLES = 1000

Ranks = Sequence[int | None]


def gains(ranks: Ranks) -> NDArray[np.float64]:
    """A row per event and a column per metric. A miss gains nothing, and stays in the mean."""
    places = np.array([np.inf if rank is None else rank for rank in ranks], np.float64)
    columns = []
    for metric in METRICS:
        name, _, cutoff = metric.partition("@")
        hits = places <= int(cutoff)
        columns.append(hits / np.log2(places + 1) if name == "ndcg" else hits)
    return np.stack(columns, axis=1, dtype=np.float64)


def summarize(
    ranks: Mapping[str, Ranks], users: Sequence[str], seed: int
) -> dict[str, dict[str, Any]]:
    """Each system's metrics and their `ci95`; nulls when no event was scored."""
    if not users:
        return {name: {**dict.fromkeys(METRICS), "ci95": dict.fromkeys(METRICS)} for name in ranks}
    numbers = {user: number for number, user in enumerate(sorted(set(users)))}
    user_of = np.array([numbers[user] for user in users])
    return {name: _summary(gains(found), user_of, seed) for name, found in ranks.items()}


def _summary(values: NDArray[np.float64], user_of: NDArray[np.int_], seed: int) -> dict[str, Any]:
    # One user's events are not independent, so whole users are resampled.
    events = np.bincount(user_of)
    totals = np.stack([np.bincount(user_of, column) for column in values.T], axis=1)
    random, count = np.random.default_rng(seed), len(events)
    draws = (
        np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)
    )
    means = [times @ totals / (times @ events) for times in draws]
    intervals = np.quantile(means, (0.025, 0.975), axis=0).T.tolist()
    return {
        **dict(zip(METRICS, values.mean(axis=0).tolist(), strict=True)),
        "ci95": dict(zip(METRICS, intervals, strict=True)),
    }

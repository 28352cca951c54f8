"""The baselines. Each scores the whole catalogue from the whole past, with no caps."""

from collections.abc import Callable, Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tidemem.replay.evaluation.past import Case, Past
from tidemem.schemas.settings import DAY
from tidemem.state.adjacency import Edges
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats, unit

ItemScores = NDArray[np.number]
Scorer = Callable[[Sequence[Case], Past], Sequence[ItemScores]]

_TRENDING_DAYS = 30
_HALF_LIFE, _TIE = 90 * DAY, 1e-9
# STAR's published settings (arXiv 2410.16458). `recent` is its text half alone.
_LATEST_WEIGHTS = (0.7 ** np.arange(3)).astype(np.float32)
TEXT_SHARE = 0.5


def popularity(cases: Sequence[Case], past: Past) -> list[ItemScores]:
    return [past.counts()] * len(cases)


def trending(cases: Sequence[Case], past: Past) -> list[ItemScores]:
    """Count each item's events in the last 30 days, and under leave-one-out, the next 30."""
    days = [int(case.now // DAY) for case in cases]
    counts = {
        day: past.counts_between((day - _TRENDING_DAYS) * DAY, (day + _TRENDING_DAYS) * DAY)
        for day in set(days)
    }
    return [counts[day] for day in days]


def item_knn(cases: Sequence[Case], past: Past) -> list[ItemScores]:
    """Score items by their cosines with the user's whole history, over who had each."""
    return [co_cosine(case.history, np.ones(len(case.history), np.float32), past) for case in cases]


def recent(cases: Sequence[Case], past: Past) -> list[ItemScores]:
    """Score items by the cosines of their text with the user's last three."""
    catalogue = past.catalogue
    vectors, described = catalogue.all_vectors(), catalogue.described
    sums = np.zeros((len(cases), catalogue.dimension), np.float32)
    for total, case in zip(sums, cases, strict=True):
        latest, weights = _latest(case)
        total += (vectors[latest] * (weights * described[latest])[:, None]).sum(axis=0)
    return list(text_cosines(sums, past))


def text_cosines(sums: Floats, past: Past) -> Floats:
    """Return every item's weighted sum of cosines, for each weighted sum of text vectors."""
    catalogue = past.catalogue
    vectors, described = catalogue.all_vectors(), catalogue.described[: len(catalogue)]
    # Direction times length: on the grid, the product is the same in any batch.
    lengths = np.sqrt(np.square(sums).sum(axis=1, keepdims=True))
    return np.asarray(unit(sums) @ vectors.T * lengths * described)


def star(cases: Sequence[Case], past: Past) -> list[ItemScores]:
    """Score items as STAR retrieves them: half by text, and half by shared users."""
    return [
        TEXT_SHARE * text + (1 - TEXT_SHARE) * co_cosine(*_latest(case), past)
        for case, text in zip(cases, recent(cases, past), strict=True)
    ]


def buy_again(cases: Sequence[Case], past: Past) -> list[ItemScores]:
    """Score the user's own items by a decayed count. Trends settle ties, and rank the rest."""
    found: list[ItemScores] = []
    for case, trend in zip(cases, trending(cases, past), strict=True):
        scores = _TIE * trend / (trend.max() + 1.0)
        scores[case.history] += _TIE
        np.add.at(scores, past.unobserved(case.target), 1)
        had = past.edges_of(case.target.event.user_id)
        np.add.at(scores, had["target"], 0.5 ** ((case.now - had["time"]) / _HALF_LIFE))
        found.append(scores)
    return found


SCORERS: dict[str, Scorer] = {
    "popularity": popularity,
    "trending": trending,
    "item-knn": item_knn,
    "recent": recent,
    "star": star,
    "buy-again": buy_again,
}
READ_TEXT = frozenset({"recent", "star"})


def _latest(case: Case) -> tuple[Ints, Floats]:
    latest = case.history[: len(_LATEST_WEIGHTS)]
    return latest, _LATEST_WEIGHTS[: len(latest)]


def co_cosine(items: Ints, weights: Floats, past: Past) -> NDArray[np.float64]:
    """Return each item's weighted sum of cosines with `items`, between binary user vectors."""
    item_count = len(past.catalogue)
    norms = np.sqrt(np.maximum(past.distinct_users[:item_count], 1))
    shared = _shared_users(
        past.users_of.edges, past.items_of.edges, item_count, items, weights / norms[items]
    )
    return np.asarray(shared / norms)


@njit(cache=True, nogil=True)
def _shared_users(
    users_of: Edges, items_of: Edges, item_count: int, items: Ints, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    # The marks make a revisit, which is a second edge, count once.
    sums = np.zeros(item_count)
    user_marks, item_marks = np.full(len(items_of.size), -1), np.full(item_count, -1)
    visit = 0
    for at in range(len(items)):
        first = users_of.start[items[at]]
        for user in users_of.rows[first : first + users_of.size[items[at]]]["target"]:
            if user_marks[user] == at:
                continue
            user_marks[user] = at
            visit += 1
            start = items_of.start[user]
            for item in items_of.rows[start : start + items_of.size[user]]["target"]:
                if item_marks[item] != visit:
                    item_marks[item] = visit
                    sums[item] += weights[at]
    return sums

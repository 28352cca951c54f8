"""Scoring in two steps: every candidate on its cheap features, and the best on all of them."""

from collections.abc import Sequence
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.lists.filters import Mask
from tidemem.operators.ranking.columns import CHEAP_COLUMNS
from tidemem.operators.ranking.features import cheap_features, features
from tidemem.operators.ranking.learn import Ranker
from tidemem.operators.ranking.pool import CandidatePool
from tidemem.operators.retrieval.candidates import Reads
from tidemem.operators.retrieval.contexts import UserContexts
from tidemem.state.arrays import Ints, Lists, Records
from tidemem.state.kernels import kernel
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats

# The shortlist has so many at least, and all within so many errors of the top ten.
LEAST_SHORTLIST, _ERRORS, _TOP = 32, 2.0, 10


class Scored(NamedTuple):
    lists: Lists  # the pools
    scores: list[Floats]  # for each pool
    cheap: Floats  # for each of `lists.items`
    shortlisted: Ints  # the places of some of those, in order
    whole: Floats  # all of their features

    def features(self, places: Ints, typical: Floats) -> Floats:
        """Return the features at these places, with typical values for any that were skipped."""
        found = self.shortlisted.searchsorted(places)
        rows = self.whole.take(found, axis=0, mode="clip")
        is_skipped = self.shortlisted.take(found, mode="clip") != places
        rows[is_skipped, CHEAP_COLUMNS:] = typical[CHEAP_COLUMNS:]
        rows[:, :CHEAP_COLUMNS] = self.cheap[places]
        return rows


def score(
    pools: Sequence[CandidatePool],
    contexts: UserContexts,
    retrieved: Records,
    shared: Items,
    reads: Reads,
    ranker: Ranker,
) -> Scored:
    """Score each pool's items. None's score depends on the page that is asked for."""
    lists = Lists.of([pool.items for pool in pools])
    cheap = cheap_features(contexts, lists, shared, reads)
    spans = [*pairwise(lists.starts.tolist())]
    firsts, seconds = zip(*map(ranker.steps, contexts.histories["count"].tolist()), strict=True)
    # One product for each query, as BLAS rounds a row by its place in the matrix.
    scores = [first.scores(cheap[slice(*span)]) for first, span in zip(firsts, spans, strict=True)]

    shortlists = list(map(_shortlist, pools, scores, repeat(ranker.first_step_error)))
    places, starts = places_in(lists, shortlists)
    best = Lists(lists.items[places], starts)
    whole = features(cheap[places], contexts, retrieved, best, shared, reads)
    for own, rows, pool, second, span in zip(
        scores, shortlists, pools, seconds, pairwise(starts.tolist()), strict=True
    ):
        _rescore(own, rows, second.scores(whole[slice(*span)]), pool.is_exempt)
    return Scored(lists, scores, cheap, places, whole)


def places_in(lists: Lists, rows: Sequence[NDArray[np.integer]]) -> Lists:
    """Return the places in `lists.items` of some rows of each list."""
    return Lists.of([own + start for own, start in zip(rows, lists.starts.tolist(), strict=False)])


def _shortlist(pool: CandidatePool, guesses: Floats, error: float) -> NDArray[np.intp]:
    """Return the rows for the second step: those that it may lift to the top, and the exempt."""
    worths = (guesses if pool.lift is None else guesses + pool.lift) - pool.fatigue.falls
    contenders = worths[~pool.is_exempt]
    if len(contenders) <= LEAST_SHORTLIST:
        return np.arange(len(worths))
    contenders.sort()
    least = min(contenders.item(-LEAST_SHORTLIST), contenders.item(-_TOP) - _ERRORS * error)
    return ((worths >= least) | pool.is_exempt).nonzero()[0]


@kernel
def _rescore(scores: Floats, rows: NDArray[np.intp], better: Floats, is_exempt: Mask) -> None:
    """Give the shortlist its second scores, and move the rest by as much as it moved on average."""
    moved = count = 0.0
    for at, row in enumerate(rows):
        if not is_exempt[row]:
            moved, count = moved + better[at] - scores[row], count + 1
    for row in range(len(scores)):
        scores[row] += moved / max(count, 1)
    for at, row in enumerate(rows):
        scores[row] = better[at]

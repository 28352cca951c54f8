"""Ranking a batch of queries: retrieve, describe, score, and keep the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.likeness import cosines_to
from tidemem.operators.ranking.features import Lists, features
from tidemem.operators.ranking.learn import Ranker, ranker
from tidemem.operators.retrieval.askers import Askers, askers_of
from tidemem.operators.retrieval.candidates import Reads, reads_of, retrieve
from tidemem.schemas.hashing import Hashes, salted, stable_hash
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.state.arrays import Ints
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats, in_steps
from tidemem.state.view import View

AT_ONCE = 16  # queries, whose features then fit in the processor's cache

_INSTRUCTED_CANDIDATES = 200


@dataclass(frozen=True, slots=True)
class Rankings:
    """The arrays have a row for each of `lists.items`."""

    queries: Sequence[Query]
    askers: Askers
    shared: Items
    reads: Reads
    ranker: Ranker
    lists: Lists  # the best first
    scores: Floats
    features: Floats
    likeness: Floats  # to the instruction; 0 without one


def rank(
    queries: Sequence[Query], view: View, settings: Settings, instructions: Mapping[str, Floats]
) -> Rankings:
    """`instructions` has the encoder's vector for each query's instruction."""
    askers, shared, reads = askers_of(queries, view, settings), view.items(), reads_of(settings)
    retrieved = retrieve(askers, shared, reads)
    salts = [tie_salt(settings.seed, query.user_id, query.trigger) for query in queries]
    found, counts = retrieved["items"], retrieved["count"].tolist()
    candidates, alike = [], {}
    for at, query in enumerate(queries):
        items = found[at, : counts[at]]
        if query.instruction:
            alike[at] = _likeness(instructions[query.instruction], view)
        if query.candidates is not None:
            items = _offered(query.candidates, view)
        elif query.instruction or len(items) < query.k:
            items = _widened(
                items,
                askers.barred[askers.barred_from[at] : askers.barred_from[at + 1]],
                alike.get(at),
                query.k,
                salts[at],
                view,
            )
        candidates.append(items)

    lists, model = Lists.of(candidates), ranker(view.weights, settings)
    rows, starts = features(askers, retrieved, lists, shared, reads), lists.starts.tolist()
    scores, likeness = np.zeros((2, len(rows)), np.float32)
    hashes, best = view.catalogue.hashes[lists.items], []
    for at, latest_items in enumerate(askers.histories["count"].tolist()):
        # One product for each query, as BLAS rounds a row by its place in the matrix.
        span = slice(starts[at], starts[at + 1])
        scores[span] = model.network(latest_items).scores(rows[span])
        if at in alike:
            likeness[span] = alike[at][candidates[at]]
            scores[span] += settings.ranker.instruction_weight * likeness[span]
        best.append(top_k(scores[span], hashes[span], salts[at], queries[at].k) + starts[at])
    kept, kept_starts = Lists.of(best)
    shown = Lists(lists.items[kept], kept_starts)
    return Rankings(
        queries, askers, shared, reads, model, shown, scores[kept], rows[kept], likeness[kept]
    )


def standing_query(user_id: str, k: int, instruction: str | None = None) -> Query:
    """What to recommend as things stand, with no event or request behind it."""
    return Query("recommend", user_id, None, k, instruction=instruction)


def tie_salt(seed: int, user_id: str, trigger: str) -> int:
    return stable_hash("tie", seed, user_id, trigger)


def top_k(scores: NDArray[np.number], hashes: Hashes, salt: int, k: int) -> NDArray[np.intp]:
    """Positions of the k best scores. Ties fall by a salted hash, never by position."""
    contenders = np.arange(len(scores))
    if len(scores) > k:
        contenders = (scores >= np.partition(scores, -k)[-k]).nonzero()[0]
    best = scores[contenders]
    order = best.argsort()[::-1]
    if (best[order[1:]] == best[order[:-1]]).any():
        order = np.lexsort((salted(hashes[contenders], salt), -best))
    return contenders[order[:k]]


def _offered(item_ids: tuple[str, ...], view: View) -> Ints:
    """Those of a request's candidates that are known and available."""
    found = map(view.catalogue.numbers.find, item_ids)
    items = np.unique(np.array([item for item in found if item is not None], np.int32))
    return items[~view.catalogue.withdrawn[items]]


def _likeness(instruction: Floats, view: View) -> Floats:
    """By item, the cosine of its text to the instruction."""
    catalogue = view.catalogue
    alike, steps = (
        np.empty(len(catalogue), np.float32),
        in_steps(catalogue.calibration().vectors(instruction)),
    )
    cosines_to(steps, catalogue.cards().texts, alike)
    return alike * catalogue.described[: len(catalogue)]


def _widened(
    items: Ints, barred: Ints, likeness: Floats | None, k: int, salt: int, view: View
) -> Ints:
    """With the items nearest to an instruction, and with any others that it takes to make k.

    Only these two cases read the whole catalogue.
    """
    hashes, is_free = view.catalogue.hashes, ~view.catalogue.withdrawn[: len(view.catalogue)]
    is_free[barred] = False
    if likeness is not None:
        alike = np.flatnonzero((likeness > 0) & is_free)
        count = max(k, _INSTRUCTED_CANDIDATES)
        items = np.union1d(items, alike[top_k(likeness[alike], hashes[alike], salt, count)])
    if (short := k - len(items)) > 0:
        is_free[items] = False
        others = np.flatnonzero(is_free)
        items = np.append(items, others[top_k(np.zeros(len(others)), hashes[others], salt, short)])
    return items.astype(np.int32)

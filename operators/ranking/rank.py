"""Ranking a batch of queries: retrieve, describe, score, and keep the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tidemem.operators.ranking.features import Lists, features
from tidemem.operators.ranking.learn import Ranker, ranker
from tidemem.operators.ranking.pool import pool, shown, tie_salt
from tidemem.operators.retrieval.askers import Askers, askers_of
from tidemem.operators.retrieval.candidates import Reads, reads_of, retrieve
from tidemem.operators.steering.steer import Steering, steering_of
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats
from tidemem.state.view import View

AT_ONCE = 16  # queries, whose features then fit in the processor's cache


@dataclass(frozen=True, slots=True)
class Rankings:
    """The arrays have a row for each of `lists.items`."""

    queries: Sequence[Query]
    askers: Askers
    steerings: Sequence[Steering | None]
    shared: Items
    reads: Reads
    ranker: Ranker
    lists: Lists  # the best first
    scores: Floats
    features: Floats


def rank(
    queries: Sequence[Query], view: View, settings: Settings, vectors: Mapping[str, Floats]
) -> Rankings:
    """`vectors` has the encoder's, for what the queries' instructions were understood to say."""
    askers, shared, reads = askers_of(queries, view, settings), view.items(), reads_of(settings)
    retrieved = retrieve(askers, shared, reads)
    steerings = [steering_of(query, view, settings, vectors) for query in queries]
    found, counts, owned = retrieved["items"], retrieved["count"].tolist(), askers.own_from.tolist()
    pools = [
        pool(query, found[at, : counts[at]], askers.own[owned[at] : owned[at + 1]], steering, view)
        for at, (query, steering) in enumerate(zip(queries, steerings, strict=True))
    ]

    lists, model = Lists.of([items for items, _ in pools]), ranker(view.weights, settings)
    rows, starts = features(askers, retrieved, lists, shared, reads), lists.starts.tolist()
    scores, best = np.zeros(len(rows), np.float32), []
    for at, latest_items in enumerate(askers.histories["count"].tolist()):
        query, (items, first_filler) = queries[at], pools[at]
        # One product for each query, as BLAS rounds a row by its place in the matrix.
        span = slice(starts[at], starts[at + 1])
        scores[span] = model.network(latest_items).scores(rows[span])
        if steering := steerings[at]:
            scores[span] += steering.lift[items]
        salt = tie_salt(settings.seed, query.user_id, query.trigger)
        best.append(shown(query, items, scores[span], first_filler, salt, view) + starts[at])
    kept, kept_starts = Lists.of(best)
    listed = Lists(lists.items[kept], kept_starts)
    return Rankings(
        queries, askers, steerings, shared, reads, model, listed, scores[kept], rows[kept]
    )


def standing_query(user_id: str, k: int, instruction: str | None = None) -> Query:
    """What to recommend as things stand, with no event or request behind it."""
    return Query("recommend", user_id, None, k, instruction=instruction)

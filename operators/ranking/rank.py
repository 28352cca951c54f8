"""Ranking a batch of queries: retrieve, describe, score, and keep the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from tidemem.operators.lists.pages import Page, page_of
from tidemem.operators.lists.plans import plan_of
from tidemem.operators.ranking.learn import Ranker, ranker
from tidemem.operators.ranking.pool import pool
from tidemem.operators.ranking.scoring import places_in, score
from tidemem.operators.retrieval.candidates import Reads, reads_of, retrieve
from tidemem.operators.retrieval.contexts import UserContexts, user_contexts
from tidemem.operators.steering.steer import Steering, steering_of
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.state.arrays import Lists
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats
from tidemem.state.view import View

AT_ONCE = 64  # queries, which share the fixed cost of a ranking


@dataclass(frozen=True, slots=True)
class Rankings:
    """A batch of queries' lists, with the features and scores behind them.

    The arrays have a row for each of `lists.items`.
    """

    queries: Sequence[Query]
    contexts: UserContexts
    steerings: Sequence[Steering | None]
    shared: Items
    reads: Reads
    ranker: Ranker
    lists: Lists  # the best first
    scores: Floats
    features: Floats
    pages: Sequence[Page]


def rank(
    queries: Sequence[Query], view: View, settings: Settings, vectors: Mapping[str, Floats]
) -> Rankings:
    """Retrieve, score and arrange a page for each query.

    `vectors` has the encoder's, for what the queries' instructions were understood to say.
    """
    plans = [plan_of(query, settings) for query in queries]
    # The ranker scores the user's own taste, which only tilts a product's list.
    asked = [replace(p.query, context=()) if p.query.context else p.query for p in plans]
    contexts, shared, reads = user_contexts(asked, view, settings), view.items(), reads_of(settings)
    retrieved = retrieve(contexts, shared, reads)
    steerings = [steering_of(query, view, settings, vectors) for query in queries]
    found = retrieved["items"]
    counts = retrieved["count"].tolist()
    owned = contexts.own_from.tolist()
    owns = [contexts.own[first:end] for first, end in pairwise(owned)]
    histories = list(contexts.histories)
    pools = [
        pool(plans[at], found[at, : counts[at]], owns[at], history, steerings[at], shared, view)
        for at, history in enumerate(histories)
    ]

    model = ranker(view.weights, settings)
    scored = score(pools, contexts, retrieved, shared, reads, model)
    pages = [
        page_of(*own, shared, settings)
        for own in zip(plans, pools, scored.scores, histories, strict=True)
    ]
    kept, starts = places_in(scored.lists, [page.rows for page in pages])
    listed = Lists(scored.lists.items[kept], starts)
    scores = np.concatenate([page.scores for page in pages])
    features = scored.features(kept, model.typical)
    return Rankings(
        queries, contexts, steerings, shared, reads, model, listed, scores, features, pages
    )


def standing_query(user_id: str, k: int, instruction: str | None = None) -> Query:
    """Return a query for a user's list as things stand, with no event or request behind it."""
    return Query("recommend", user_id, None, k, instruction=instruction)

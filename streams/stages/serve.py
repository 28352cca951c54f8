"""The ranker's two stages: answer queries, and learn from examples."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.operators.erasure.guards import admitted_queries
from tidemem.operators.explain.reasons import supports
from tidemem.operators.ranking.learn import learn
from tidemem.operators.ranking.rank import rank
from tidemem.schemas.messages import Example, Query, Rerank
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Table
from tidemem.schemas.wire import NoteVersion, Recommendation, RecommendedItem
from tidemem.state.vectors import Floats, check_dimension
from tidemem.state.view import View
from tidemem.streams.stage import Effects, Topic, Worker
from tidemem.streams.stages.reflect import reranked_count


def serve(batch: Sequence[Query], worker: Worker) -> Effects:
    effects = Effects()
    method, forgotten = worker.settings.method, worker.view.forgotten
    queries = _without_bursts(admitted_queries(batch, forgotten))

    def is_reranked(query: Query) -> bool:
        return method.ranker != "online" and not query.follows_events

    def widened(query: Query) -> Query:
        count = reranked_count(query, method)
        return replace(query, k=max(query.k, count)) if is_reranked(query) else query

    for query, first in zip(queries, answers(list(map(widened, queries)), worker), strict=True):
        if is_reranked(query) and first.items:
            effects.send(Topic.RERANKS, query.user_id, Rerank(query, first, forgotten.era))
        else:
            effects.send(Topic.RECOMMENDATIONS, query.user_id, first)
    return effects


def _without_bursts(batch: Sequence[Query]) -> list[Query]:
    """Every request, and for each user one query that covers all of their new events."""
    kept: dict[int | str, Query] = {}
    for at, query in enumerate(batch):
        if not query.follows_events:
            kept[at] = query
            continue
        earlier = kept.pop(query.user_id, query)
        events = tuple({e.key: e for e in (*earlier.unobserved, *query.unobserved)}.values())
        newest = max(events, key=lambda event: (event.timestamp, event.event_id))
        kept[query.user_id] = replace(query, trigger=newest.event_id, unobserved=events)
    return list(kept.values())


def answers(queries: Sequence[Query], worker: Worker) -> list[Recommendation]:
    texts = list({query.instruction: None for query in queries if query.instruction})
    vectors = worker.text_encoder.encode_queries(texts) if texts else ()
    wishes = dict(zip(texts, vectors, strict=True))
    return [
        answer(query, worker.view, worker.settings, wishes.get(query.instruction or ""))
        for query in queries
    ]


def answer(
    query: Query, view: View, settings: Settings, wish: Floats | None = None
) -> Recommendation:
    if wish is not None:
        check_dimension(settings.encoder, len(wish), view.catalogue.dimension)
    ranking = rank(query, view, settings, wish)
    ids = [view.catalogue.numbers.ids[item] for item in ranking.items.tolist()]
    scores = ranking.scores.tolist()
    if query.with_reasons:
        behind = supports(ranking, view)
        cited = [tuple(NoteVersion(n.id, n.version) for n in support.notes) for support in behind]
        items = tuple(map(RecommendedItem, ids, scores, (s.reason for s in behind), cited))
    else:
        items = tuple(map(RecommendedItem, ids, scores))
    return Recommendation(
        user_id=query.user_id, as_of=ranking.context.history.now, trigger=query.trigger, items=items
    )


def train(batch: Sequence[Example], worker: Worker) -> Effects:
    effects = Effects()
    if weights := learn(worker.view.weights, batch, worker.settings):
        effects.put(Table.WEIGHTS, weights)
    return effects

"""The ranker's two stages: answer queries, and learn from examples."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.operators.erasure.guards import admitted_queries
from tidemem.operators.explain.recommendations import recommendations
from tidemem.operators.lists.plans import plan_of
from tidemem.operators.ranking.learn import learn
from tidemem.operators.ranking.rank import AT_ONCE, rank
from tidemem.operators.splits import exposure_to
from tidemem.operators.steering.steer import texts_to_encode
from tidemem.schemas.batching import batched
from tidemem.schemas.messages import Examples, Query, Rerank, UserJob, Utterance
from tidemem.schemas.methods import Method
from tidemem.schemas.requests import Recommendation
from tidemem.schemas.tables import Table
from tidemem.state.vectors import check_dimension
from tidemem.streams.stage import Effects, Send, StageContext, Topic
from tidemem.streams.stages.reflect import reranked_count
from tidemem.streams.stages.understand import reader_of


def serve(batch: Sequence[Query], context: StageContext) -> Effects:
    """Answer each query, or pass it on to have its instruction read or its list reranked."""
    effects = Effects()
    method, forgotten = context.settings.method, context.view.forgotten
    queries = []
    admitted = admitted_queries([query for query in batch if not query.is_notice], forgotten)
    for query in _without_bursts(admitted):
        if query.instruction and not query.understood:  # plain lists must not wait for it
            said = Utterance(query.user_id, query.instruction, query=query)
            effects.send(Topic.SAID, query.user_id, said)
        else:
            queries.append(query)

    def is_reranked(query: Query) -> bool:
        is_asked = method.ranker != "online" and not query.follows_events
        return is_asked and plan_of(query, context.settings).may_be_reranked

    def widened(query: Query) -> Query:
        count = max(query.offset + query.k, reranked_count(query, method))
        return replace(query, k=count, offset=0) if is_reranked(query) else query

    for query, first in zip(queries, answers(list(map(widened, queries)), context), strict=True):
        effects.sends += exposing(query, first, context)
        if is_reranked(query) and first.items:
            effects.send(Topic.RERANKS, query.user_id, Rerank(query, first, forgotten.generation))
        else:
            effects.send(Topic.RECOMMENDATIONS, query.user_id, first)
    effects.sends += [_notice(query, method) for query in batch if query.is_notice]
    return effects


def exposing(query: Query, answer: Recommendation, context: StageContext) -> list[Send]:
    """Return the record that counts a user in a split, if this is their first list of it."""
    exposure = exposure_to(answer, query.unobserved, context.view, context.settings)
    job = UserJob(query.user_id, exposure=exposure)
    return [Send(Topic.INTERACTIONS_BY_USER, query.user_id, job)] if exposure else []


def _notice(query: Query, method: Method) -> Send:
    """Return the notice that a user is forgotten, on the path of requests so that it comes last."""
    notice = Recommendation(
        user_id=query.user_id,
        as_of=query.now or 0.0,
        trigger=query.trigger,
        items=(),
        forgotten=True,
    )
    if method.ranker == "online":
        return Send(Topic.RECOMMENDATIONS, query.user_id, notice)
    return Send(Topic.RERANKS, query.user_id, Rerank(query, notice))


def _without_bursts(batch: Sequence[Query]) -> list[Query]:
    """Return every request, and for each user one query that covers all of their new events."""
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


def answers(queries: Sequence[Query], context: StageContext) -> list[Recommendation]:
    """Answer the queries, first reading any instruction that has not been read."""
    unread = {q.instruction: None for q in queries if q.instruction and not q.understood}
    if readings := {text: reader_of(context).read(text) for text in unread}:
        queries = [
            replace(q, understood=q.understood or readings.get(q.instruction or ""))
            for q in queries
        ]
    texts = list({t: None for q in queries if q.understood for t in texts_to_encode(q.understood)})
    vectors = context.text_encoder.encode_queries(texts) if texts else ()
    instructions = dict(zip(texts, vectors, strict=True))
    view, settings = context.view, context.settings
    for vector in vectors:
        check_dimension(settings.encoder, len(vector), view.catalogue.dimension)
    rankings = (rank(batch, view, settings, instructions) for batch in batched(queries, AT_ONCE))
    return [answer for ranked in rankings for answer in recommendations(ranked, view)]


def train(batch: Sequence[Examples], context: StageContext) -> Effects:
    """Take gradient steps on the examples, and store the new weights."""
    effects = Effects()
    earlier = context.view.weights
    with context.released():
        weights = learn(earlier, [e for own in batch for e in own.examples], context.settings)
    if weights:
        effects.put(Table.WEIGHTS, weights)
    return effects

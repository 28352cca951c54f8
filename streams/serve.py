"""The ranker's two stages: answer queries, and learn from examples."""

from collections.abc import Sequence

from tidemem.operators.learn import learn
from tidemem.operators.rank import rank
from tidemem.operators.reasons import supports
from tidemem.schemas.messages import Example, Query
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Table
from tidemem.schemas.wire import NoteVersion, Recommendation, RecommendedItem
from tidemem.state.view import View
from tidemem.streams.stage import Effects, Topic, Worker


def serve(batch: Sequence[Query], worker: Worker) -> Effects:
    effects = Effects()
    for query in batch:
        effects.send(
            Topic.RECOMMENDATIONS, query.user_id, answer(query, worker.view, worker.settings)
        )
    return effects


def answer(query: Query, view: View, settings: Settings) -> Recommendation:
    ranking = rank(query, view, settings)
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

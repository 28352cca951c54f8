"""The ranker's two stages: answer queries, and learn from examples."""

from collections.abc import Sequence

from tidemem.operators.learn import learn, ranker
from tidemem.operators.rank import Ranking, rank
from tidemem.operators.reasons import Support, supports
from tidemem.schemas.messages import Example, Query
from tidemem.schemas.tables import Table
from tidemem.schemas.wire import NoteVersion, Recommendation, RecommendedItem
from tidemem.state.view import View
from tidemem.streams.stage import Effects, Topic, Worker


def serve(batch: Sequence[Query], worker: Worker) -> Effects:
    effects = Effects()
    view, settings = worker.view, worker.settings
    network = ranker(view.weights, settings)
    for query in batch:
        ranking = rank(query, view, network, settings)
        behind = supports(ranking, view, network) if query.with_reasons else None
        answer = recommendation(query, ranking, behind, view)
        effects.send(Topic.RECOMMENDATIONS, query.user_id, answer)
    return effects


def recommendation(
    query: Query, ranking: Ranking, behind: Sequence[Support] | None, view: View
) -> Recommendation:
    ids = [view.catalogue.numbers.ids[item] for item in ranking.items.tolist()]
    scores = ranking.scores.tolist()
    if behind is None:
        items = tuple(map(RecommendedItem, ids, scores))
    else:
        cited = [tuple(NoteVersion(n.id, n.version) for n in support.notes) for support in behind]
        items = tuple(map(RecommendedItem, ids, scores, (s.reason for s in behind), cited))
    return Recommendation(
        user_id=query.user_id, as_of=ranking.context.history.now, trigger=query.trigger, items=items
    )


def train(batch: Sequence[Example], worker: Worker) -> Effects:
    effects = Effects()
    if weights := learn(worker.view.weights, batch, worker.settings):
        effects.put(Table.WEIGHTS, weights)
    return effects

"""Ranking: gather, retrieve, score, and keep the best."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.ranking.features import features
from tidemem.operators.ranking.learn import parts_read, ranker
from tidemem.operators.ranking.network import Network
from tidemem.operators.retrieval.gather import Context, candidates, gather
from tidemem.operators.retrieval.history import history_of
from tidemem.schemas.hashing import Hashes, salted, stable_hash
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats
from tidemem.state.view import View

_INSTRUCTED_CANDIDATES = 200
_ORDINARY_ITEMS = 33


@dataclass(frozen=True, slots=True)
class Ranking:
    context: Context
    network: Network
    items: Ints  # best first
    scores: Floats
    features: Floats
    likeness: Floats  # to the instruction; 0 without one
    ordinary: Floats  # for reasons, the features of items from all over the catalogue


def rank(query: Query, view: View, settings: Settings, wish: Floats | None = None) -> Ranking:
    """`wish` is the vector of the query's instruction."""
    history = history_of(
        view,
        query.user_id,
        query.now,
        query.unobserved,
        knows_request_time=settings.ranker.knows_request_time,
    )
    context = gather(history, view, settings.rules, parts_read(view.weights, settings))
    hashes, salt = view.catalogue.hashes, tie_salt(settings.seed, query.user_id, query.trigger)
    likeness = _likeness(wish, view)
    if query.candidates is None:
        marked = candidates(context, view)
        if wish is not None:
            alike = np.flatnonzero((likeness > 0) & ~context.barred)
            count = max(query.k, _INSTRUCTED_CANDIDATES)
            marked[alike[top_k(likeness[alike], hashes[alike], salt, count)]] = True
        items = _filled(marked, context, view, query.k, salt)
    else:
        items = _offered(query.candidates, view)
    count = len(view.catalogue)
    spread = (
        np.arange(_ORDINARY_ITEMS * bool(query.with_reasons and count)) * count // _ORDINARY_ITEMS
    )
    described = features(context, np.concatenate((items, spread), dtype=np.int32), view)
    rows, ordinary = described[: len(items)], described[len(items) :]
    network = ranker(view.weights, settings)
    scores = network.scores(rows) + settings.ranker.instruction_weight * likeness[items]
    best = top_k(scores, hashes[items], salt, query.k)
    items = items[best]
    return Ranking(context, network, items, scores[best], rows[best], likeness[items], ordinary)


def standing_query(user_id: str, k: int) -> Query:
    """What to recommend as things stand, with no event or request behind it."""
    return Query("recommend", user_id, None, k)


def tie_salt(seed: int, user_id: str, trigger: str) -> int:
    return stable_hash("tie", seed, user_id, trigger)


def top_k(scores: NDArray[np.number], hashes: Hashes, salt: int, k: int) -> NDArray[np.intp]:
    """Positions of the k best scores. Ties fall by a salted hash, never by position."""
    contenders = np.arange(len(scores))
    if len(scores) > k:
        contenders = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    order = np.lexsort((salted(hashes[contenders], salt), -scores[contenders]))
    return contenders[order[:k]]


def _offered(item_ids: tuple[str, ...], view: View) -> Ints:
    """Those of a request's candidates that are known and available."""
    found = map(view.catalogue.numbers.find, item_ids)
    items = np.unique(np.array([item for item in found if item is not None], np.int32))
    return items[~view.catalogue.withdrawn[items]]


def _likeness(wish: Floats | None, view: View) -> Floats:
    """By item, the cosine of its text to the instruction."""
    catalogue, count = view.catalogue, len(view.catalogue)
    if wish is None:
        return np.zeros(count, np.float32)
    return np.asarray(catalogue.vectors[:count] @ wish * catalogue.described[:count])


def _filled(marked: NDArray[np.bool_], context: Context, view: View, k: int, salt: int) -> Ints:
    """The candidates; where memory offers fewer than k, other items make up the number."""
    if (short := k - np.count_nonzero(marked)) > 0:
        others = np.flatnonzero(~(marked | context.barred))
        drawn = top_k(np.zeros(len(others)), view.catalogue.hashes[others], salt, int(short))
        marked[others[drawn]] = True
    return np.flatnonzero(marked).astype(np.int32)

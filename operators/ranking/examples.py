"""Examples for the ranker: an event as a choice among candidates, before the view has the event."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tidemem.operators.ranking.columns import LAYOUT
from tidemem.operators.ranking.features import cheap_features, features
from tidemem.operators.ranking.rank import AT_ONCE
from tidemem.operators.retrieval.candidates import reads_of, retrieve
from tidemem.operators.retrieval.contexts import UserContexts, user_contexts
from tidemem.schemas.batching import batched
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import FEATURE_STEPS, Example, Query
from tidemem.schemas.settings import RankerSettings, Settings
from tidemem.schemas.tables import Event, Weights
from tidemem.state.arrays import Hashes, Ints, Lists, Records
from tidemem.state.kernels import kernel
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats
from tidemem.state.view import View

# Of the choices that retrieval missed. They teach how to rank a caller's own candidates, but all
# of them would drown out those that decide the top of a list.
_MISSED_SHARE = 0.2
_OWN, _BARRED, _RETRIEVED, _DRAWN = 1, 2, 3, 4
_DRAWS_PER_NEGATIVE = 8


def examples_of(
    events: Iterable[Event], visits: Mapping[str, Sequence[Event]], view: View, settings: Settings
) -> list[Example]:
    """Return training examples for a sample of the events.

    `visits` has each user's events that the view has yet to store, these among them.
    """
    chosen = list(_chosen(events, view, settings).items())
    batches = batched(chosen, AT_ONCE)
    return [example for batch in batches for example in _capture(batch, visits, view, settings)]


def _chosen(events: Iterable[Event], view: View, settings: Settings) -> dict[int, Event]:
    """Return events by example id: all while the ranker is young, then a seeded share, to a cap."""
    limit = 2**64 * _share(view.weights, settings.ranker)
    by_id = {
        id_: event
        for event in events
        if (id_ := stable_hash("example", settings.seed, *event.key)) < limit
        and view.catalogue.numbers.find(event.item_id) is not None
    }
    return {id_: by_id[id_] for id_ in heapq.nsmallest(settings.ranker.examples_per_batch, by_id)}


def _share(weights: Weights | None, settings: RankerSettings) -> float:
    is_young = weights is None or weights.examples < settings.young_until_examples
    return 1.0 if is_young else settings.example_share


def _capture(
    batch: Sequence[tuple[int, Event]],
    visits: Mapping[str, Sequence[Event]],
    view: View,
    settings: Settings,
) -> list[Example]:
    queries = [
        Query(e.event_id, e.user_id, e.timestamp, 0, unobserved=tuple(visits[e.user_id]))
        for _, e in batch
    ]
    contexts = user_contexts(queries, view, settings)
    shared = view.items()
    reads = reads_of(settings)
    retrieved = retrieve(contexts, shared, reads)
    ids = np.array([id_ for id_, _ in batch], np.uint64)
    chosen = np.array([view.catalogue.numbers.find(e.item_id) for _, e in batch], np.int32)
    hard, uniform = settings.ranker.hard_negatives, settings.ranker.uniform_negatives
    room = len(batch) * (1 + hard + uniform)
    items, importances = np.empty(room, np.int32), np.empty(room, np.float32)
    starts, pool = np.zeros(len(batch) + 1, np.int32), np.empty_like(retrieved["items"][0])
    sizes = (len(view.catalogue), hard, uniform)
    _draw(chosen, ids, contexts, retrieved, shared, sizes, pool, Lists(items, starts), importances)
    lists = Lists(items[: starts[-1]], starts)
    cheap = cheap_features(contexts, lists, shared, reads)
    rows = features(cheap, contexts, retrieved, lists, shared, reads)
    steps, bounds = np.rint(rows * np.float32(FEATURE_STEPS)).astype("<i2"), starts.tolist()
    return [
        Example(
            id_,
            steps[first:end].tobytes(),
            importances[first:end].tobytes(),
            LAYOUT,
            strength=settings.feedback.meaning_of(event.kind or "").strength,
        )
        for (id_, event), first, end in zip(batch, bounds, bounds[1:], strict=False)
        if end - first > 1
    ]


@kernel
def _draw(
    chosen: Ints,
    ids: Hashes,
    contexts: UserContexts,
    retrieved: Records,
    shared: Items,
    sizes: tuple[int, int, int],
    pool: Ints,
    lists: Lists,
    importances: Floats,
) -> None:
    """List each chosen item, then retrieved ones and others, with how many each stands for.

    The list is empty for an item that could not have been offered, and for most that were missed.
    """
    marks, withdrawn = shared.scratch.slots, shared.metadata.withdrawn
    catalogue, most_hard, most_uniform = sizes
    for query, item in enumerate(chosen):
        first = end = lists.starts[query]
        found = retrieved[query]["items"][: retrieved[query]["count"]]
        owns = contexts.own[contexts.own_from[query] : contexts.own_from[query + 1]]
        others, pooled, state = catalogue - len(found), 0, _next(ids[query])
        for own in owns:
            others -= own["is_barred"]
            marks[own["item"]] = _BARRED if own["is_barred"] else _OWN
        returning = 0  # of the pool, which has them last
        for candidate in found:
            returning += marks[candidate] == _OWN and candidate != item
            marks[candidate], pool[pooled] = _RETRIEVED, candidate
            pooled += candidate != item
        for own in owns:
            marks[own["item"]] *= marks[own["item"]] != _OWN
        is_missed = marks[item] == 0 and not withdrawn[item]
        if marks[item] == _RETRIEVED or (is_missed and _below(state, 1000) < 1000 * _MISSED_SHARE):
            lists.items[end], importances[end], marks[item] = item, 1, _DRAWN
            # The user's own items get up to half of the draws, since they are few and rank high.
            new, end = pooled - returning, end + 1
            of_own = min(returning, max(most_hard // 2, most_hard - new))
            of_new = min(most_hard - of_own, new)
            for group, hard in ((pool[:new], of_new), (pool[new:pooled], of_own)):
                for at in range(hard):
                    state = _next(state)
                    drawn = at + _below(state, len(group) - at)
                    lists.items[end], importances[end] = group[drawn], len(group) / hard
                    group[drawn], end = group[at], end + 1
            uniform_from = end
            for _ in range(_DRAWS_PER_NEGATIVE * most_uniform):
                state = _next(state)
                drawn = _below(state, catalogue)
                if end - uniform_from < most_uniform and not (marks[drawn] or withdrawn[drawn]):
                    lists.items[end], marks[drawn] = drawn, _DRAWN
                    end += 1
            for at in range(uniform_from, end):
                importances[at] = (others - is_missed) / (end - uniform_from)
        lists.starts[query + 1] = end
        for own in owns:
            marks[own["item"]] = 0
        for marked in (found, lists.items[first:end]):
            for other in marked:
                marks[other] = 0


@kernel
def _next(state: np.uint64) -> np.uint64:
    """Return the next state of Knuth's 64-bit linear congruential generator."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@kernel
def _below(state: np.uint64, count: int) -> int:
    return int(np.int64(state >> np.uint64(33)) % count)

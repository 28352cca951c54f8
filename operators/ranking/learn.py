"""Online learning: capture an example before its event is observed, and train on it later."""

import heapq
from collections.abc import Iterable

import numpy as np

from tidemem.operators.ranking.features import feature_names, features, parts_behind
from tidemem.operators.ranking.negatives import with_negatives
from tidemem.operators.ranking.network import Network
from tidemem.operators.retrieval.gather import Context, Parts, candidates
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import Example
from tidemem.schemas.settings import RankerSettings, Settings
from tidemem.schemas.tables import Event, Weights
from tidemem.state.vectors import Floats
from tidemem.state.view import View

# What the ranker believes before its first example.
_PRIOR = {
    "co_recent": 1.0,
    "co_close": 1.0,
    "pruned_users": 0.5,
    "two_hops": 0.5,
    "events_10d": 0.5,
    "events_30d": 0.5,
    "text_recent": 0.5,
    "interest_latest": 0.5,
}
_MOMENTUM_KEPT, _VARIANCE_KEPT = 0.9, 0.999
_AVERAGED_STEPS = 100
_CENTERED_EXAMPLES = 5000
_REMEMBERED_EXAMPLES = 4096


def parts_read(weights: Weights | None, settings: Settings) -> Parts:
    """A ranker goes on reading the parts of the memory that it began with."""
    return parts_behind(weights.features) if weights else frozenset(settings.method.reads)


def choose_examples(
    events: Iterable[Event], weights: Weights | None, settings: Settings
) -> list[Event]:
    """The events to learn from: all while the ranker is young, then a seeded share, to a cap.

    An example costs as much as a recommendation, and the ranker gains little from the rest.
    """
    young = weights is None or weights.examples < settings.ranker.young_until_examples
    limit = 2**64 * (1 if young else settings.ranker.example_share)
    by_id = {example_id(event, settings.seed): event for event in events}
    ids = heapq.nsmallest(settings.ranker.examples_per_batch, by_id)
    return [by_id[id_] for id_ in ids if id_ < limit]


def example_id(event: Event, seed: int) -> int:
    return stable_hash("example", seed, event.user_id, event.event_id)


def capture(event: Event, context: Context, view: View, settings: Settings) -> Example | None:
    """The event as a choice among candidates and random items; None if it could not be ranked."""
    chosen = view.catalogue.numbers.find(event.item_id)
    if chosen is None or context.barred[chosen]:
        return None
    id_, retrieved = example_id(event, settings.seed), candidates(context, view)
    counts = (settings.ranker.hard_negatives, settings.ranker.uniform_negatives)
    items, stands_for = with_negatives(
        chosen, retrieved, context.barred, view.catalogue.hashes, np.uint64(id_), counts
    )
    return Example(id_, features(context, items, view).astype("<f2").tobytes(), _pack(stands_for))


def ranker(weights: Weights | None, settings: Settings) -> Network:
    weights = _current(weights, settings)
    return Network(_unpack(weights.serving), _unpack(weights.center), weights.hidden)


def learn(
    weights: Weights | None, examples: Iterable[Example], settings: Settings
) -> Weights | None:
    """The weights after Adam steps over the examples, or None if none of them is new."""
    weights = _current(weights, settings)
    learned = np.frombuffer(weights.learned, "<u8").tolist()
    seen = set(learned)
    width = len(weights.features)
    # One of another width was captured by an earlier release, before there were any weights.
    fresh = {e.id: e for e in examples if e.id not in seen and _width(e) == width}
    if not fresh:
        return None
    ids = sorted(fresh)  # hashes, so this shuffles the batch
    lists, stands_for = _padded([fresh[id_] for id_ in ids], width)

    serving, training, momentum, variance = (
        _unpack(packed).copy()
        for packed in (weights.serving, weights.training, weights.momentum, weights.variance)
    )
    center = _unpack(weights.center)
    pull = min(len(ids) / min(weights.examples + len(ids), _CENTERED_EXAMPLES), 1)
    center = center + pull * (lists[stands_for > 0].mean(axis=0) - center)
    network = Network(training, center, weights.hidden)
    steps = weights.steps
    for batch in _minibatches(len(ids), settings.ranker):
        steps += 1
        gradient = network.gradient(lists[batch], stands_for[batch])
        # A thin batch, as on a quiet day, counts for less.
        gradient *= len(batch) / settings.ranker.examples_per_step
        momentum += (1 - _MOMENTUM_KEPT) * (gradient - momentum)
        variance += (1 - _VARIANCE_KEPT) * (gradient * gradient - variance)
        spread = np.sqrt(variance / (1 - _VARIANCE_KEPT**steps)) + 1e-8
        training -= settings.ranker.learning_rate * momentum / spread
        serving += (training - serving) / min(1 + steps / 10, _AVERAGED_STEPS)
    return Weights(
        weights.features,
        weights.hidden,
        steps,
        weights.examples + len(ids),
        center=_pack(center),
        serving=_pack(serving),
        training=_pack(training),
        momentum=_pack(momentum),
        variance=_pack(variance),
        learned=np.array((learned + ids)[-_REMEMBERED_EXAMPLES:], "<u8").tobytes(),
    )


def _minibatches(count: int, settings: RankerSettings) -> list[np.ndarray]:
    return np.array_split(np.arange(count), -(-count // settings.examples_per_step))


def _width(example: Example) -> int:
    return 2 * len(example.features) // len(example.stands_for)


def _padded(examples: list[Example], width: int) -> tuple[Floats, Floats]:
    longest = max(len(example.stands_for) for example in examples) // 4
    lists = np.zeros((len(examples), longest, width), np.float32)
    stands_for = np.zeros((len(examples), longest), np.float32)
    for at, example in enumerate(examples):
        rows = np.frombuffer(example.features, "<f2").reshape(-1, width)
        lists[at, : len(rows)] = rows
        stands_for[at, : len(rows)] = _unpack(example.stands_for)
    return lists, stands_for


def _current(weights: Weights | None, settings: Settings) -> Weights:
    names = feature_names(parts_read(weights, settings))
    if weights is None:
        prior = np.array([_PRIOR.get(name, 0) for name in names], np.float32)
        start = Network.untrained(prior, settings.ranker.hidden, settings.seed).parameters
        packed, zeros = _pack(start), _pack(np.zeros_like(start))
        arrays = (_pack(np.zeros_like(prior)), packed, packed, zeros, zeros, b"")
        return Weights(names, settings.ranker.hidden, 0, 0, *arrays)
    if weights.features != names:
        raise InputError("the stored ranker was trained on other features; upgrade tidemem")
    return weights


def _pack(values: np.ndarray) -> bytes:
    return values.astype("<f4").tobytes()


def _unpack(packed: bytes) -> Floats:
    return np.frombuffer(packed, "<f4")

"""A round of learning: find the concepts, train their vectors, judge them, and link them."""

import numpy as np

from tidemem.operators.concepts.links import links_among
from tidemem.operators.concepts.sample import Sample
from tidemem.operators.concepts.tastes import strengths_of
from tidemem.operators.concepts.vectors import Parameters, train, untrained_map
from tidemem.operators.concepts.vocabulary import Vocabulary, name_of, vocabulary_of
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.tables import Concepts
from tidemem.state.arrays import Hashes
from tidemem.state.shared.concepts import (
    AXES,
    LearnedConcepts,
    add_concepts,
    concept_numbers,
    concepts_in,
)
from tidemem.state.shared.shared import Shared
from tidemem.state.vectors import Floats, unit

_EVENTS_GROWTH, _FEWEST_EVENTS, _MOST_EVENTS = 0.25, 200, 100_000  # between two rounds
_ITEMS_GROWTH = 0.1
_PAIRS_PER_EVENT, _FEWEST_PAIRS, _MOST_PAIRS = 3, 32_768, 3_000_000
_NAMES_BYTES = 1_500_000  # of all tastes together, so that the row fits in one Kafka message
_MAP_STEPS = 256  # to the unit. A product with an embedding is then exact, in any batch.


def is_due(
    shared: Shared, new_events: int = 0, new_items: int = 0, last: Concepts | None = None
) -> bool:
    """Return whether enough has changed since the last round, counting what is about to."""
    last, events = last or shared.concepts.row, int(shared.clock["events"][0]) + new_events
    items = int(np.count_nonzero(shared.catalogue.described)) + new_items
    if events < _FEWEST_EVENTS or not items:
        return False
    # A round reads every item, so a large catalogue waits for more, until its events outnumber it.
    wait = min(max(_EVENTS_GROWTH * last.events, min(2 * last.events, items)), _MOST_EVENTS)
    wait = max(wait, _FEWEST_EVENTS)
    return abs(events - last.events) >= wait or abs(items - last.items) > _ITEMS_GROWTH * last.items


def learn_round(last: Concepts, sample: Sample, seed: int) -> Concepts:
    """Return what is known after one more round. It reads nothing but its arguments."""
    (events, items), vocabulary = sample.counts, vocabulary_of(sample)
    random, count = np.random.default_rng(stable_hash(seed, events, items)), len(vocabulary.keys)
    numbers = np.fromiter(concept_numbers(vocabulary.keys, last.verdicts).values(), np.int32)
    of_item = concepts_in(sample.texts, sample.facets, vocabulary.keys, numbers, count)

    model = _resumed(last, vocabulary.keys, sample.embeddings.shape[1], random)
    unlearned = events if items != last.items and not last.names else abs(events - last.events)
    pairs = min(max(_PAIRS_PER_EVENT * unlearned, _FEWEST_PAIRS), _MOST_PAIRS)
    train(model, of_item, sample, pairs, random)
    text_map = np.rint(model.text_map * _MAP_STEPS) / np.float32(_MAP_STEPS)
    sums = sample.embeddings @ text_map[:-1] + text_map[-1]
    add_concepts(of_item, model.vectors, sums)

    strengths = strengths_of(of_item, vocabulary, sample)
    rejected = np.array([v.key for v in last.verdicts if v.is_rejected], np.uint64)
    strengths[np.isin(vocabulary.keys, rejected) | (numbers != np.arange(1, count + 1))] = 0
    links, similarities = links_among(of_item, strengths, unit(sums))
    return Concepts(
        events,
        items,
        _names(last, vocabulary, strengths, sample),
        keys=vocabulary.keys.astype("<u8").tobytes(),
        strengths=strengths.astype("<f4").tobytes(),
        vectors=model.vectors.astype("<f2").tobytes(),
        links=links.astype("<u2").tobytes(),
        similarities=similarities.astype("<f2").tobytes(),
        text_map=text_map.astype("<f4").tobytes(),
        squares=np.concatenate((model.vector_squares, model.map_squares), dtype="<f4").tobytes(),
        verdicts=last.verdicts,
    )


def _names(
    last: Concepts, vocabulary: Vocabulary, strengths: Floats, sample: Sample
) -> tuple[str, ...]:
    """Return each taste's name. A model may name a phrase, but a facet keeps the catalogue's."""
    given, names = {verdict.key: verdict.name for verdict in last.verdicts}, [""] * len(strengths)
    tastes = np.flatnonzero(strengths).tolist()
    for at in tastes:
        name = None if vocabulary.is_facet[at] else given.get(vocabulary.keys.item(at))
        written = (name or name_of(at, vocabulary, sample)).encode()
        names[at] = written[: _NAMES_BYTES // len(tastes)].decode(errors="ignore")
    return tuple(names)


def _resumed(
    last: Concepts, keys: Hashes, dimension: int, random: np.random.Generator
) -> Parameters:
    """Return the last round's parameters for these concepts. A new one begins at zero."""
    vectors, squares = np.zeros((len(keys), AXES), np.float32), np.zeros(len(keys), np.float32)
    if not last.text_map:
        return Parameters(
            vectors, untrained_map(dimension, random), squares, np.zeros(dimension, "f4")
        )
    learned, earlier = LearnedConcepts.of(last), np.frombuffer(last.squares, "<f4")
    _, here, there = np.intersect1d(keys, learned.keys, assume_unique=True, return_indices=True)
    vectors[here], squares[here] = learned.vectors[there], earlier[there]
    return Parameters(vectors, learned.text_map.copy(), squares, earlier[-dimension:].copy())

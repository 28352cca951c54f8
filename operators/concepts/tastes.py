"""Which concepts are tastes: having had one makes a user's other items likelier to have it.

A facet is one until the stream shows that it is not. A phrase must show that it is, and must also
read as a whole phrase that its items are about. No test depends on a language.
"""

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.concepts.sample import Sample
from tidemem.operators.concepts.vocabulary import Shares, Vocabulary
from tidemem.state.arrays import Ints, Records
from tidemem.state.kernels import kernel
from tidemem.state.vectors import Floats, unit

# A lift is the weight of the pairs of items that share a concept, over what chance would give.
_FACET_LIFT, _FACET_JUDGED_FROM, _PHRASE_LIFT = 1.1, 50.0, 2.0
_FEWEST_PAIRED = 3  # of its items, each had with another of them
_NEIGHBOR, _PROBED_ITEMS = 10, 128

_PAIRS = np.dtype(
    [
        ("items", "i4"),
        ("paired", "i4"),
        ("within", "f8"),  # the weight of the pairs whose two items have the concept
        ("all", "f8"),  # of those whose first does
        ("squares", "f8"),  # of each item's part of that
        ("last_item", "i4"),
        ("last_paired", "i4"),
    ]
)


def strengths_of(of_item: Ints, vocabulary: Vocabulary, sample: Sample) -> Floats:
    """Return how well each concept names a taste, from 0, for one that is none, to 1."""
    pairs = np.zeros(len(vocabulary.keys) + 1, _PAIRS)
    _count(of_item, sample.pair_starts, sample.others, sample.weights, pairs)
    pairs = pairs[1:]
    expected = np.maximum(pairs["all"] ** 2 - pairs["squares"], 0) / max(sample.weights.sum(), 1e-9)
    lift = (pairs["within"] + 1) / (expected + 1)
    is_facet_a_taste = (lift >= _FACET_LIFT) | (expected < _FACET_JUDGED_FROM)

    is_a_word = vocabulary.lengths == 1
    likeness = _likeness(of_item, pairs["items"], sample.embeddings)
    # A few items can be alike by chance, and one word says less than several do.
    least = np.where(is_a_word, 0.45, 0.3) + np.where(is_a_word, 0.6, 0.3) / np.sqrt(
        pairs["items"] + 1
    )
    is_phrase_a_taste = (lift >= _PHRASE_LIFT) & (pairs["paired"] >= _FEWEST_PAIRED)
    is_phrase_a_taste &= (likeness >= least) & _is_whole(vocabulary) & ~_is_copied(vocabulary)
    of_phrases = np.where(is_a_word, 0.5, 0.65) + 0.2 * vocabulary.closes
    strengths = np.where(vocabulary.is_facet, is_facet_a_taste, is_phrase_a_taste * of_phrases)
    return np.asarray(strengths, np.float32)


def _is_whole(vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """Return which phrases are no mere part of a longer one, and begin or end as phrases do."""
    opens, closes, is_a_word = vocabulary.opens, vocabulary.closes, vocabulary.lengths == 1
    has_an_end = (closes >= 0.3) | (opens >= 0.7)
    is_bound = (vocabulary.cohesion >= 0.15) | ((opens >= 0.7) & (closes >= 0.7))
    return np.asarray(
        (vocabulary.extended < np.where(is_a_word, 0.55, 0.7)) & has_an_end & is_bound
    )


def _is_copied(vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """Return which phrases are mostly in one passage that a seller's descriptions repeat."""
    is_repeated = vocabulary.contexts < np.maximum(0.6 * vocabulary.counts, _FEWEST_PAIRED)
    return np.asarray(is_repeated & (vocabulary.in_title < 0.2))


def _likeness(of_item: Ints, sizes: Ints, embeddings: Floats) -> Shares:
    """Return the mean cosine among each concept's items, over that of near neighbours.

    Long descriptions are less alike than titles are, and the ratio is the same for both.
    """
    texts = unit(embeddings - embeddings.mean(axis=0))
    sums = np.zeros((len(sizes), texts.shape[1]), np.float32)
    _sum(of_item, texts, sums)
    within = (np.einsum("ij,ij->i", sums, sums) - sizes) / np.maximum(sizes * (sizes - 1.0), 1)
    place = min(_NEIGHBOR, len(texts) // 8) + 1
    near = np.partition(texts[:_PROBED_ITEMS] @ texts.T, -place)[:, -place]
    return np.asarray(within / max(float(np.median(near)), 0.05))


@kernel
def _sum(of_item: Ints, texts: Floats, sums: Floats) -> None:
    for item in range(len(of_item)):
        for concept in of_item[item]:
            if not concept:
                break
            for axis in range(texts.shape[1]):
                sums[concept - 1, axis] += texts[item, axis]


@kernel
def _count(of_item: Ints, starts: Ints, others: Ints, weights: Floats, pairs: Records) -> None:
    for item in range(len(of_item)):
        total = weights[starts[item] : starts[item + 1]].sum()
        for concept in of_item[item]:
            if not concept:
                break
            counts = pairs[concept]
            counts["all"] += total
            counts["squares"] += total * total
            counts["items"] += 1
            counts["last_item"] = item + 1
        for at in range(starts[item], starts[item + 1]):
            for concept in of_item[others[at]]:
                if not concept:
                    break
                counts = pairs[concept]
                if counts["last_item"] == item + 1:
                    counts["within"] += weights[at]
                    counts["paired"] += counts["last_paired"] != item + 1
                    counts["last_paired"] = item + 1

"""Learning a vector for each concept, so that items that one user has lie near each other.

An item's vector is the sum of its concepts' and a map of its text's embedding. It has no part of
its own, so an item that nobody has had is placed as well as any other.
"""

from typing import NamedTuple

import numpy as np

from tidemem.operators.concepts.sample import Sample
from tidemem.state.arrays import Ints
from tidemem.state.kernels import kernel
from tidemem.state.shared.concepts import AXES, add_concepts
from tidemem.state.vectors import Floats

_PAIRS_PER_STEP = 256
_SHARPNESS = 5.5
_CONCEPT_RATE, _MAP_RATE = 0.07, 0.03
_DROPPED = 0.3  # of an item's concepts at each step, so that no rare one becomes its id
_BUSY_POWER = 0.5  # an item is drawn by this power of its pairs' weight
_SQUARES_KEPT = 0.6  # from one round to the next, so that learning never stops


class Parameters(NamedTuple):
    """The parameters, and Adagrad's sum of squared gradients for each row of them."""

    vectors: Floats
    text_map: Floats  # its last row is added as it is
    vector_squares: Floats
    map_squares: Floats


def untrained_map(dimension: int, random: np.random.Generator) -> Floats:
    """Return a random projection, under which items begin as alike as their texts."""
    return random.normal(0, AXES**-0.5, (dimension + 1, AXES)).astype(np.float32)


def train(
    model: Parameters, of_item: Ints, sample: Sample, pairs: int, random: np.random.Generator
) -> None:
    """Take steps on so many pairs, each against the other items of its step."""
    mean = sample.embeddings.mean(axis=0)
    texts, text_map = sample.embeddings - mean, model.text_map[:-1]
    texts /= (spread := max(float(np.sqrt(np.square(texts).sum(axis=1).mean())), 1e-3))
    text_map *= spread if model.map_squares.any() else 1
    for squares in (model.vector_squares, model.map_squares):
        squares *= _SQUARES_KEPT
    firsts, seconds = _drawn(sample, pairs, random)
    for at in range(0, len(firsts), _PAIRS_PER_STEP):
        items = np.concatenate([side[at : at + _PAIRS_PER_STEP] for side in (firsts, seconds)])
        concepts = of_item[items]
        concepts *= random.random(concepts.shape, np.float32) > _DROPPED
        sums = (inputs := texts[items]) @ text_map
        add_concepts(concepts, model.vectors, sums)
        gradient = _gradient(sums)
        _step_concepts(concepts, gradient, model.vectors, model.vector_squares)
        of_map = inputs.T @ gradient
        model.map_squares[:] += np.square(of_map).mean(axis=1)
        text_map -= _MAP_RATE * of_map / np.sqrt(model.map_squares + 1e-8)[:, None]
    text_map /= spread
    model.text_map[-1] = -mean @ text_map


def _drawn(sample: Sample, pairs: int, random: np.random.Generator) -> tuple[Ints, Ints]:
    owners = np.repeat(np.arange(len(sample.items), dtype=np.int32), np.diff(sample.pair_starts))
    if not len(owners):
        return owners, owners
    totals = np.bincount(owners, sample.weights, len(sample.items)) + 1e-9
    odds = np.cumsum(
        sample.weights * (totals[owners] * totals[sample.others]) ** ((_BUSY_POWER - 1) / 2)
    )
    drawn = odds.searchsorted(np.sort(random.random(min(pairs, 2 * len(owners)))) * odds[-1])
    random.shuffle(drawn)
    return owners[drawn], sample.others[drawn]


def _gradient(sums: Floats) -> Floats:
    """Return the gradient of a softmax over cosines, where row i of each half makes a pair."""
    lengths = np.sqrt(np.square(sums).sum(axis=1, keepdims=True)) + np.float32(1e-6)
    firsts, seconds = np.split(units := sums / lengths, 2)
    errors = np.exp(np.float32(_SHARPNESS) * firsts @ seconds.T)
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.diag_indices(len(errors))] -= 1
    at_units = np.concatenate((errors @ seconds, errors.T @ firsts))
    return np.asarray((at_units - units * (at_units * units).sum(axis=1, keepdims=True)) / lengths)


@kernel
def _step_concepts(of_item: Ints, gradient: Floats, vectors: Floats, squares: Floats) -> None:
    for item in range(len(of_item)):
        square = np.float32(0)
        for axis in range(AXES):
            square += gradient[item, axis] ** 2 / np.float32(AXES)
        for concept in of_item[item]:
            if concept:
                squares[concept - 1] += square
                rate = np.float32(_CONCEPT_RATE / np.sqrt(squares[concept - 1] + 0.1))
                for axis in range(AXES):
                    vectors[concept - 1, axis] -= rate * gradient[item, axis]

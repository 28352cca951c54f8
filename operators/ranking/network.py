"""The ranker's model: a linear part plus two hidden layers, over one flat parameter vector."""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from tidemem.state.kernels import kernel
from tidemem.state.vectors import Floats


@cache
def _layout(inputs: int, hidden: int) -> list[tuple[slice, tuple[int, ...]]]:
    narrow = hidden // 2
    shapes = [(inputs,), (inputs, hidden), (hidden,), (hidden, narrow), (narrow,), (narrow,)]
    bounds = pairwise(np.cumsum([0, *map(math.prod, shapes)]).tolist())
    return [(slice(*bound), shape) for bound, shape in zip(bounds, shapes, strict=True)]


class Network:
    """Its layers are views of `parameters`, so a change to that array changes the network.

    It is trained on features less their mean, from which it learns in fewer examples.
    """

    def __init__(self, parameters: Floats, inputs: int, hidden: int) -> None:
        self.parameters, self._shape = parameters, (inputs, hidden)
        self._layers = [parameters[span].reshape(shape) for span, shape in _layout(*self._shape)]

    @classmethod
    def untrained(cls, prior: Floats, hidden: int, seed: int) -> "Network":
        """Return a network that scores by the linear prior alone."""
        size = _layout(len(prior), hidden)[-1][0].stop
        network = cls(np.zeros(size, np.float32), len(prior), hidden)
        linear, first, _, second, _, _ = network._layers
        linear[:] = prior
        random = np.random.default_rng(seed)
        for layer in (first, second):
            layer[:] = random.normal(0, math.sqrt(2 / len(layer)), layer.shape)
        return network

    def for_serving(self, center: Floats, prior: Floats, trust: float) -> "Network":
        """Return a copy that reads uncentred features, and is `trust` of the way from the prior."""
        network = Network(self.parameters.copy(), *self._shape)
        linear, first, first_bias, _, _, output = network._layers
        first_bias -= center @ first
        linear[:] = prior + trust * (linear - prior)
        output *= trust
        return network

    def plus(self, weights: Floats) -> "Network":
        """Return a copy with `weights` added to its linear part."""
        network = Network(self.parameters.copy(), *self._shape)
        network._layers[0] += weights
        return network

    def reading_only(self, inputs: int, center: Floats) -> "Network":
        """Return a copy that reads only its first inputs, and takes the rest to be at `center`.

        Its scores lack a constant.
        """
        linear, first, first_bias, *later = self._layers
        bias = first_bias + center[inputs:] @ first[inputs:]
        layers = (linear[:inputs], first[:inputs], bias, *later)
        return Network(np.concatenate([layer.ravel() for layer in layers]), inputs, len(bias))

    def scores(self, rows: Floats) -> Floats:
        return self._forward(rows)[0]

    def slopes(self, rows: Floats) -> Floats:
        """Return the derivative of each row's score by each of its features."""
        linear, first, _, second, _, output = self._layers
        _, wide, narrow = self._forward(rows)
        return np.asarray(linear + (output * (narrow > 0)) @ second.T * (wide > 0) @ first.T)

    def gradient(self, lists: Floats, importances: Floats, strengths: Floats) -> Floats:
        """Return the gradient of the softmax loss, over lists whose first row is the chosen item.

        Weighting each row by how many items it stands for makes the loss an estimate of the
        softmax over the whole catalogue.
        """
        _, _, _, second, _, output = self._layers
        rows = lists.reshape(-1, lists.shape[-1])
        scores, wide, narrow = self._forward(rows)
        scores = np.where(importances > 0, scores.reshape(importances.shape), -np.inf)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True)) * importances
        errors = odds / odds.sum(axis=1, keepdims=True)
        errors[:, 0] -= 1
        at_score = (errors * strengths[:, None]).ravel() / len(lists)
        at_narrow = at_score[:, None] * output * (narrow > 0)
        at_wide = at_narrow @ second.T * (wide > 0)
        ones = np.ones_like(at_score)  # a product sums columns several times as fast as `sum`
        parts = (
            at_score @ rows,
            rows.T @ at_wide,
            ones @ at_wide,
            wide.T @ at_narrow,
            ones @ at_narrow,
            at_score @ narrow,
        )
        return np.concatenate([part.ravel() for part in parts])

    def _forward(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        linear, first, first_bias, second, second_bias, output = self._layers
        _activate(wide := rows @ first, first_bias)
        _activate(narrow := wide @ second, second_bias)
        return rows @ linear + narrow @ output, wide, narrow


@kernel
def _activate(sums: Floats, biases: Floats) -> None:
    for row in range(len(sums)):
        for column in range(len(biases)):
            biased = sums[row, column] + biases[column]
            sums[row, column] = biased if biased > 0 else np.float32(0)

"""The ranker's model: a linear prior plus two hidden layers, over one flat parameter vector."""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from tidemem.state.vectors import Floats


@cache
def _layout(inputs: int, hidden: int) -> list[tuple[slice, tuple[int, ...]]]:
    narrow = hidden // 2
    shapes = [(inputs,), (inputs, hidden), (hidden,), (hidden, narrow), (narrow,), (narrow,)]
    bounds = pairwise(np.cumsum([0, *map(math.prod, shapes)]).tolist())
    return [(slice(*bound), shape) for bound, shape in zip(bounds, shapes, strict=True)]


class Network:
    """Its layers are views of `parameters`, so a change to that array changes the network.

    It reads features as offsets from `center`, from which it learns in fewer examples.
    """

    def __init__(self, parameters: Floats, center: Floats, hidden: int) -> None:
        self.parameters = parameters
        self._center = center
        layout = _layout(len(center), hidden)
        self._layers = [parameters[span].reshape(shape) for span, shape in layout]

    @classmethod
    def untrained(cls, prior: Floats, hidden: int, seed: int) -> "Network":
        """A network that scores by the linear prior alone."""
        size = _layout(len(prior), hidden)[-1][0].stop
        network = cls(np.zeros(size, np.float32), np.zeros_like(prior), hidden)
        linear, first, _, second, _, _ = network._layers
        linear[:] = prior
        random = np.random.default_rng(seed)
        for layer in (first, second):
            layer[:] = random.normal(0, math.sqrt(2 / len(layer)), layer.shape)
        return network

    def scores(self, rows: Floats) -> Floats:
        return self._forward(rows - self._center)[0]

    def gradient(self, lists: Floats, stands_for: Floats) -> Floats:
        """Of the mean softmax loss over lists whose first row is the chosen item.

        Weighting each row by how many items it stands for makes the loss an estimate of the
        softmax over the whole catalogue.
        """
        _, _, _, second, _, output = self._layers
        rows = lists.reshape(-1, lists.shape[-1]) - self._center
        scores, wide, narrow = self._forward(rows)
        scores = np.where(stands_for > 0, scores.reshape(stands_for.shape), -np.inf)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True)) * stands_for
        errors = odds / odds.sum(axis=1, keepdims=True)
        errors[:, 0] -= 1
        at_score = errors.ravel() / len(lists)
        at_narrow = at_score[:, None] * output * (narrow > 0)
        at_wide = at_narrow @ second.T * (wide > 0)
        parts = (
            at_score @ rows,
            rows.T @ at_wide,
            at_wide.sum(axis=0),
            wide.T @ at_narrow,
            at_narrow.sum(axis=0),
            at_score @ narrow,
        )
        return np.concatenate([part.ravel() for part in parts])

    def _forward(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        linear, first, first_bias, second, second_bias, output = self._layers
        wide = np.maximum(rows @ first + first_bias, 0)
        narrow = np.maximum(wide @ second + second_bias, 0)
        return rows @ linear + narrow @ output, wide, narrow

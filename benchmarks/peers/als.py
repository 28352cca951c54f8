"""`implicit`'s ALS, with weights that favour recent events."""

from dataclasses import dataclass

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from peers.events import Recency
from scipy import sparse

FIRST_ITERATIONS = 10  # a refit is one more, from the factors as they stand


@dataclass(frozen=True)
class Settings(Recency):
    factors: int
    regularization: float
    alpha: float  # an event's confidence is 1 + alpha times its weight


class Model:
    def __init__(self, settings, events):
        self.settings, self.events = settings, events
        self.random = np.random.default_rng(0)
        self.als = AlternatingLeastSquares(
            settings.factors,
            settings.regularization,
            iterations=FIRST_ITERATIONS,
            num_threads=1,
            random_state=0,
        )

    def refit(self, day):
        als, matrix = self.als, sparse.csr_matrix(self.events.matrix(day, self.settings))
        self.activity = np.asarray(matrix.power(2).sum(axis=0)).ravel()
        matrix.data = 1 + self.settings.alpha * matrix.data
        if als.item_factors is not None:
            als.iterations = 1
            als.user_factors = self._grown(als.user_factors, matrix.shape[0])
            als.item_factors = self._grown(als.item_factors, matrix.shape[1])
        als.fit(matrix.astype(np.float32), show_progress=False)

    def scores(self, ask):
        """The user's factors are solved afresh, so they reflect events since the last refit."""
        items, weights = map(np.array, self.events.weighted_history(ask, self.settings))
        is_fitted = items < len(self.activity)
        if not is_fitted.any():
            return self.activity
        confidences = (1 + self.settings.alpha * weights[is_fitted]).astype(np.float32)
        row = (confidences, items[is_fitted], [0, len(confidences)])
        user = self.als.recalculate_user(0, sparse.csr_matrix(row, (1, len(self.activity))))
        return self.als.item_factors @ user

    def _grown(self, factors, rows):
        new = self.random.random((rows - len(factors), self.settings.factors), np.float32)
        return np.vstack((factors, 0.01 * new))

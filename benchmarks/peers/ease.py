"""Cornac's EASE, with weights that favour recent events."""

import math
import sys
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import numpy as np
import scipy.linalg
from cornac.data import Dataset
from cornac.models import EASE
from peers.events import Recency
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd


@dataclass(frozen=True)
class Settings(Recency):
    regularization: float
    # Set by cost, which is cubic in the items of a fit.
    active_items: int  # the most active, fitted together at every refit
    full_every_days: int
    regions: int  # fitted apart, in a full refit


def fit(matrix, regularization):
    """Cornac's item-to-item weights. Its general inverse is swapped for a Cholesky one in float32,
    which is what makes daily refits affordable; `check_inverse` holds the two together."""
    inverse = partial(scipy.linalg.inv, assume_a="pos", overwrite_a=True, check_finite=False)
    with patch("numpy.linalg.inv", inverse):
        return fit_as_shipped(matrix.astype(np.float32), regularization)


def fit_as_shipped(matrix, regularization):
    entries = matrix.tocoo()
    users, items = ({n: n for n in range(size)} for size in matrix.shape)
    data = Dataset(*matrix.shape, users, items, (entries.row, entries.col, entries.data))
    return EASE(lamb=regularization, posB=False, verbose=False).fit(data).B


def check_inverse(matrix, regularization):
    shipped = fit_as_shipped(matrix, regularization)
    error = np.abs(fit(matrix, regularization) - shipped).max() / np.abs(shipped).max()
    if not error < 1e-4:
        sys.exit(f"the Cholesky inverse changes EASE's weights by {error:.0e} of the largest")


def regions_of(matrix, count):
    """Groups of items that share few users, such as Yelp's cities, by spectral clustering."""
    if count == 1:
        return [np.arange(matrix.shape[1])]
    had = (matrix > 0).astype(np.float32)
    # Without the added 1, a few items that share no user with the rest would take every cluster.
    by_user, by_item = (sparse.diags_array((had.sum(axis=axis) + 1) ** -0.5) for axis in (1, 0))
    _, _, vectors = randomized_svd(by_user @ had @ by_item, count, n_iter=30, random_state=0)
    labels = KMeans(count, n_init=3, random_state=0).fit_predict(normalize(vectors.T))
    return [np.flatnonzero(labels == label) for label in range(count)]


class Model:
    """Each fit replaces the weights among its own items."""

    def __init__(self, settings, events):
        self.settings, self.events = settings, events
        self.weights = np.zeros((events.most_items, events.most_items), np.float32)
        self.fully_fitted_on = -math.inf

    def refit(self, day):
        settings, matrix = self.settings, self.events.matrix(day, self.settings).tocsc()
        self.activity = matrix.power(2).sum(axis=0)
        most_active = np.argsort(-self.activity, kind="stable")
        if self.fully_fitted_on == -math.inf:
            check_inverse(matrix[:, most_active[:1000]], settings.regularization)
        groups = [np.sort(most_active[: settings.active_items])]
        if day >= self.fully_fitted_on + settings.full_every_days:
            groups += regions_of(matrix, settings.regions)
            self.fully_fitted_on = day
        for items in groups:
            self.weights[np.ix_(items, items)] = fit(matrix[:, items], settings.regularization)

    def scores(self, ask):
        scores = np.zeros(len(self.activity), np.float32)
        for item, weight in zip(*self.events.weighted_history(ask, self.settings), strict=True):
            scores += weight * self.weights[item, : len(scores)]
        return scores if scores.any() else self.activity  # no item of the history was fitted

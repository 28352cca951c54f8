"""Vectors of users' tastes before a change, for pairing users whose tastes are far apart."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array, diags_array

from tidemem.state.arrays import Numbering
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.vectors import Floats, unit

_FACTORS = 32


class TasteVectors:
    """Vectors for users and items, from texts and from who had what. No system sees them."""

    def __init__(self, had: Iterable[tuple[str, str]], catalogue: Catalogue) -> None:
        self._users, self._items = Numbering(), Numbering()
        for item_id in catalogue.numbers.ids:
            self._items.add(item_id)
        edges = np.array([(self._users.add(user), self._items.add(item)) for user, item in had])
        shape = (len(self._users), len(self._items))
        self._had = csr_array((np.ones(len(edges), np.float32), tuple(edges.T)), shape)
        self._vectors = np.hstack((self._texts(catalogue), self._factors()))

    def of_user(self, user_id: str) -> Floats:
        return unit((self._had[[self._users.find(user_id)]] @ self._vectors)[0])

    def of_items(self, item_ids: Iterable[str]) -> Floats:
        """Return a row for each item, which is zeros if nothing was known of it."""
        found = [self._items.find(item_id) for item_id in item_ids]
        vectors = self._vectors[[item or 0 for item in found]]
        vectors[[item is None for item in found]] = 0
        return vectors

    def _texts(self, catalogue: Catalogue) -> Floats:
        """Return the items' text vectors less their mean, since one shop's texts are all alike."""
        texts = np.zeros((len(self._items), catalogue.dimension), np.float32)
        described = np.flatnonzero(catalogue.described[: len(catalogue)])
        if len(described):
            vectors = catalogue.vectors(described)
            texts[described] = unit(vectors - vectors.mean(axis=0))
        return texts

    def _factors(self) -> Floats:
        from sklearn.utils.extmath import randomized_svd  # slow to import, and only drift needs it

        by_user, by_item = (diags_array(np.maximum(self._had.sum(a), 1) ** -0.5) for a in (1, 0))
        count = min(_FACTORS, *self._had.shape)
        *_, factors = randomized_svd(by_user @ self._had @ by_item, count, random_state=0)
        return unit(factors.T.astype(np.float32) * (self._had.sum(0) > 0)[:, None])

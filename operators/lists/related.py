"""What is like the items of a product page or a cart, and what goes with them."""

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.likeness import Blends, blend, cosine, jaccard
from tidemem.operators.lists.trends import decayed_count
from tidemem.state.arrays import Ints
from tidemem.state.kernels import kernel
from tidemem.state.shared.catalogue import ItemMetadata
from tidemem.state.shared.item_rows import PEOPLE_FROM, Edge
from tidemem.state.vectors import Floats, Steps
from tidemem.state.view import View

_CONTEXT_ITEMS = 64  # the last of a cart's
_ALIKE_FROM = 0.5  # the calibrated cosine
_WEAKEST_COSINE = 0.02
_OFTEN_FROM, _TIMES_CHANCE = 3.0, 2.0


class Related:
    """Scores items against a product page or a cart, by likeness and by shared baskets."""

    def __init__(self, context: Ints, view: View) -> None:
        self._view, self._context = view, context[-_CONTEXT_ITEMS:]
        self._metadata, rows = view.catalogue.metadata(), view.shared.rows
        self._ever, (self._owners, edges) = rows.counters["ever"], rows.edges_of(self._context)
        self._neighbors, self._people = rows.neighbors[edges], rows.people[edges]
        self._weights = rows.edge_weights[edges, Edge.CLOSE]
        norms = (1 + self._ever[self._context[self._owners]]) * (5 + self._ever[self._neighbors])
        cosines = self._weights / np.sqrt(norms)
        # Evened out, or the item with the strongest edges would speak for the whole cart.
        strongest = np.full(len(self._context), _WEAKEST_COSINE, np.float32)
        np.maximum.at(strongest, self._owners, cosines)
        cosines *= np.sqrt(strongest.mean() / strongest)[self._owners] / len(self._context)
        # By item, the cosine between its baskets and those of the context.
        self._together = np.zeros(len(view.catalogue), np.float32)
        np.add.at(self._together, self._neighbors, cosines)

    def likeness(self, items: Ints) -> Floats:
        texts, categories = self._compared(self._context, items)
        return 12 * texts + 2 * categories + 3 * self._together[items]

    def affinity(self, items: Ints) -> Floats:
        """Return the merits for a basket. Texts decide where no baskets have both items."""
        texts, _ = self._compared(self._context, items)
        together = self._together[items] * (1 + decayed_count(items, 30, self._view)) ** 0.25
        return np.asarray(2 * np.log(0.08 + together) + 3 * texts, np.float32)

    def either(self, items: Ints) -> Floats:
        return (self.likeness(items) + self.affinity(items)) / 2

    def is_like(self, item: int) -> str:
        texts, _ = self._compared(np.array([item], np.int32), self._context)
        best = int(texts.argmax())
        return f"similar to {self._name(best)}" if texts[best] >= _ALIKE_FROM else ""

    def goes_with(self, item: int) -> str:
        def by_owner(weights: Floats) -> NDArray[np.float64]:
            return np.bincount(self._owners, weights, len(self._context)).astype(np.float64)

        events = max(self._view.shared.clock["events"][0], 1)
        is_shared = self._people > PEOPLE_FROM  # the user may be one of them
        together = by_owner(self._weights * (is_shared & (self._neighbors == item)))
        by_chance = by_owner(self._weights) * self._ever[item] / events
        together[(together < _OFTEN_FROM) | (together < _TIMES_CHANCE * by_chance)] = 0
        return f"often chosen with {self._name(int(together.argmax()))}" if together.any() else ""

    def _compared(self, ours: Ints, items: Ints) -> tuple[Floats, Floats]:
        """Return each item's text cosine to ours, and the overlap of its categories."""
        metadata, ours = self._metadata, ours[self._metadata.described[ours]]
        texts, categories = np.zeros((2, len(items)), np.float32)
        if len(ours):
            room = Blends.of(metadata.texts.codes.shape[1])
            blend(metadata.texts, ours, np.ones(len(ours), np.float32), room.total, room.ours)
            labels = np.unique(metadata.categories[ours])
            _compare(room.ours, labels[labels > 0], items, metadata, texts, categories)
        return texts, categories

    def _name(self, place: int) -> str:
        return self._view.catalogue.name_of(self._context[place])


@kernel
def _compare(
    text: Steps,
    labels: Ints,
    items: Ints,
    metadata: ItemMetadata,
    texts: Floats,
    categories: Floats,
) -> None:
    for at, item in enumerate(items):
        if metadata.described[item]:
            texts[at] = cosine(metadata.texts, item, text)
            categories[at] = jaccard(labels, metadata.categories[item])

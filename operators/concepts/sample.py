"""The copy of the shared state that a round learns from. It names no user."""

from dataclasses import dataclass

import numpy as np

from tidemem.schemas.wire import Item
from tidemem.state.arrays import Hashes, Ints
from tidemem.state.shared.item_rows import SLOW_PERIODS, Edge
from tidemem.state.shared.phrases import Text
from tidemem.state.shared.shared import Shared
from tidemem.state.vectors import Floats

MOST_ITEMS = 32_768  # the busiest, so that a round costs the same for any larger catalogue


@dataclass(frozen=True, slots=True)
class Sample:
    """The busiest items, with their words, embeddings and co-occurrences.

    Items are numbered by their place here. A pair is two items that one user had.
    """

    counts: tuple[int, int]  # of all events, and of all described items
    items: list[Item]
    texts: Text
    facets: Hashes
    facet_names: dict[int, str]
    embeddings: Floats
    pair_starts: Ints  # where each item's pairs begin, and the last one's end
    others: Ints  # the other item of each pair
    weights: Floats


def sample_of(shared: Shared) -> Sample:
    catalogue, index, rows = shared.catalogue, shared.concepts, shared.rows
    index.arrays()
    described = np.flatnonzero(catalogue.described)
    busiest = np.lexsort((catalogue.hashes[described], -rows.counters["events"][described]))
    items = described[busiest[:MOST_ITEMS]]
    items = items[np.argsort(catalogue.hashes[items])]
    places = np.full(len(catalogue), -1, np.int32)
    places[items] = np.arange(len(items))
    owners, edges = rows.edges_of(items)
    is_pair = places[rows.neighbors[edges]] >= 0
    owners, edges = owners[is_pair], edges[is_pair]
    edge_weights = rows.edge_weights[edges]
    ages = np.maximum(shared.clock["elapsed"][0] - rows.counters["base"][items], 0)
    lately = edge_weights[:, Edge.SLOW] * np.exp(-ages / SLOW_PERIODS).astype(np.float32)[owners]
    return Sample(
        (int(shared.clock["events"][0]), len(described)),
        list(map(catalogue.item_at, items.tolist())),
        index.texts[items],
        index.facets[items],
        dict(index.facet_names),
        catalogue.vectors(items),
        owners.searchsorted(np.arange(len(items) + 1)).astype(np.int32),
        places[rows.neighbors[edges]],
        edge_weights[:, Edge.WEIGHT] + edge_weights[:, Edge.CLOSE] * np.float32(0.5) + lately,
    )

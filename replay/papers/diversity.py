"""STEAM's three measures of how varied a list is."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from tidemem.state.shared.catalogue import Catalogue

_TOP = 5


def diversity(lists: Iterable[Sequence[str]], catalogue: Catalogue) -> dict[str, float]:
    """Return mean diversities of the lists of two or more items, by their narrowest categories."""
    measured = [_measure(items[:_TOP], catalogue) for items in lists if len(items) > 1]
    names = ("categories_per_slot", "intra_list_distance", "category_entropy")
    return dict(zip(names, np.mean(measured, axis=0).tolist(), strict=True)) if measured else {}


def _measure(items: Sequence[str], catalogue: Catalogue) -> tuple[float, float, float]:
    counts = Counter(catalogue.item(item_id).categories[-1:] for item_id in items)
    shares = np.array(list(counts.values())) / len(items)
    vectors = catalogue.vectors([catalogue.add(item_id) for item_id in items])
    cosines = (vectors @ vectors.T)[np.triu_indices(len(items), 1)]
    return len(counts) / len(items), 1 - float(cosines.mean()), float(shares @ -np.log2(shares))

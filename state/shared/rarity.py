"""How much a category tells of an item."""

import math
from collections.abc import Mapping, Sequence
from functools import cache


class Rarity:
    """Of one state of the catalogue, so that what is worked out from it can be cached."""

    def __init__(self, sizes: Mapping[str, int], items: int) -> None:
        self._of = cache(lambda name: math.log((items + 1) / max(sizes.get(name, 0), 1)))

    def telling_first(self, categories: Sequence[str]) -> list[str]:
        """Distinct ones, by how many of some items have each and how few others do."""
        worth = {
            name: -(categories.count(name) ** 2) * self._of(name)
            for name in dict.fromkeys(categories)
        }
        return sorted(worth, key=worth.__getitem__)

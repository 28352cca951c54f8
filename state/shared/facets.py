"""The items that have each brand, category, price and attribute's value, for filters."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.list_rules import value_text
from tidemem.schemas.parsing import as_list, parse_number
from tidemem.schemas.tables import CatalogueItem
from tidemem.schemas.wire import Item
from tidemem.state.arrays import Ints, Numbering

_NONE = np.zeros(0, np.int32)


def values_of(item: Item, name: str) -> tuple[str, ...]:
    """Return the item's values under a case-folded name, as case-folded text."""
    found: list[object] = [*item.categories] if name == "category" else []
    if name in ("brand", "price"):
        found.append(getattr(item, name))
    for spelled, given in item.attributes.items():
        if spelled.casefold() == name:
            found += as_list(given)
    texts = (value_text(v).casefold() for v in found if isinstance(v, str | int | float))
    return tuple(dict.fromkeys(texts))


def _names_of(item: Item) -> set[str]:
    own = {"brand": item.brand, "category": item.categories or None, "price": item.price}
    return {
        name.casefold() for name, v in (*own.items(), *item.attributes.items()) if v is not None
    }


def _numbers_among(values: tuple[str, ...]) -> list[float]:
    return [number for number in map(parse_number, values) if number is not None]


class Facet:
    """An inverted index of the values under one name."""

    def __init__(self) -> None:
        self.values: dict[int, tuple[str, ...]] = {}  # by item
        self._members: dict[str, set[int]] = {}
        self._arrays: dict[str, Ints] = {}  # of those members that have been asked for
        self._bounds = np.zeros((2, 0))  # each item's least and greatest number, or NaN

    def put(self, item: int, values: tuple[str, ...]) -> None:
        earlier = self.values.get(item, ())
        if earlier == values:
            return
        self.values[item] = values
        for value in {*earlier} ^ {*values}:
            self._arrays.pop(value, None)
            members = self._members.setdefault(value, set())
            members ^= {item}
            if not members:
                del self._members[value]
        if item < self._bounds.shape[1]:
            self._bounds[:, item] = self._bounds_of(item)

    def having(self, value: str) -> Ints:
        if value not in self._arrays and value in self._members:
            self._arrays[value] = np.fromiter(self._members[value], np.int32)
        return self._arrays.get(value, _NONE)

    def within(self, least: float, most: float, items: int) -> NDArray[np.bool_]:
        """Return which of the catalogue's `items` have a number in the range."""
        if (known := self._bounds.shape[1]) < items:
            added = np.array([self._bounds_of(item) for item in range(known, items)]).T
            self._bounds = np.ascontiguousarray(np.hstack((self._bounds, added)))
        lows, highs = self._bounds
        inside: NDArray[np.bool_] = (highs >= least) & (lows <= most)
        overlapping = np.flatnonzero(inside)
        for item in overlapping[(lows[overlapping] < least) & (highs[overlapping] > most)]:
            inside[item] = any(least <= n <= most for n in _numbers_among(self.values[item]))
        return inside

    def _bounds_of(self, item: int) -> tuple[float, float]:
        numbers = _numbers_among(self.values.get(item, ())) or [math.nan]
        return min(numbers), max(numbers)


class Facets:
    """The inverted indexes that filters use, one for each name.

    A name is indexed when it is first asked for, since a catalogue may have thousands.
    """

    def __init__(self, rows: Mapping[str, CatalogueItem], numbers: Numbering) -> None:
        self._rows, self._numbers = rows, numbers
        self._names: Counter[str] | None = None
        self._facets: dict[str, Facet] = {}

    def of(self, name: str) -> Facet | None:
        """Return the index of a case-folded name, or None if no item has the name."""
        if self._names is None:
            self._names = Counter(n for row in self._rows.values() for n in _names_of(row.item))
        if not self._names[name]:
            return None
        if name not in self._facets:
            facet = self._facets[name] = Facet()
            for item_id, row in self._rows.items():
                facet.put(self._numbers.add(item_id), values_of(row.item, name))
        return self._facets[name]

    def put(self, number: int, earlier: Item, item: Item) -> None:
        if self._names is not None:
            self._names.subtract(_names_of(earlier))
            self._names.update(_names_of(item))
        for name, facet in self._facets.items():
            facet.put(number, values_of(item, name))

"""`max_per`: the most items on a page that may share a brand, a category or another value."""

from collections import Counter

import numpy as np

from tidemem.operators.lists.filters import facet_of
from tidemem.operators.lists.plans import Plan
from tidemem.state.arrays import Ints
from tidemem.state.shared.catalogue import Catalogue

_Group = tuple[str, str]  # a name and a value


class Caps:
    """A list's `max_per` rules, with the facets that they read."""

    def __init__(self, plan: Plan, catalogue: Catalogue) -> None:
        self._most, self._items = plan.max_per, len(catalogue)
        found = {name: facet_of(name, catalogue, plan.warnings) for name in plan.max_per}
        self._facets = {name: facet for name, facet in found.items() if facet}
        self._places = plan.query.offset + plan.query.k + 1
        self._pages = -(-self._places // plan.query.k)

    def __bool__(self) -> bool:
        return bool(self._facets)

    def groups(self, items: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the items' groups by number, where each item's begin, and each group's cap."""
        if not self:
            return np.zeros(0, np.int32), np.zeros(len(items) + 1, np.int32), np.zeros(0, np.int32)
        numbers: dict[_Group, int] = {}
        listed, starts = [], [0]
        for item in items.tolist():
            listed += [numbers.setdefault(group, len(numbers)) for group in self._groups_of(item)]
            starts.append(len(listed))
        caps = [self._most[name] for name, _ in numbers]
        return np.array(listed, np.int32), np.array(starts, np.int32), np.array(caps, np.int32)

    def leave_plenty(self, items: Ints) -> bool:
        """Return whether the items can fill the list twice over within the caps."""
        used, count = Counter[_Group](), 0
        for item in items.tolist():
            if all(used[group] < self._most[group[0]] for group in self._groups_of(item)):
                used.update(self._groups_of(item))
                if (count := count + 1) == 2 * self._places:
                    return True
        return False

    def fitting(self, items: Ints) -> Ints:
        """Return the first items that fit within the caps of every page so far."""
        used, found, is_full = Counter[_Group](), list[int](), np.zeros(self._items, np.bool_)
        while len(items) and len(found) < 2 * self._places:
            first, items = int(items[0]), items[1:]
            found.append(first)
            for name, value in self._groups_of(first):
                used[name, value] += 1
                if used[name, value] == self._most[name] * self._pages:
                    is_full[self._facets[name].having(value)] = True
                    items = items[~is_full[items]]
        return np.array(found, np.int32)

    def _groups_of(self, item: int) -> list[_Group]:
        """Return an item's capped values. Only its last category counts, as others are broad."""
        return [
            (name, value)
            for name, facet in self._facets.items()
            for value in facet.values.get(item, ())[-1 if name == "category" else 0 :]
        ]

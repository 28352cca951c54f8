"""The events that a peer has been given, as the arrays and matrices that its library takes."""

from array import array
from dataclasses import dataclass

import numpy as np
from scipy import sparse

DAY = 86_400


@dataclass(frozen=True)
class Recency:
    """How a model that has no notion of order is made to favour recent events."""

    half_life_days: float  # an event's weight in training falls from 1 towards `floor`
    floor: float
    user_power: float  # a user's weights are divided by this power of their sum of squares
    age_power: float  # at prediction, an item counts (1 + days)^-age_power (1 + place)^-place_power
    place_power: float


class Events:
    """Users and items are numbered in the order of their first event."""

    def __init__(self, most_items):
        self.most_items = most_items
        self.users, self.items, self.item_ids = {}, {}, []
        self._columns = array("i"), array("i"), array("d")
        self._had_at = {}  # by user id and item id

    def __len__(self):
        return len(self._columns[0])

    def add(self, events):
        users, items, days = self._columns
        for event in events:
            if event.item_id not in self.items:
                self.items[event.item_id] = len(self.items)
                self.item_ids.append(event.item_id)
            users.append(self.users.setdefault(event.user_id, len(self.users)))
            items.append(self.items[event.item_id])
            days.append(event.timestamp / DAY)
            self._had_at[event.user_id, event.item_id] = event.timestamp

    def columns(self):
        """Each event's user, item and time in days."""
        return tuple(np.array(column) for column in self._columns)

    def matrix(self, day, recency):
        """Users by items."""
        users, items, days = self.columns()
        fading = np.exp2((days - day) / recency.half_life_days)
        weights = recency.floor + (1 - recency.floor) * fading
        weights /= np.maximum(np.bincount(users, weights**2), 1)[users] ** recency.user_power
        return sparse.csr_array((weights, (users, items)))

    def weighted_history(self, ask, recency):
        """The user's items that have events, and how much each counts."""
        items, weights = [], []
        for place, item_id in enumerate(ask.history):
            if item_id in self.items:
                # One that has not been learned is from earlier in this day.
                age = (ask.now - self._had_at.get((ask.user_id, item_id), ask.now)) / DAY
                items.append(self.items[item_id])
                weights.append(
                    (1 + age) ** -recency.age_power * (1 + place) ** -recency.place_power
                )
        return items, weights

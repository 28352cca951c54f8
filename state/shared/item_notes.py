"""What a ranking reads of items' notes, as arrays by item number."""

from typing import NamedTuple

import numpy as np

from tidemem.state.arrays import Ints, grown
from tidemem.state.shared.directions import Directions

LINKS = 12


class ItemNotes(NamedTuple):
    versions: Ints  # of its about note; 0 with none
    links: Ints  # one more than each item that its about note links to, the nearest first
    audiences: Directions  # of all its notes in sum, calibrated

    @classmethod
    def empty(cls, dimension: int) -> "ItemNotes":
        versions, links = np.zeros(0, np.int32), np.zeros((0, LINKS), np.int32)
        return cls(versions, links, Directions.empty(dimension))

    def with_room_for(self, items: int) -> "ItemNotes":
        if items <= len(self.links):
            return self
        versions, links = grown(self.versions, items), grown(self.links, items)
        return ItemNotes(versions, links, self.audiences.with_room_for(items))

"""The shared state: all that a recommendation may read, besides its own user's."""

from typing import NamedTuple

import numpy as np

from tidemem.state.arrays import Ints, Records, grown
from tidemem.state.shared.catalogue import Catalogue, ItemMetadata
from tidemem.state.shared.clock import new_clock, period_at
from tidemem.state.shared.concept_index import ConceptIndex
from tidemem.state.shared.concepts import ConceptArrays
from tidemem.state.shared.item_rows import ItemRows, has_room
from tidemem.state.shared.keywords import Words
from tidemem.state.shared.popular import PopularItems, most_popular
from tidemem.state.vectors import Floats

# A rating counts for the whole number at or above it, and 101 for all beyond. Then come users.
USERS_BIN = 102
RATING_BINS = USERS_BIN + 1

_LATEST_EVENTS = 4096


class Scratch(NamedTuple):
    """Working arrays for kernels.

    They are all zeros between calls, so that no query allocates by the size of the catalogue.
    """

    sums: Floats  # by item
    slots: Ints  # by item
    word_slots: Ints
    concept_slots: Ints


class Items(NamedTuple):
    """The shared state as compiled code takes it."""

    metadata: ItemMetadata
    rows: ItemRows
    concepts: ConceptArrays
    words: Words
    popular: PopularItems
    clock: Records
    scratch: Scratch


class Shared:
    """The catalogue, its concepts and its item rows, with the stream's clock."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.concepts = ConceptIndex(catalogue)
        self._scratch = Scratch(np.zeros(0, np.float32), *np.zeros((3, 0), np.int32))
        self.forget_events()

    def forget_events(self) -> None:
        self._rows = ItemRows.empty()
        self.clock = new_clock()
        self.ratings = np.zeros(RATING_BINS, np.int64)
        self.latest = np.zeros(_LATEST_EVENTS, np.int32)  # their items, as a ring
        self._popular: PopularItems | None = None
        self._had: list[Ints] = []  # since the popular items were found

    @property
    def stream_time(self) -> float:
        return float(self.clock["time"][0])

    @property
    def period(self) -> float:
        """The length of a period, in seconds."""
        return period_at(self.clock[0], self.stream_time)

    @property
    def rows(self) -> ItemRows:
        self._rows = self._rows.with_room_for(len(self.catalogue))
        return self._rows

    @rows.setter
    def rows(self, rows: ItemRows) -> None:
        self._rows, self._popular = rows, None

    def make_room_for_edges(self) -> None:
        if not has_room(self.rows):
            self._rows = self._rows.packed()

    def counted(self, items: Ints) -> None:
        """Note that the rows of these items have taken in events."""
        self._had.append(items)
        if len(self._had) > len(self.catalogue):
            self._popular, self._had = None, []

    def popular(self) -> PopularItems:
        if self._popular is None or self._had:
            may_lead = np.full(len(self.catalogue), self._popular is None)
            if self._popular is not None:
                may_lead[np.concatenate((self._popular.items(), *self._had))] = True
            among = np.flatnonzero(may_lead).astype(np.int32)
            elapsed = float(self.clock["elapsed"][0])
            self._popular = most_popular(among, self.rows, self.catalogue.hashes, elapsed)
            self._had = []
        return self._popular

    def scratch(self, words: int = 0, concepts: int = 0) -> Scratch:
        (sums, *slots), items = self._scratch, len(self.catalogue)
        self._scratch = Scratch(grown(sums, items), *map(grown, slots, (items, words, concepts)))
        return self._scratch

    def items(self) -> Items:
        concepts, words = self.concepts.arrays()
        scratch = self.scratch(len(words.weights), len(concepts.keys))
        metadata = self.catalogue.metadata()
        return Items(metadata, self.rows, concepts, words, self.popular(), self.clock, scratch)

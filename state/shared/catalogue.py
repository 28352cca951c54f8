"""Every known item, from the items table or from an event, as arrays by item number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.batching import batched
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.tables import CatalogueItem, about_note_id
from tidemem.schemas.text import shorten
from tidemem.schemas.wire import Item
from tidemem.state.arrays import Hashes, Ints, Numbering, grown
from tidemem.state.shared.calibration import SAMPLE, Calibration
from tidemem.state.shared.directions import Directions
from tidemem.state.shared.facets import Facets
from tidemem.state.shared.terms import Terms
from tidemem.state.vectors import Floats, id_vector, pack, stack, unpack

MAX_CATEGORIES = 16

_CALIBRATED_AT_ONCE = 1024
_NAME_CHARACTERS = 50


class ItemMetadata(NamedTuple):
    """The catalogue as compiled code takes it. In `brands` and `categories`, 0 means none."""

    hashes: Hashes
    texts: Directions  # calibrated
    described: NDArray[np.bool_]
    withdrawn: NDArray[np.bool_]
    brands: Ints
    categories: Ints
    category_sizes: Ints  # by the numbers in `categories`: how many items have each


class Catalogue:
    """The items' metadata and embeddings, as arrays that have spare rows at the end."""

    def __init__(self, dimension: int) -> None:
        self.dimension = dimension
        self.rows: dict[str, CatalogueItem] = {}
        self.numbers = Numbering()
        self.hashes = np.zeros(0, np.uint64)
        self.described = np.zeros(0, np.bool_)
        self.withdrawn = np.zeros(0, np.bool_)
        self.listed = np.zeros(0, np.bool_)  # in the items table
        self.prices = np.zeros(0)  # NaN for none
        self.added_at = np.zeros(0)
        self.facets = Facets(self.rows, self.numbers)
        self._packed: list[bytes] = []  # by item; a row's own bytes, so that they are held once
        self._unpacked: Floats | None = None
        self._mean: Floats | None = None
        self._brands = np.zeros(0, np.int32)
        self._categories = np.zeros((0, MAX_CATEGORIES), np.int32)
        self._labels = Numbering()
        self._category_sizes = np.zeros(1, np.int32)
        self._abouts: dict[str, str] = {}
        self._terms = Terms()
        self._unindexed: dict[str, None] | None = None  # ids; None until terms are asked for
        self._texts = Directions.empty(dimension)
        self._calibration = Calibration()
        self._sampled_up_to = 2**64  # the largest hash in the calibration's sample
        self._uncalibrated: set[int] = set()

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def has_unlisted(self) -> bool:
        """Whether there is a catalogue, and events have named ids outside it."""
        return 0 < len(self.rows) < len(self)

    def category_size(self, name: str) -> int:
        """Return how many items have a category."""
        label = self._label(name)
        return int(self._category_sizes[label])

    def terms(self) -> Terms:
        """Return the index of the items' words. None is kept until it is asked for."""
        self.index_terms(len(self.rows))
        return self._terms

    def index_terms(self, count: int) -> bool:
        """Index the words of so many more items, and return whether any are left."""
        if self._unindexed is None:
            self._unindexed = dict.fromkeys(self.rows)
        for _ in range(min(count, len(self._unindexed))):
            item_id, _ = self._unindexed.popitem()
            self._terms.put(self.add(item_id), None, self.rows[item_id].item)
        return bool(self._unindexed)

    def item(self, item_id: str) -> Item:
        row = self.rows.get(item_id)
        return row.item if row else Item(item_id)

    def item_at(self, number: int) -> Item:
        return self.item(self.numbers.ids[number])

    def name_of(self, number: int, characters: int = _NAME_CHARACTERS) -> str:
        """Return the item's title, or else its id, cut to fit in a sentence."""
        return shorten(self.item_at(number).name, characters)

    def vectors(self, items: Sequence[int] | NDArray[np.integer]) -> Floats:
        """Return the encoder's own vector for each item, or one made from its id if it has none."""
        numbers = items.tolist() if isinstance(items, np.ndarray) else items
        return stack(map(self._packed.__getitem__, numbers), self.dimension)

    def vector(self, item: int) -> Floats:
        return unpack(self._packed[item])

    def all_vectors(self) -> Floats:
        """Return every item's vector. The matrix is large, so it is made only when asked for."""
        if self._unpacked is None:
            self._unpacked = self.vectors(range(len(self)))
        return self._unpacked

    def mean_vector(self) -> Floats:
        """Return the mean of the vectors of a sample of the items."""
        if self._mean is None:
            sample = self.vectors(range(0, len(self), len(self) // SAMPLE + 1))
            self._mean = sample.sum(axis=0) / max(len(sample), 1)
        return self._mean

    def item_about(self, note_id: str) -> str | None:
        """Return the id of the item that a note describes. None are kept until one is asked for."""
        if len(self._abouts) < len(self.rows):
            self._abouts = {about_note_id(item_id): item_id for item_id in self.rows}
        return self._abouts.get(note_id)

    def add(self, item_id: str) -> int:
        number = self.numbers.find(item_id)
        if number is None:
            number = self._append(item_id)
            self._set_vector(number, pack(id_vector(item_id, self.dimension)))
        return number

    def put(self, row: CatalogueItem) -> None:
        item = row.item
        if (number := self.numbers.find(item.item_id)) is None:
            number = self._append(item.item_id)
        earlier, self.rows[item.item_id] = self.item(item.item_id), row
        if self._unindexed is not None and item.item_id not in self._unindexed:
            self._terms.put(number, earlier, item)
        self.facets.put(number, earlier, item)
        self.added_at[number] = row.added_at
        self.listed[number] = True
        self.prices[number] = np.nan if item.price is None else item.price
        self._set_vector(number, row.vector or pack(id_vector(item.item_id, self.dimension)))
        self.described[number] = bool(row.vector)
        self.withdrawn[number] = not item.available
        self._brands[number] = self._label(item.brand) if item.brand else 0
        labels = [self._label(name) for name in item.categories[:MAX_CATEGORIES]]
        self._category_sizes[self._categories[number]] -= 1
        self._categories[number] = labels + [0] * (MAX_CATEGORIES - len(labels))
        self._category_sizes[self._categories[number]] += 1

    def release(self, item_id: str) -> None:
        """Forget an item that only erased events named."""
        number = self.add(item_id)
        self.numbers.release(item_id)
        self.hashes[number], self.withdrawn[number] = 0, True
        self._set_vector(number, pack(np.zeros(self.dimension, np.float32)))

    def calibration(self) -> Calibration:
        self._calibrate()
        return self._calibration

    def metadata(self) -> ItemMetadata:
        self._calibrate()
        labels = (self._brands, self._categories, self._category_sizes)
        return ItemMetadata(self.hashes, self._texts, self.described, self.withdrawn, *labels)

    def _calibrate(self) -> None:
        """Calibrate the changed items' vectors, or all if the sample has changed.

        The sample is the items with the least hashes: the same in any order, and seldom new.
        """
        if not self._uncalibrated:
            return
        changed = np.fromiter(self._uncalibrated, np.int32)
        self._uncalibrated.clear()
        if any(self.hashes.item(i) <= self._sampled_up_to and self.listed[i] for i in changed):
            described = np.flatnonzero(self.described)
            sample = described[np.argsort(self.hashes[described])[:SAMPLE]]
            self._sampled_up_to = self.hashes.item(sample[-1]) if len(sample) == SAMPLE else 2**64
            self._calibration = Calibration.of(self.vectors(sample))
            changed = np.arange(len(self), dtype=np.int32)
        for items in batched(changed, _CALIBRATED_AT_ONCE):
            self._texts.put(items, self._calibration.vectors(self.vectors(items)))

    def _set_vector(self, item: int, packed: bytes) -> None:
        if packed != self._packed[item]:  # a new price recalibrates nothing
            self._uncalibrated.add(item)
            self._unpacked = self._mean = None
        self._packed[item] = packed

    def _label(self, name: str) -> int:
        label = self._labels.add(name.casefold()) + 1
        self._category_sizes = grown(self._category_sizes, label + 1)
        return label

    def _append(self, item_id: str) -> int:
        number = self.numbers.add(item_id)
        if (items := number + 1) > len(self.hashes):
            self.hashes = grown(self.hashes, items)
            self.described = grown(self.described, items)
            self.withdrawn = grown(self.withdrawn, items)
            self.listed = grown(self.listed, items)
            self.prices = grown(self.prices, items)
            self.added_at = grown(self.added_at, items)
            self._brands = grown(self._brands, items)
            self._categories = grown(self._categories, items)
            self._texts = self._texts.with_room_for(items)
        self.hashes[number], self.prices[number] = stable_hash(item_id), np.nan
        self._packed.append(b"")
        return number

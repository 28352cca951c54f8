"""Metadata that comes after its item's events, and the notes that were formed without it."""

from collections.abc import Iterable

from tidemem.schemas.tables import CatalogueItem, Note, NoteKind
from tidemem.schemas.wire import Item
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.vectors import id_vector, pack, unpack

_SAME_FROM = 0.99


class KnownItems:
    """The catalogue, and the rows that a job carries because the view may not hold them yet."""

    def __init__(self, catalogue: Catalogue, carried: Iterable[CatalogueItem]) -> None:
        self.dimension, self.calibration = catalogue.dimension, catalogue.calibration()
        self._stored, self.rarity = catalogue.rows, catalogue.rarity
        self._newer: dict[str, CatalogueItem] = {}
        for row in carried:
            known = self.row(row.item.item_id)
            if not known or known.version < row.version:
                self._newer[row.item.item_id] = row

    def row(self, item_id: str) -> CatalogueItem | None:
        return self._newer.get(item_id) or self._stored.get(item_id)

    def item(self, item_id: str) -> Item:
        row = self.row(item_id)
        return row.item if row else Item(item_id)

    def vector(self, item_id: str) -> bytes:
        row = self.row(item_id)
        return (row and row.vector) or pack(id_vector(item_id, self.dimension))


def formed_blind(notes: Iterable[Note], items: KnownItems) -> list[Note]:
    """The interests that hold nothing but the bare id of an item that is now described."""
    interest = NoteKind.INTEREST
    return [note for note in notes if note.kind == interest and _is_blind(note, items)]


def _is_blind(note: Note, items: KnownItems) -> bool:
    item_id = note.sources[0].item_id
    if note.sources[-1].item_id != item_id:
        return False
    row = items.row(item_id)
    if not (row and row.vector) or row.vector == note.vector:
        return False
    if any(source.item_id != item_id for source in note.sources):
        return False
    return bool(unpack(note.vector) @ id_vector(item_id, items.dimension) >= _SAME_FROM)

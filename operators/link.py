"""Linking: offer each draft the nearest notes of other owners, in one search per index."""

from collections.abc import Sequence

import numpy as np

from tidemem.operators.evolve import Draft
from tidemem.schemas.settings import MemorySettings
from tidemem.schemas.tables import Link, NoteKind, Relation, about_note_id
from tidemem.state.index import Hit, VectorIndex
from tidemem.state.view import View

_SPARE = 2  # a search also finds the owner's own notes, which are dropped


def link(owned: Sequence[tuple[str, Draft]], view: View, settings: MemorySettings) -> None:
    """Fill in the `links` of each (owner, draft).

    An interest links to other users' interests, and to the audience notes of items that people
    went on to from it. An item's about note links to those of the nearest items.
    """
    indexes = view.memory.indexes
    for kind, relation, index, count in (
        (
            NoteKind.INTEREST,
            Relation.SHARED_INTEREST,
            indexes[NoteKind.INTEREST],
            settings.shared_interest_links,
        ),
        (NoteKind.INTEREST, Relation.LEADS_TO, indexes[NoteKind.AUDIENCE], settings.leads_to_links),
        (NoteKind.ABOUT, Relation.SIMILAR_ITEM, view.item_index, settings.similar_item_links),
    ):
        drafts = [(owner, draft) for owner, draft in owned if draft.kind == kind]
        found = _search(index, [draft for _, draft in drafts], count + _SPARE)
        for (owner, draft), hits in zip(drafts, found, strict=True):
            own = {draft.id, *(note.id for note in view.memory.of(owner))}
            links = (
                Link(about_note_id(key) if kind == NoteKind.ABOUT else key, relation, similarity)
                for key, similarity in hits
                if similarity >= settings.link_from
            )
            draft.links += [found for found in links if found.note_id not in own][:count]


def _search(index: VectorIndex, drafts: list[Draft], k: int) -> list[list[Hit]]:
    return index.search(np.stack([draft.vector for draft in drafts]), k) if drafts else []

"""Linking: offer each draft the nearest notes of other owners, in one search per index."""

from collections.abc import Sequence

import numpy as np

from tidemem.operators.notes.evolve import Draft
from tidemem.schemas.settings import MemorySettings, Settings
from tidemem.schemas.tables import (
    CatalogueItem,
    Link,
    Note,
    NoteKind,
    Relation,
    about_note_id,
    owner_id,
)
from tidemem.state.index.vector_index import Hit, VectorIndex
from tidemem.state.vectors import stack
from tidemem.state.view import View

_SPARE = 2  # a search also finds the owner's own notes, which are dropped

_Search = tuple[Relation, VectorIndex, int]  # and how many links to make


def link(owned: Sequence[tuple[str, Draft]], view: View, settings: Settings) -> None:
    """Fill in the `links` of each (owner, draft).

    An item's about note links to those of the nearest items. Only for a ranker that reads them, an
    interest links to other users' interests, and to the audience notes of items that people went
    on to from it.
    """
    memory, index = settings.memory, view.memory.index
    least = view.catalogue.calibration().raw_cosine(memory.link_from)

    def of_kind(kind: NoteKind) -> list[tuple[str, Draft]]:
        return [(owner, draft) for owner, draft in owned if draft.kind == kind]

    if "interest-links" in settings.method.reads and (interests := of_kind(NoteKind.INTEREST)):
        searches = (
            (Relation.SHARED_INTEREST, index(NoteKind.INTEREST), memory.shared_interest_links),
            (Relation.LEADS_TO, index(NoteKind.AUDIENCE), memory.leads_to_links),
        )
        _offer(interests, searches, view, least)
    if abouts := of_kind(NoteKind.ABOUT):
        search = (Relation.SIMILAR_ITEM, view.item_index, memory.similar_item_links)
        _offer(abouts, [search], view, least)


def leads_to(interest: Note, view: View) -> list[int]:
    """The items whose audience notes the interest links to."""
    ids = (link.note_id for link in interest.links if link.relation == Relation.LEADS_TO)
    owners = (note.owner for note in map(view.memory.notes.get, ids) if note)
    found = (view.catalogue.numbers.find(owner_id(owner)) for owner in owners)
    return [item for item in found if item is not None]


def _offer(
    owned: Sequence[tuple[str, Draft]], searches: Sequence[_Search], view: View, least: float
) -> None:
    queries = stack([draft.vector for _, draft in owned], view.catalogue.dimension)
    own_ids = [{draft.id, *[note.id for note in view.memory.of(owner)]} for owner, draft in owned]
    for relation, index, count in searches:
        keys, similarities = index.nearest(queries, count + _SPARE)
        near = np.count_nonzero(similarities >= np.float64(least), axis=1).tolist()
        found = [row[:size] for row, size in zip(keys.tolist(), near, strict=True)]
        if index is view.item_index:
            found = [list(map(about_note_id, item_ids)) for item_ids in found]
        for (_, draft), own, ids, row in zip(
            owned, own_ids, found, similarities.tolist(), strict=True
        ):
            draft.links += [
                Link(id_, relation, similarity)
                for id_, similarity in zip(ids, row, strict=False)
                if id_ not in own
            ][:count]


def outdated_by(rows: Sequence[CatalogueItem], view: View, settings: MemorySettings) -> list[str]:
    """The other items whose links one of these new items belongs among."""
    new = {row.item.item_id: row.vector for row in rows if row.vector}
    if not new or not settings.similar_item_links or len(new) == len(view.item_index):
        return []
    queries = stack(new.values(), view.catalogue.dimension)
    found = view.item_index.search(queries, 2 * settings.similar_item_links)
    least = view.catalogue.calibration().raw_cosine(settings.link_from)

    def lacks(hit: Hit, note_id: str) -> bool:
        about = view.memory.notes.get(about_note_id(hit.key))
        links = {link.note_id: link.similarity for link in about.links} if about else {}
        has_room = len(links) < settings.similar_item_links
        return note_id not in links and (has_room or hit.similarity > min(links.values()))

    outdated = {
        hit.key
        for note_id, hits in zip(map(about_note_id, new), found, strict=True)
        for hit in hits
        if hit.key not in new and hit.similarity >= least and lacks(hit, note_id)
    }
    return sorted(outdated)

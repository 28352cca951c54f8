"""The notes of items and of concepts, derived from the shared state when they are read."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from tidemem.schemas.hashing import stable_id
from tidemem.schemas.tables import (
    EXTRACTIVE,
    Link,
    Note,
    NoteKind,
    Relation,
    about_note_id,
    concept_owner,
    item_owner,
)
from tidemem.schemas.text import shorten
from tidemem.state.shared.concept_index import ConceptIndex
from tidemem.state.shared.item_rows import PEOPLE_FROM
from tidemem.state.view import View

_ITEM_LINKS, _EXAMPLES, _AUDIENCE_CONCEPTS = 4, 3, 3
_AUDIENCE_FROM = 3  # other items, each linked to this one by two users or more
_ABOUT_CHARACTERS = 300


def find_note(note_id: str, view: View) -> Note | None:
    """Return the stored note, concept or description of an item that a link leads to."""
    if note := view.memory.notes.get(note_id):
        return note
    view.shared.concepts.arrays()
    if concept := view.shared.concepts.find(int(note_id, 16)):
        return concept_note(concept, view)
    item_id = view.catalogue.item_about(note_id)
    return about_note(item_id, view) if item_id else None


def notes_of_item(item_id: str, view: View) -> list[Note]:
    """Return what an item is, who has it, and what a model wrote of it."""
    derived = (about_note(item_id, view), _audience_note(item_id, view))
    return [*filter(None, derived), *view.memory.of(item_owner(item_id))]


def shared_notes(view: View) -> Iterator[Note]:
    """Yield the derived notes of every item and concept."""
    for item_id in view.catalogue.rows:
        yield from (note for note in notes_of_item(item_id, view) if note.writer == EXTRACTIVE)
    for concept in view.shared.concepts.tastes().tolist():
        yield concept_note(concept, view)


def concept_links(concept: int, index: ConceptIndex) -> tuple[Link, ...]:
    keys = index.arrays()[0].keys
    linked = index.links(concept)
    return tuple(_link(keys.item(other), Relation.GOES_WITH, cosine) for other, cosine in linked)


def item_links(item: int, view: View) -> tuple[Link, ...]:
    """Return links to the item's most telling concepts."""
    keys = view.shared.concepts.arrays()[0].keys
    return tuple(_link(keys.item(c), Relation.HAS, 1.0) for c in _telling(item, view)[:_ITEM_LINKS])


def concept_note(concept: int, view: View) -> Note:
    """Return a concept as a note, which names its busiest items."""
    index, catalogue = view.shared.concepts, view.catalogue
    concepts, name = index.arrays()[0], index.name(concept)
    starts, items = concepts.items_with
    items = items[starts[concept] : starts[concept + 1]]
    events = view.shared.rows.counters["events"][items]
    busiest = items[np.argsort(-events, kind="stable")[:_EXAMPLES]].tolist()
    examples = "; ".join(map(catalogue.name_of, busiest))
    key, text = concepts.keys.item(concept), f"{len(items):,} items, such as {examples}"
    note = _note(concept_note_id(key), concept_owner(name), NoteKind.CONCEPT, text)
    links = concept_links(concept, index)
    return replace(note, keywords=(name,), events=int(events.sum()), links=links, concept=key)


def about_note(item_id: str, view: View) -> Note | None:
    """Return what an item is, if it has metadata. Its keywords are its concepts."""
    row = view.catalogue.rows.get(item_id)
    if not (row and row.vector):
        return None
    item, number = row.item, view.catalogue.add(item_id)
    text = shorten(". ".join(filter(None, (item.name, item.description))), _ABOUT_CHARACTERS)
    return replace(
        _note(about_note_id(item_id), item_owner(item_id), NoteKind.ABOUT, text),
        version=row.version,
        keywords=tuple(map(view.shared.concepts.name, _telling(number, view))),
        vector=row.vector,
        updated_at=item.updated_at or 0.0,
        links=item_links(number, view),
    )


def _audience_note(item_id: str, view: View) -> Note | None:
    """Return the concepts that stand out among the other items of this one's users."""
    item, rows, index = view.catalogue.add(item_id), view.shared.rows, view.shared.concepts
    listed, concepts = rows.span(item), index.arrays()[0]
    others = rows.neighbors[listed][rows.people[listed] >= PEOPLE_FROM]
    if len(others) < _AUDIENCE_FROM:
        return None
    found, counts = np.unique(concepts.of_item[others], return_counts=True)
    surprises = concepts.rarities[found] + np.log(counts / len(others))
    is_telling = (counts >= _AUDIENCE_FROM) & (surprises > 1) & (found > 0)
    is_telling &= (found[:, None] != concepts.of_item[item]).all(axis=1)
    found, gains = found[is_telling], (counts * surprises * concepts.strengths[found])[is_telling]
    best = found[np.lexsort((concepts.keys[found], -gains))[:_AUDIENCE_CONCEPTS]].tolist()
    if not best:
        return None
    owner, names = item_owner(item_id), tuple(map(index.name, best))
    text = f"Chosen by people who are into {', '.join(names)}"
    return replace(
        _note(stable_id(owner, NoteKind.AUDIENCE), owner, NoteKind.AUDIENCE, text),
        keywords=names,
        events=int(rows.counters["events"][item]),
        updated_at=float(rows.counters["last_time"][item]),
        links=tuple(_link(concepts.keys.item(c), Relation.HAS, 1.0) for c in best),
    )


def _telling(item: int, view: View) -> list[int]:
    """Return those of the item's concepts that others share, the most telling first."""
    concepts = view.shared.concepts.arrays()[0]
    starts = concepts.items_with.starts
    own = [c for c in concepts.of_item[item].tolist() if c and starts[c + 1] - starts[c] > 1]
    return sorted(own, key=lambda c: -concepts.strengths.item(c) * concepts.rarities.item(c))


def concept_note_id(key: int) -> str:
    return f"{key:016x}"


@lru_cache(maxsize=1 << 16)
def _link(key: int, relation: Relation, similarity: float) -> Link:
    return Link(concept_note_id(key), relation, similarity)


def _note(note_id: str, owner: str, kind: NoteKind, text: str) -> Note:
    return Note.blank(note_id, owner, kind, EXTRACTIVE, version=1, text=text)

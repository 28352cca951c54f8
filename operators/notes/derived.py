"""A user's notes, derived from their history when they are read.

Each liked or disliked item lies under a note: one on a concept that it shares with others, one of
its own if it is among the latest, or else one for the rest of the liked or disliked.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tidemem.operators.notes.shared_notes import concept_links, item_links
from tidemem.operators.retrieval import tastes
from tidemem.operators.retrieval.contexts import UserContexts, user_contexts
from tidemem.operators.retrieval.own_items import weigh_for_notes
from tidemem.schemas.batching import batched
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import (
    DERIVED_VERSION,
    EXTRACTIVE,
    Event,
    Link,
    Note,
    NoteKind,
    Origin,
    Source,
    Stance,
    user_owner,
)
from tidemem.state.view import View

_LATEST_ITEMS = 3  # that no concept covers, and so have a note each
_NAME_CHARACTERS, _BRIEF_CHARACTERS = 80, 40
_AT_ONCE = 256  # users


def notes_of_user(
    user_id: str, view: View, settings: Settings, unobserved: Iterable[Event] = ()
) -> list[Note]:
    """Return all that the user's list is shaped by: what they stated, then the strongest first."""
    query = Query("", user_id, None, 0, unobserved=tuple(unobserved))
    contexts, stored = user_contexts([query], view, settings), view.memory.of(user_owner(user_id))
    written = tastes.written(stored, contexts.histories[0], view)
    inferred = _with_words(UserNotes(query, contexts, 0, view, settings).derived(), written)
    half_life = settings.memory.half_life(view.shared.period)
    now = float(contexts.histories["now"][0])
    inferred = sorted(
        inferred,
        key=lambda note: (note.kind == NoteKind.OTHER, -strength(note, now, half_life), note.id),
    )
    return [*(note for note in stored if note.origin == Origin.STATED), *inferred]


def derived_notes(view: View, settings: Settings) -> Iterator[Note]:
    """Yield the notes from every user's events."""
    return (note for user in _every_user(view, settings) for note in user.derived())


def count_derived_notes(view: View, settings: Settings) -> int:
    """Return how many notes `derived_notes` yields, without writing them."""
    return sum(len(user.groups()) for user in _every_user(view, settings))


def _every_user(view: View, settings: Settings) -> Iterator["UserNotes"]:
    queries = [Query("", user_id, None, 0) for user_id in view.events.user_ids()]
    for some in batched(queries, _AT_ONCE):
        contexts = user_contexts(some, view, settings)
        for at, query in enumerate(some):
            yield UserNotes(query, contexts, at, view, settings)


def strength(note: Note, now: float, half_life: float) -> float:
    """Return a note's mass, halved for each half-life since its last event. A statement lasts."""
    lasts = note.origin == Origin.STATED or note.kind == NoteKind.FACT
    idle = 0.0 if lasts else max(now - note.updated_at, 0.0)
    return float(note.mass * 0.5 ** (idle / half_life))


def note_id(owner: str, key: int, is_against: bool) -> str:
    """Return the id of a user's note on a concept's key, or on an item's hash."""
    return stable_id(owner, "against" if is_against else "for", key)


class _Group(NamedTuple):
    """The items under one note."""

    places: list[int]
    is_against: bool
    concept: int = 0
    is_rest: bool = False


class UserNotes:
    """One user's liked and disliked items, the latest first, and the notes that they make."""

    def __init__(
        self, query: Query, contexts: UserContexts, at: int, view: View, settings: Settings
    ) -> None:
        self._query, self._owner, self._view = query, user_owner(query.user_id), view
        self._cover, self._concepts = contexts.covers[at], view.shared.concepts.arrays()[0]
        self._half_life = settings.memory.half_life(view.shared.period)
        self._removed = {note.id for note in view.memory.removed(self._owner)}
        own = contexts.own[contexts.own_from[at] : contexts.own_from[at + 1]]
        strengths, steps = np.empty(len(own), np.float32), np.empty(len(own), np.int32)
        count = weigh_for_notes(own, strengths, steps)
        order = steps.argsort(kind="stable")[:count]
        self._own, self._strengths = own.take(order), strengths[order].tolist()
        self._items: list[int] = self._own["item"].tolist()
        self._is_against: list[bool] = self._own["is_refused"].tolist()
        self._of_item = self._concepts.of_item[self._own["item"]]

    def groups(self) -> list[_Group]:
        """Return what each note is on: concepts, then single items, then the rest."""
        groups, rest = [], dict.fromkeys(range(len(self._items)))
        for concept, *_, is_against in self._cover["chosen"][: self._cover["count"]].tolist():
            groups.append(_Group(self._having(concept, is_against), is_against, concept))
            for place in groups[-1].places:
                rest.pop(place, None)
        for is_against in (False, True):
            side = [place for place in rest if self._is_against[place] == is_against]
            few = side if len(side) <= _LATEST_ITEMS + 1 else side[:_LATEST_ITEMS]
            if self._removed:
                few = [place for place in few if self._id_on_item(place) not in self._removed]
            groups += [_Group([place], is_against) for place in few]
            if others := [place for place in side if place not in few]:
                groups.append(_Group(others, is_against, is_rest=True))
        return groups

    def derived(self) -> Iterator[Note]:
        """Yield a note for each of the groups."""
        for places, is_against, concept, is_rest in self.groups():
            if concept:
                yield self._on_concept(concept, is_against, places)
            else:
                yield self._on_the_rest(places, is_against) if is_rest else self._on_item(*places)

    def find(self, id_: str) -> Note | None:
        """Return the note with this id, even if a better one has since taken its place."""
        for note in self.derived():
            if note.id == id_:
                return note
        for concept in filter(None, np.unique(self._of_item).tolist()):
            for is_against in (False, True):
                key = self._concepts.keys.item(concept)
                if note_id(self._owner, key, is_against) == id_:
                    places = self._having(concept, is_against)
                    return self._on_concept(concept, is_against, places) if places else None
        singles = map(self._on_item, range(len(self._own)))
        return next((note for note in singles if note.id == id_), None)

    @cached_property
    def _events(self) -> list[list[Event]]:
        """The user's events on each of their items, in time order."""
        query, by_item = self._query, defaultdict[str, list[Event]](list)
        events = {e.event_id: e for e in query.unobserved}
        events |= {e.event_id: e for e in self._view.events.of_users([query.user_id])}
        for event in sorted(events.values(), key=attrgetter("timestamp", "event_id")):
            by_item[event.item_id].append(event)
        return [by_item[self._view.catalogue.numbers.ids[item]] for item in self._items]

    def _having(self, concept: int, is_against: bool) -> list[int]:
        places: list[int] = (self._of_item == concept).nonzero()[0].tolist()
        return [place for place in dict.fromkeys(places) if self._is_against[place] == is_against]

    def _id_on_item(self, place: int) -> str:
        hash_ = self._view.catalogue.hashes.item(self._items[place])
        return note_id(self._owner, hash_, self._is_against[place])

    def _name(self, place: int, characters: int) -> str:
        return self._view.catalogue.name_of(self._items[place], characters)

    def _on_concept(self, concept: int, is_against: bool, places: Collection[int]) -> Note:
        index, key = self._view.shared.concepts, self._concepts.keys.item(concept)
        name, links = index.name(concept), concept_links(concept, index)
        text = f"Has disliked {name}" if is_against else f"Into {name}"
        note = self._note(note_id(self._owner, key, is_against), is_against, text, places, links)
        return replace(note, keywords=(name,), concept=key)

    def _on_item(self, place: int) -> Note:
        is_against, is_chosen = self._is_against[place], self._own["choices"][place]
        verb = "Disliked" if is_against else "Chose" if is_chosen else "Showed interest in"
        text = f"{verb} {self._name(place, _NAME_CHARACTERS)}"
        links = item_links(self._items[place], self._view)
        return self._note(self._id_on_item(place), is_against, text, [place], links)

    def _on_the_rest(self, places: Sequence[int], is_against: bool) -> Note:
        earlier = 0  # a removed note's id is not given out again
        while (id_ := note_id(self._owner, earlier, is_against)) in self._removed:
            earlier += 1
        names = [self._name(place, _BRIEF_CHARACTERS) for place in places[:2]]
        more = f" and {len(places) - 2:,} more" if len(places) > 2 else ""
        text = f"Also {'disliked' if is_against else 'into'} {'; '.join(names)}{more}"
        return replace(self._note(id_, is_against, text, places, ()), kind=NoteKind.OTHER)

    def _note(
        self, id_: str, is_against: bool, text: str, places: Collection[int], links: Iterable[Link]
    ) -> Note:
        events = [self._events[place] for place in places]
        latest = [of_item[-1] for of_item in events]
        updated_at, count = max(event.timestamp for event in latest), sum(map(len, events))
        mass = sum(
            self._strengths[place] * 0.5 ** ((updated_at - event.timestamp) / self._half_life)
            for place, event in zip(places, latest, strict=True)
        )
        return Note(
            id=id_,
            owner=self._owner,
            kind=NoteKind.AVERSION if is_against else NoteKind.INTEREST,
            version=DERIVED_VERSION,
            writer=EXTRACTIVE,
            text=text,
            keywords=(),
            tags=(),
            context="",
            vector=b"",
            mass=mass,
            events=count,
            created_at=min(of_item[0].timestamp for of_item in events),
            updated_at=updated_at,
            links=tuple(links),
            sources=tuple(Source(e.user_id, e.event_id, e.item_id, e.timestamp) for e in latest),
            stance=Stance.AVOIDS if is_against else Stance.LIKES,
        )


def _with_words(derived: Iterable[Note], written: Iterable[Note]) -> list[Note]:
    """Return the derived notes in a model's words, and the model's other notes.

    Words that were given to an earlier note on much the same events pass to its successor.
    """
    notes, rows = list(derived), {row.id: row for row in written}
    own = [rows.pop(note.id, None) for note in notes]
    for at, note in enumerate(notes):
        row = own[at] or next((row for row in rows.values() if _restates(row, note)), None)
        if row:
            rows.pop(row.id, None)
            notes[at] = _worded(note, row)
    return [*notes, *rows.values()]


def _restates(row: Note, note: Note) -> bool:
    items = {source.item_id for source in note.sources}
    is_within = all(source.item_id in items for source in row.sources)
    return row.kind == note.kind and is_within and 2 * row.events > note.events


def _worded(note: Note, row: Note) -> Note:
    words = {"text": row.text, "keywords": row.keywords, "tags": row.tags, "context": row.context}
    return replace(note, writer=row.writer, vector=row.vector, **words)

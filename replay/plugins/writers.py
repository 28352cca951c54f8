"""A researcher's own writer, which supplies the text of tidemem's notes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from tidemem.inference.encoder import Encoder
from tidemem.operators.notes.derived import notes_of_user
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Edit
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Note, NoteKind, Origin
from tidemem.schemas.text import shorten
from tidemem.schemas.wire import Interaction, Item
from tidemem.state.vectors import pack
from tidemem.state.view import View

_NOTE_CHARACTERS = 2000


@dataclass(frozen=True, slots=True)
class Interest:
    """A user's note that is about to be formed or changed."""

    user_id: str
    items: tuple[Item, ...]  # the latest behind it, newest first
    reviews: tuple[str, ...]  # of the events that are new to it
    text: str | None  # as it stands


class Writer(Protocol):
    """What `replay(writer=...)` takes."""

    @property
    def name(self) -> str:
        """The name that is recorded on each note that it writes."""

    def write(self, interests: Sequence[Interest]) -> Sequence[str]:
        """Return a text for each interest, in order."""


class PluggedWriter:
    """Has a writer word each interest that an epoch's events fall under."""

    def __init__(self, writer: Writer, encoder: Encoder) -> None:
        self._writer, self._encoder = writer, encoder

    def edits(self, events: Sequence[Interaction], view: View, settings: Settings) -> list[Edit]:
        """Return the edits that reword the events' notes. The view must hold the events."""
        by_user: dict[str, list[Interaction]] = {}
        for event in events:
            by_user.setdefault(event.user_id, []).append(event)
        asked = [pair for own in by_user.values() for pair in _interests(own, view, settings)]
        if not asked:
            return []
        texts, name = list(self._writer.write([pair[0] for pair in asked])), self._writer.name
        if len(texts) != len(asked) or not all(isinstance(t, str) and t.strip() for t in texts):
            raise InputError(f"{name} must return one text, not empty, for each interest")
        texts = [shorten(text, _NOTE_CHARACTERS) for text in texts]
        return [
            replace(edit, writer=name, text=text, vector=pack(vector))
            for (_, edit), text, vector in zip(
                asked, texts, self._encoder.encode(texts), strict=True
            )
        ]


def _interests(
    events: Sequence[Interaction], view: View, settings: Settings
) -> Iterator[tuple[Interest, Edit]]:
    """Yield each interest that one user's new events fall under, with an edit that has no words."""
    user_id, most = events[0].user_id, settings.memory.sources_per_note
    notes = notes_of_user(user_id, view, settings)
    by_note: dict[Note, list[Interaction]] = {}
    for event in events:
        if (note := _note_over(event.item_id, notes)) and note.kind == NoteKind.INTEREST:
            by_note.setdefault(note, []).append(event)
    for note, new in by_note.items():
        items = tuple(view.catalogue.item(source.item_id) for source in note.sources[:most])
        reviews, last = tuple(event.text for event in new if event.text), new[-1]
        edit = Edit(
            stable_id(user_id, last.event_id, note.id),
            note.owner,
            note.id,
            note.kind,
            at=last.timestamp,
            user_id=user_id,
            event_id=last.event_id,
            users=(user_id,),
            read=(),
            sources=note.sources[:most],
            retires=_superseded(note, notes, view),
        )
        text = note.text if note.origin == Origin.MODEL else None
        yield Interest(user_id, items, reviews, text), edit


def _note_over(item_id: str, notes: Sequence[Note]) -> Note | None:
    """Return the first of a user's interests and aversions that the item lies under."""
    worded = (note for note in notes if note.kind in (NoteKind.INTEREST, NoteKind.AVERSION))
    return next((note for note in worded if item_id in _item_ids(note)), None)


def _superseded(note: Note, notes: Sequence[Note], view: View) -> tuple[str, ...]:
    """Return the ids of a writer's words for notes that this one has taken the place of."""
    derived = {other.id for other in notes if other is not view.memory.notes.get(other.id)}
    rows = (row for row in view.memory.of(note.owner) if row.id not in derived)
    rivals = (row for row in rows if row.kind == note.kind and row.id != note.id)
    return tuple(row.id for row in rivals if _item_ids(row).keys() <= _item_ids(note).keys())


def _item_ids(note: Note) -> dict[str, None]:
    return dict.fromkeys(source.item_id for source in note.sources)

"""What users say of their own memory: preferences that they state, and notes that they remove."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from tidemem.operators.notes.removal import removal_of
from tidemem.operators.steering.words import CHEAP, normalised
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import MemoryJob, Statement
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Note, NoteKind, Origin, Stance, owner_id, user_owner
from tidemem.schemas.wire import Preference, Understood
from tidemem.state.shared.terms import stems
from tidemem.state.view import View

WRITER = "user"

MOST_LIKINGS, MOST_LIMITS = 64, 256


def job_for(preference: Preference, found: Understood, vectors: tuple[bytes, ...]) -> MemoryJob:
    """Return the job that stores a preference, given the vectors of its phrases."""
    at, text, remove = preference.timestamp, preference.text, preference.remove
    is_relative = CHEAP in normalised(text or "")
    statement = Statement(
        stable_id("said", at, text, remove), at, found, vectors, remove, is_relative
    )
    return MemoryJob(user_owner(preference.user_id), statements=(statement,))


def apply_statement(
    statement: Statement, owner: str, notes: dict[str, Note], version: int
) -> list[Note]:
    """Change one user's notes, by id, as `adopt` does. Of two on one thing, the later stands."""
    return adopt(list(_notes_of(statement, _blank(statement, owner, version))), notes, version)


def restated(note: Note) -> Preference:
    """Return a preference that states the note again."""
    text = f"No {note.keywords[0]}" if note.stance == Stance.AVOIDS else note.text
    return Preference(owner_id(note.owner), note.updated_at, text=text)


def said_id(owner: str, kind: NoteKind, keywords: tuple[str, ...]) -> str:
    """Return the id that all of an owner's statements on one thing share."""
    return stable_id(owner, kind, *sorted(stems(" ".join(keywords))))


def adopt(said_notes: list[Note], notes: dict[str, Note], version: int) -> list[Note]:
    """Take in what the user or their guest said. Return the oldest notes, if they had to go."""
    for note in said_notes:
        _settle(replace(note, version=version), notes)
    for note in list(_contradicted(notes.values())):
        del notes[note.id]
    # Counted apart, so that no number of likings ends a "no peanuts".
    said = [note for note in notes.values() if note.kind in (NoteKind.STATED, NoteKind.BUDGET)]
    said.sort(key=lambda note: (-note.updated_at, note.id))
    likings = [n for n in said if n.kind == NoteKind.STATED and n.stance == Stance.LIKES]
    limits = [n for n in said if n.kind == NoteKind.BUDGET or n.stance == Stance.AVOIDS]
    return [notes.pop(note.id) for note in (*likings[MOST_LIKINGS:], *limits[MOST_LIMITS:])]


def apply_removal(
    statement: Statement,
    owner: str,
    notes: dict[str, Note],
    version: int,
    view: View,
    settings: Settings,
) -> bool:
    """Remove the note that the statement names, and return whether the user has had such a note."""
    blank = replace(_blank(statement, owner, version), id=statement.remove or "")
    stored = notes.get(blank.id)
    if stored and stored.kind == NoteKind.REMOVED:
        _settle(replace(stored, version=version, updated_at=statement.timestamp), notes)
    elif removal := removal_of(blank, stored, view, settings):
        _settle(removal, notes)
    return blank.id in notes


def _contradicted(notes: Collection[Note]) -> Iterator[Note]:
    """Yield the likings that a later and wider refusal ends.

    "No coffee" ends "I love dark coffee", but "I love cheese" leaves "no blue cheese".
    """
    stated = [(note, stems(note.keywords[0])) for note in notes if note.kind == NoteKind.STATED]
    refusals = [(note.updated_at, words) for note, words in stated if note.stance == Stance.AVOIDS]
    for note, words in stated:
        is_refused = any(at > note.updated_at and less <= words for at, less in refusals if less)
        if is_refused and note.stance == Stance.LIKES:
            yield note


def _settle(note: Note, notes: dict[str, Note]) -> None:
    """Keep the user's later word, whichever came first. At one time, that is the removal."""

    def lateness(said: Note) -> tuple[float, bool]:
        return said.updated_at, said.kind == NoteKind.REMOVED

    earlier = notes.get(note.id)
    if earlier and earlier.origin == Origin.STATED:
        is_a_repeat = replace(note, version=earlier.version) == earlier
        note = earlier if is_a_repeat or lateness(earlier) > lateness(note) else note
    notes[note.id] = note


def _blank(statement: Statement, owner: str, version: int) -> Note:
    times = dict.fromkeys(("created_at", "updated_at"), statement.timestamp)
    return Note.blank("", owner, NoteKind.STATED, WRITER, version=version, events=1, **times)


def _notes_of(statement: Statement, blank: Note) -> Iterator[Note]:
    said, owner = statement.understood, blank.owner
    for phrase, vector in zip((*said.wanted, *said.unwanted), statement.vectors, strict=True):
        stance = Stance.LIKES if phrase in said.wanted else Stance.AVOIDS
        yield replace(
            blank,
            id=said_id(owner, NoteKind.STATED, (phrase,)),
            text=f"{stance.capitalize()} {phrase}",
            keywords=(phrase,),
            vector=vector,
            stance=stance,
        )
    if said.has_prices:
        bounds = {"at least": said.min_price, "at most": said.max_price}
        worded = (f"{side} {price:.2f}" for side, price in bounds.items() if price is not None)
        things = said.wanted if statement.is_budget_for_wanted else ()
        text = f"Prices {', '.join(worded)}"  # which steering reads back
        text += f", for {' or '.join(things)}" if things else ""
        id_ = said_id(owner, NoteKind.BUDGET, things)
        if said.min_price == 0 and said.max_price is None:  # any price will do
            yield replace(blank, id=id_, kind=NoteKind.REMOVED, events=0)
        else:
            yield replace(blank, id=id_, kind=NoteKind.BUDGET, text=text, keywords=things)

"""What users say of their own memory: preferences that they state, and notes that they remove."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from tidemem.operators.notes.merge import Revision
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Statement
from tidemem.schemas.tables import NO_NOTE, Lineage, Note, NoteKind, Stance, owner_id
from tidemem.state.memory import Memory
from tidemem.state.shared.terms import stems

WRITER = "user"

_MOST_STATED = 64
_SAID = (NoteKind.STATED, NoteKind.BUDGET)


def with_statements(revision: Revision, memory: Memory) -> Revision:
    """Of two statements about one thing, the later stands, whichever came first."""
    job, version = revision.job, revision.version
    if not job.statements:
        return revision
    stored = {note.id: note for note in (*memory.of(job.owner), *memory.removed(job.owner))}
    notes = {id_: note for id_, note in stored.items() if id_ not in revision.retired}
    notes |= {note.id: note for note in revision.notes}
    lineage = list(revision.lineage)
    for statement in job.statements:
        for note in _notes_of(statement, job.owner, version, notes):
            earlier = notes.get(note.id)
            is_settled = earlier and earlier.kind in (*_SAID, NoteKind.REMOVED)
            if not (earlier and is_settled and earlier.updated_at > statement.timestamp):
                notes[note.id] = note
        lineage.append(Lineage(job.owner, owner_id(job.owner), statement.id, NO_NOTE))
    said = (note for note in notes.values() if note.kind in _SAID)
    for note in sorted(said, key=lambda note: (-note.updated_at, note.id))[_MOST_STATED:]:
        del notes[note.id]
    return replace(
        revision,
        notes=tuple(note for note in notes.values() if note != stored.get(note.id)),
        retired=tuple(id_ for id_ in stored if id_ not in notes),
        lineage=lineage,
    )


def _notes_of(
    statement: Statement, owner: str, version: int, notes: Mapping[str, Note]
) -> Iterator[Note]:
    at, said = statement.timestamp, statement.understood
    blank = Note(
        "", owner, NoteKind.STATED, version, WRITER, "", (), (), "", b"", 1, 1, at, at, (), ()
    )
    if gone := notes.get(statement.remove or ""):
        # It keeps the direction of an inferred note, so that later events do not form it again.
        vector = b"" if gone.kind in _SAID else gone.vector
        kept = {"id": gone.id, "vector": vector, "mass": gone.mass}
        stance = gone.stance if gone.kind != NoteKind.INTEREST else Stance.LIKES
        yield replace(blank, kind=NoteKind.REMOVED, events=0, stance=stance, **kept)
    for phrase, vector in zip((*said.wanted, *said.unwanted), statement.vectors, strict=True):
        stance = Stance.LIKES if phrase in said.wanted else Stance.AVOIDS
        yield replace(
            blank,
            id=stable_id(owner, NoteKind.STATED, *sorted(stems(phrase))),
            text=f"{stance.capitalize()} {phrase}",
            keywords=(phrase,),
            vector=vector,
            stance=stance,
        )
    if said.has_prices:
        bounds = {"at least": said.min_price, "at most": said.max_price}
        worded = (f"{side} {price:.2f}" for side, price in bounds.items() if price is not None)
        text = f"Prices {', '.join(worded)}"  # which steering reads back
        yield replace(blank, id=stable_id(owner, NoteKind.BUDGET), kind=NoteKind.BUDGET, text=text)

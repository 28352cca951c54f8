"""An item's note on what its reviewers agree on."""

from collections.abc import Sequence

from tidemem.operators.notes.extractive import ExtractiveWriter
from tidemem.operators.notes.opinions import of_reviewers, tallied
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.tables import Note, NoteKind

Review = tuple[float, tuple[str, ...]]  # its time and opinions


def reviews_note_id(owner: str) -> str:
    return stable_id(owner, NoteKind.REVIEWS)


def reviews_note(
    owner: str, version: int, previous: Note | None, reviews: Sequence[Review]
) -> Note:
    """It lists no sources, which would tell who said what."""
    times = [time for time, _ in reviews]
    times += [previous.created_at, previous.updated_at] if previous else []
    new = (opinion for _, opinions in reviews for opinion in opinions)
    opinions = tallied(previous.opinions if previous else (), new)
    return Note(
        *(reviews_note_id(owner), owner, NoteKind.REVIEWS, version, ExtractiveWriter.name),
        *(of_reviewers(opinions), (), (), "", b""),
        mass=1.0,
        events=len(reviews) + (previous.events if previous else 0),
        created_at=min(times),
        updated_at=max(times),
        links=(),
        sources=(),
        opinions=opinions,
    )

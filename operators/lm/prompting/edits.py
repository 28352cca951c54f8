"""From a reply to edits: provenance, embeddings, and the event that they answer."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from tidemem.operators.lm.history import History, history_of
from tidemem.operators.lm.prompting.page import PromptPage, Toolkit
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Edit, Reflection
from tidemem.schemas.tables import Link, Note, NoteKind, Source
from tidemem.state.vectors import pack
from tidemem.state.view import View

NoteAddress = tuple[str, str, NoteKind]  # a note's owner, id and kind


def edit_id(cause: Reflection, *parts: str) -> str:
    return stable_id(cause.event.user_id, cause.event.event_id, *parts)


def edit(
    cause: Reflection, page: PromptPage, target: NoteAddress, role: str, **change: Any
) -> Edit:
    """Return an edit whose id depends on the event and target alone, so it is applied once."""
    return Edit(
        edit_id(cause, role, target[1]),
        *target,
        cause.event.timestamp,
        cause.event.user_id,
        cause.event.event_id,
        tuple(sorted(page.users)),
        tuple(page.notes),
        read_versions=tuple(note.version for note in page.notes.values()),
        **change,
    )


def rewrite(
    cause: Reflection, page: PromptPage, owner: str, text: str, sources: tuple[Source, ...]
) -> Edit:
    """Return a summary that takes the place of all that the model was shown of the old memory."""
    note_id = stable_id(owner, NoteKind.SUMMARY)
    read = [note for note in page.notes.values() if note.owner == owner]
    return edit(
        cause,
        page,
        (owner, note_id, NoteKind.SUMMARY),
        "rewrite",
        text=text,
        replaces=next((note.text for note in read if note.id == note_id), ""),
        sources=sources,
        retires=tuple(note.id for note in read if note.kind == NoteKind.INCREMENT),
    )


def both_ways(
    cause: Reflection, page: PromptPage, one: NoteAddress, other: NoteAddress, link: Link | None
) -> Iterator[Edit]:
    """Yield the edits that put `link` in the place of any between two notes. None cuts it."""
    for here, (_, there, _) in ((one, other), (other, one)):
        if here[2] != NoteKind.ABOUT:  # an item's description has no row
            links = (replace(link, note_id=there),) if link else ()
            yield edit(cause, page, here, f"link {there}", links=links, cuts=(there,))


def target_of(note: Note | Edit) -> NoteAddress:
    return note.owner, note.id if isinstance(note, Note) else note.note_id, note.kind


def sources_of(*causes: Reflection) -> tuple[Source, ...]:
    events = (cause.event for cause in causes)
    return tuple(Source(e.user_id, e.event_id, e.item_id, e.timestamp) for e in events)


def history_before(cause: Reflection, kit: Toolkit) -> History:
    return history_of(kit.view, kit.settings, cause.event.user_id, cause.event.timestamp)


def notes_of(view: View, owner: str, *kinds: NoteKind) -> list[Note]:
    """Return the owner's notes in the order of the kinds, and then the latest first."""
    return [note for kind in kinds for note in view.memory.of(owner) if note.kind == kind]


def embedded(edits: Sequence[Edit], kit: Toolkit) -> list[Edit]:
    """Sign the edits, and embed the note as each would leave it, in one call to the encoder."""

    def wording(change: Edit) -> str:
        note = kit.view.memory.notes.get(change.note_id)
        text = change.text or (note.text if note else "")
        return ". ".join(filter(None, (text, *change.keywords, *change.tags, change.context)))

    texts = {at: wording(change) for at, change in enumerate(edits) if change.rewords}
    vectors = (
        dict(zip(texts, kit.encoder.encode(list(texts.values())), strict=True)) if texts else {}
    )
    return [
        signed(replace(change, vector=pack(vectors[at])) if at in vectors else change, kit)
        for at, change in enumerate(edits)
    ]


def signed(change: Edit, kit: Toolkit) -> Edit:
    return replace(change, writer=kit.lm.name, generation=kit.view.forgotten.generation)

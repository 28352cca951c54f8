"""Merging a model's edits into their owner's notes. It never calls the model again."""

from collections.abc import Iterable

from msgspec.structs import replace

from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Edit
from tidemem.schemas.settings import MemorySettings
from tidemem.schemas.tables import AppliedEdit, Link, Note, NoteKind
from tidemem.state.shared.terms import stems


def fact_id(owner: str, topic: str) -> str:
    """Return the id that all of a user's facts on one topic share."""
    return stable_id(owner, NoteKind.FACT, *sorted(stems(topic) or [topic]))


def apply_edits(
    edits: Iterable[Edit], notes: dict[str, Note], version: int, settings: MemorySettings
) -> list[AppliedEdit]:
    """Change one owner's notes, by id, and return the record of each edit."""
    applied = []
    # Notes are written before they are linked, whatever order the edits came in.
    for edit in sorted(edits, key=lambda edit: not edit.text):
        edit = _without_overwriting(edit, notes.get(edit.note_id))
        for id_ in edit.retires:
            notes.pop(id_, None)
        if edit.note_id in notes or edit.text:
            earlier = notes.get(edit.note_id) or _blank(edit)
            notes[edit.note_id] = _edited(earlier, edit, version, settings)
        applied.append(_applied(edit, version))
    if applied:
        _keep_latest(notes, settings)
    return applied


def adopt_fact(fact: Note, notes: dict[str, Note], settings: MemorySettings) -> None:
    """Take in a guest's fact, unless the account has a later one on its topic, or removed one."""
    own = notes.get(fact.id)
    if own is None or (own.kind == NoteKind.FACT and own.updated_at < fact.updated_at):
        notes[fact.id] = fact
        _keep_latest(notes, settings)


def _keep_latest(notes: dict[str, Note], settings: MemorySettings) -> None:
    caps = {
        NoteKind.INTEREST: 2 * settings.interests_per_user,  # on concepts, and on single items
        NoteKind.AVERSION: settings.interests_per_user,
        NoteKind.FACT: settings.interests_per_user,
        NoteKind.INCREMENT: settings.increments_per_owner,
        NoteKind.ATOM: settings.atoms_per_owner,
    }
    for kind, cap in caps.items():
        of_kind = (note for note in notes.values() if note.kind == kind)
        for note in sorted(of_kind, key=lambda note: (-note.updated_at, note.id))[cap:]:
            del notes[note.id]


def _applied(edit: Edit, version: int) -> AppliedEdit:
    return AppliedEdit(
        edit.owner,
        edit.id,
        edit.note_id,
        edit.user_id,
        edit.event_id,
        users=edit.users,
        read=edit.read,
        read_versions=edit.read_versions,
        version=version,
        rewords=edit.rewords,
        linked=tuple(link.note_id for link in edit.links),
        at=edit.at if edit.stands_alone else None,
    )


def _without_overwriting(edit: Edit, current: Note | None) -> Edit:
    """Return the edit, made to keep any words that have changed since the model read them."""
    if edit.replaces is None or current is None or current.text == edit.replaces:
        return edit
    kind = NoteKind.INCREMENT if edit.kind == NoteKind.SUMMARY else edit.kind
    return replace(edit, note_id=edit.id, kind=kind, retires=())


def _blank(edit: Edit) -> Note:
    times = {"created_at": edit.at, "updated_at": edit.at}
    return Note.blank(edit.note_id, edit.owner, edit.kind, edit.writer, **times)


def _edited(note: Note, edit: Edit, version: int, settings: MemorySettings) -> Note:
    sources = sorted(
        {*note.sources, *edit.sources}, key=lambda s: (-s.timestamp, s.event_id, s.user_id)
    )
    return replace(
        note,
        version=version,
        writer=edit.writer if edit.rewords else note.writer,
        text=edit.text or note.text,
        stance=edit.stance or note.stance,
        keywords=edit.keywords or note.keywords,
        tags=edit.tags or note.tags,
        context=edit.context or note.context,
        vector=edit.vector or note.vector,
        events=note.events + len(edit.sources),
        updated_at=max([note.updated_at, *(source.timestamp for source in edit.sources)]),
        links=_links(note, edit, settings.links_per_relation),
        sources=tuple(sources[: settings.sources_per_note]) if edit.sources else note.sources,
    )


def _links(note: Note, edit: Edit, most: int) -> tuple[Link, ...]:
    """Return the newest of each relation."""
    if not (edit.links or edit.cuts):
        return note.links
    old = (k for k in note.links if k.relation not in edit.unlinks and k.note_id not in edit.cuts)
    kept: dict[str, dict[str, Link]] = {}
    for link in (*edit.links, *old):
        if len(of_relation := kept.setdefault(link.relation, {})) < most:
            of_relation.setdefault(link.note_id, link)
    return tuple(link for of_relation in kept.values() for link in of_relation.values())

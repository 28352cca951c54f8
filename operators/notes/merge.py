"""Merging a model's edits into their owner's notes. It never calls the model again."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from tidemem.operators.steering.plain_english import is_against
from tidemem.schemas.messages import Edit, MemoryJob
from tidemem.schemas.settings import MemorySettings
from tidemem.schemas.tables import (
    EXTRACTIVE,
    AppliedEdit,
    Lineage,
    Link,
    Note,
    NoteKind,
    Stance,
    is_user,
)
from tidemem.state.vectors import pack, unit, unpack

_REWORDED = (NoteKind.INTEREST, NoteKind.AVERSION)


class Revision(Struct, frozen=True, gc=False):
    """A change to one owner's notes."""

    job: MemoryJob
    version: int
    notes: Sequence[Note]  # new or changed
    retired: Sequence[str]
    lineage: Sequence[Lineage]
    edits: Sequence[AppliedEdit] = ()


def stance_of(owner: str, kind: NoteKind, writer: str, text: str) -> Stance:
    """A model's note has the stance of its words."""
    is_worded_against = writer != EXTRACTIVE and is_user(owner) and is_against(text)
    return Stance.AVOIDS if kind == NoteKind.AVERSION or is_worded_against else Stance.LIKES


def with_edits(revision: Revision, based_on: Sequence[Note], settings: MemorySettings) -> Revision:
    """The revision, and then its job's edits."""
    job, version = revision.job, revision.version
    if not job.edits:
        return revision
    stored = {note.id: note for note in based_on}
    notes = {id_: note for id_, note in stored.items() if id_ not in revision.retired}
    notes |= {note.id: note for note in revision.notes}
    applied = []
    # Notes are written before they are linked, whatever order the edits came in.
    for edit in sorted(job.edits, key=lambda edit: not edit.text):
        edit = _without_overwriting(edit, notes.get(edit.note_id))
        for id_ in edit.retires:
            notes.pop(id_, None)
        # An interest is the extractive writer's to form: a model only rewords it.
        if edit.note_id in notes or (edit.text and edit.kind not in _REWORDED):
            earlier = notes.get(edit.note_id) or _blank(edit)
            notes[edit.note_id] = _edited(earlier, edit, version, settings)
        applied.append(_applied(edit, version))
    caps = {
        NoteKind.INCREMENT: settings.increments_per_owner,
        NoteKind.ATOM: settings.atoms_per_owner,
    }
    for kind, cap in caps.items():
        of_kind = (note for note in notes.values() if note.kind == kind)
        for note in sorted(of_kind, key=lambda note: (-note.updated_at, note.id))[cap:]:
            del notes[note.id]
    return replace(
        revision,
        notes=tuple(note for note in notes.values() if note.version == version),
        retired=tuple(id_ for id_ in stored if id_ not in notes),
        edits=tuple(applied),
    )


def _applied(edit: Edit, version: int) -> AppliedEdit:
    return AppliedEdit(
        *(edit.owner, edit.id, edit.note_id, edit.user_id, edit.event_id),
        users=edit.users,
        read=edit.read,
        read_versions=edit.read_versions,
        version=version,
        rewords=edit.rewords,
        linked=tuple(link.note_id for link in edit.links),
    )


def _without_overwriting(edit: Edit, current: Note | None) -> Edit:
    """A rewrite of words that have changed since the model read them is kept beside them."""
    if edit.replaces is None or current is None or current.text == edit.replaces:
        return edit
    kind = NoteKind.INCREMENT if edit.kind == NoteKind.SUMMARY else edit.kind
    return replace(edit, note_id=edit.id, kind=kind, retires=())


def _blank(edit: Edit) -> Note:
    return Note(
        *(edit.note_id, edit.owner, edit.kind, 0, edit.writer, "", (), (), "", edit.vector),
        mass=1.0,
        events=0,
        created_at=edit.at,
        updated_at=edit.at,
        links=(),
        sources=(),
    )


def _edited(note: Note, edit: Edit, version: int, settings: MemorySettings) -> Note:
    vector = edit.vector or note.vector
    if note.kind in _REWORDED and edit.vector:  # the words count as one more item
        vector = pack(unit(unpack(note.vector) * note.mass + unpack(edit.vector)))
    sources = sorted(
        {*note.sources, *edit.sources}, key=lambda s: (-s.timestamp, s.event_id, s.user_id)
    )
    return replace(
        note,
        version=version,
        writer=edit.writer if edit.rewords else note.writer,
        text=edit.text or note.text,
        stance=stance_of(note.owner, note.kind, edit.writer, edit.text)
        if edit.text
        else note.stance,
        keywords=edit.keywords or note.keywords,
        tags=edit.tags or note.tags,
        context=edit.context or note.context,
        vector=vector,
        events=note.events + len(edit.sources),
        updated_at=max([note.updated_at, *(source.timestamp for source in edit.sources)]),
        links=_links(note, edit, settings.links_per_relation),
        sources=tuple(sources[: settings.sources_per_note]) if edit.sources else note.sources,
    )


def _links(note: Note, edit: Edit, most: int) -> tuple[Link, ...]:
    """The newest of each relation."""
    if not edit.links:
        return note.links
    kept: dict[str, dict[str, Link]] = {}
    for link in (*edit.links, *(old for old in note.links if old.relation not in edit.unlinks)):
        if len(of_relation := kept.setdefault(link.relation, {})) < most:
            of_relation.setdefault(link.note_id, link)
    return tuple(link for of_relation in kept.values() for link in of_relation.values())

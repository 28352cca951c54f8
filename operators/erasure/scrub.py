"""Taking a forgotten user out of the notes. Run again on its own result, it changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tidemem.operators.erasure.trace import Trace
from tidemem.operators.notes.evolve import Draft, merged
from tidemem.operators.notes.late_items import KnownItems
from tidemem.operators.notes.merge import stance_of
from tidemem.operators.notes.reviews import reviews_note, reviews_note_id
from tidemem.operators.notes.revise import event_order, task_for
from tidemem.operators.notes.writer import Writer
from tidemem.schemas.messages import Evidence
from tidemem.schemas.settings import MemorySettings
from tidemem.schemas.tables import (
    NO_NOTE,
    Event,
    Note,
    NoteKind,
    Removed,
    Source,
    is_user,
    item_owner,
    user_owner,
)
from tidemem.state.view import View


@dataclass(frozen=True, slots=True)
class Scrub:
    changed: list[Note]
    dropped: list[Note]
    removed: Removed


def scrub(found: Trace, view: View, writer: Writer, settings: MemorySettings) -> Scrub:
    """A note with other evidence in the lineage table is formed anew from it. The rest go."""
    notes, own = view.memory.notes, view.memory.of(found.owner)
    reworded = {edit.note_id for edit in found.edits if edit.rewords}
    fed = {
        *reworded,
        *(view.lineage[key].note_id for key in found.lineage),
        *(note.id for note in own),
    }
    remaining = _remaining_sources({id_ for id_ in fed if id_ in notes}, view)
    gone = fed - remaining.keys()

    def is_dirty(note: Note) -> bool:
        return (
            note.events != len(remaining[note.id])
            or any(view.forgotten.covers(s.user_id, s.timestamp) for s in note.sources)
            or (note.id in reworded and note.writer != writer.name)
        )

    dirty = [notes[id_] for id_ in sorted(remaining) if is_dirty(notes[id_])]
    changed = {note.id: note for note in _formed_anew(dirty, remaining, view, writer, settings)}
    judged: defaultdict[str, set[str]] = defaultdict(set)  # links that a model chose and described
    for edit in found.edits:
        judged[edit.note_id].update(edit.linked)
    recounted = dict(_recounted_reviews(found, view))
    changed |= {id_: note for id_, note in recounted.items() if note}
    gone |= {id_ for id_, note in recounted.items() if not note}
    links = 0
    for note in notes.values():
        cut = judged.get(note.id, ())
        kept = [k for k in note.links if k.note_id not in gone and k.note_id not in cut]
        if len(kept) < len(note.links) and note.id not in gone:
            links += len(note.links) - len(kept)
            changed[note.id] = replace(changed.get(note.id, note), links=tuple(kept))

    dropped = [notes[id_] for id_ in sorted(gone) if id_ in notes]
    dropped += view.memory.removed(found.owner)
    removed = Removed(
        events=len(found.events),
        notes=sum(note.owner == found.owner for note in dropped + dirty),
        shared_notes_rebuilt=sum(note.owner != found.owner for note in dirty)
        + sum(map(bool, recounted.values())),
        shared_notes_dropped=sum(note.owner != found.owner for note in dropped),
        links=links,
    )
    return Scrub([_with_next_version(note, view) for note in changed.values()], dropped, removed)


def _recounted_reviews(found: Trace, view: View) -> Iterator[tuple[str, Note | None]]:
    """The notes that still count the user's reviews: each id, and the note from others' alone."""
    reviewed = {event.item_id for key in found.events if (event := view.events[key]).opinions}
    for item_id in sorted(reviewed):
        owner, users = item_owner(item_id), view.users.who_had(view.catalogue.add(item_id))
        reviews = [
            (event.timestamp, event.opinions)
            for event in view.events.of_users(users)
            if event.opinions
            and event.item_id == item_id
            and (owner, *event.key) in view.lineage
            and not view.forgotten.covers(event.user_id, event.timestamp)
        ]
        if note := view.memory.notes.get(reviews_note_id(owner)):
            recounted = reviews_note(owner, note.version, None, reviews) if reviews else None
            if recounted != note:
                yield note.id, recounted


def _with_next_version(note: Note, view: View) -> Note:
    return replace(note, version=1 + max(other.version for other in view.memory.of(note.owner)))


def _remaining_sources(note_ids: Collection[str], view: View) -> dict[str, list[Source]]:
    """By note, in event order, for those that have any."""
    rows = [
        (row.note_id, row.owner, event)
        for row in view.lineage.of_notes(note_ids)
        if (event := view.events.get((row.user_id, row.event_id)))
        and not view.forgotten.covers(event.user_id, event.timestamp)
    ]
    before = _items_before({event.user_id for *_, event in rows}, view)
    for note_id in note_ids:  # where events came out of order, only the note knows
        if not is_user((note := view.memory.notes[note_id]).owner):
            before.update(((s.user_id, s.event_id), s.item_id) for s in note.sources)
    sources: defaultdict[str, list[Source]] = defaultdict(list)
    for note_id, owner, event in rows:
        item_id = event.item_id if is_user(owner) else before.get(event.key, event.item_id)
        sources[note_id].append(Source(event.user_id, event.event_id, item_id, event.timestamp))
    return {note_id: sorted(of_note, key=event_order) for note_id, of_note in sources.items()}


def _items_before(user_ids: Collection[str], view: View) -> dict[tuple[str, ...], str]:
    """By event, the item of its user's previous one: what an audience note took from it."""
    events = view.events.of_users(user_ids)
    previous: dict[str, Event] = {}
    before = {}
    for event in sorted(events, key=lambda event: (event.timestamp, event.event_id)):
        if not _fed_an_interest(event, view) or view.forgotten.covers(
            event.user_id, event.timestamp
        ):
            continue
        if event.user_id in previous:
            before[event.key] = previous[event.user_id].item_id
        previous[event.user_id] = event
    return before


def _fed_an_interest(event: Event, view: View) -> bool:
    row = view.lineage.get((user_owner(event.user_id), *event.key))
    if row is None or row.note_id == NO_NOTE:
        return False
    note = view.memory.notes.get(row.note_id)
    return note is None or note.kind != NoteKind.AVERSION


def _formed_anew(
    notes: Sequence[Note],
    sources: Mapping[str, Sequence[Source]],
    view: View,
    writer: Writer,
    settings: MemorySettings,
) -> list[Note]:
    """Each keeps its id, so the lineage of its other events, and links to it, stand."""
    items, tasks = KnownItems(view.catalogue, ()), []
    for note in notes:
        own = sources[note.id]
        vector, mass = merged([items.vector(source.item_id) for source in own], settings.max_mass)
        evidence = list(map(Evidence, own))
        draft = Draft(note.id, note.kind, vector, mass, own[-1].timestamp, evidence=evidence)
        tasks.append(task_for(draft, items, settings))
    return [
        replace(
            note,
            writer=writer.name,
            text=content.text,
            keywords=content.keywords,
            tags=content.tags,
            context=content.context,
            vector=content.vector,
            mass=task.draft.mass,
            events=len(sources[note.id]),
            created_at=sources[note.id][0].timestamp,
            updated_at=task.draft.updated_at,
            sources=task.sources,
            stance=stance_of(note.owner, note.kind, writer.name, content.text),
            opinions=(),
        )
        for note, task, content in zip(notes, tasks, writer.write(tasks), strict=True)
    ]

"""AtomRec's writing: construct a user note and an item note, link them, and evolve older notes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

from tidemem.inference.lm import Json
from tidemem.operators.lm.atomrec.paths import nearest_notes
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import (
    NoteAddress,
    both_ways,
    edit,
    edit_id,
    embedded,
    history_before,
    notes_of,
    sources_of,
    target_of,
)
from tidemem.operators.lm.prompting.evidence import (
    STANCES,
    event_line,
    history_lines,
    note_line,
    show_event,
    text_line,
    word_for,
)
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.operators.notes.shared_notes import find_note
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Edit, Reflection
from tidemem.schemas.methods import Method
from tidemem.schemas.tables import Link, Note, NoteKind, Relation, is_item, item_owner, user_owner
from tidemem.state.vectors import stack, unpack

CANDIDATE_CHARACTERS = 160
MOST_LINKS = 3  # of a new note
MOST_EVOLVED = 4

_RELATIONS = (Relation.SHARED_TOPIC, Relation.ADVANCES_INTENT, Relation.CHANGES_TASTE)
_NO_RELATION = "none"
_HISTORY_ITEMS = 5
_OWN_CANDIDATES = 3
_REMARK = shapes.text(100)
# An ablation drops a field after it is written, so that all else about the note is the same.
_FIELDS = {"keywords": shapes.words(5), "tags": shapes.words(3), "context": _REMARK}


@dataclass(slots=True)
class _New:
    """The notes of one event."""

    cause: Reflection
    page: PromptPage  # that they were written from
    notes: list[Edit]
    near: list[Note] = field(default_factory=list)  # older notes, to link and to evolve
    linked: set[str] = field(default_factory=set)


def write(causes: Sequence[Reflection], kit: Toolkit) -> list[Edit]:
    written = _construct(causes, kit)
    notes = embedded([note for new in written for note in new.notes], kit)
    vectors = stack((note.vector for note in notes), kit.view.catalogue.dimension)
    found = zip(notes, nearest_notes(vectors, kit.method.link_candidates, kit.view), strict=True)
    for new in written:
        own = [next(found) for _ in new.notes]
        new.notes = [note for note, _ in own]
        new.near = _candidates(new, [near for _, near in own], kit)
    linkable = [new for new in written if new.near]
    link = {"judged": _judged_links, "embedding": _nearest_links}.get(kit.method.links)
    links = list(link(linkable, kit)) if link else []
    revisions = list(_evolve(linkable, kit)) if kit.method.evolution else []
    return notes + embedded(links + revisions, kit)


def _construct(causes: Sequence[Reflection], kit: Toolkit) -> list[_New]:
    method, asked = kit.method, []
    for cause in causes:
        page = PromptPage(kit.settings, cause.event.user_id)
        show_event(page, cause, kit)
        for side, (_, note_id, _) in _targets(cause, method).items():
            if earlier := kit.view.memory.notes.get(note_id):
                page.offer(f"Earlier {side} summary", [text_line(earlier)], "m")
        lately = history_lines(history_before(cause, kit), kit, _HISTORY_ITEMS)
        page.offer("Earlier events, the latest first", lately, "h")
        content, stance = shapes.text(method.note_characters), shapes.one_of(STANCES)
        schema = shapes.record(
            user=page.claim(content=content, stance=stance, **_FIELDS),
            item=page.claim(content=content, **_FIELDS),
        )
        asked.append(((cause, page), page.question("construct", schema)))

    written = []
    for (cause, page), reply in kit.ask(asked):
        written.append(new := _New(cause, page, []))
        for side, target in _targets(cause, method).items():
            if note := reply[side]:
                change = _fields(note, method) | {"text": note["content"]}
                side_taken = None if method.single_summary else STANCES.get(note.get("stance"))
                change |= {"stance": side_taken, "sources": sources_of(cause)}
                new.notes.append(edit(cause, page, target, "construct", **change))
    return [new for new in written if new.notes]


def _targets(cause: Reflection, method: Method) -> dict[str, NoteAddress]:
    def target(owner: str) -> NoteAddress:
        note_id = stable_id(owner, "coarse") if method.single_summary else edit_id(cause, owner)
        return owner, note_id, NoteKind.ATOM

    event = cause.event
    return {"user": target(user_owner(event.user_id)), "item": target(item_owner(event.item_id))}


def _candidates(new: _New, nearest: Sequence[Sequence[Note]], kit: Toolkit) -> list[Note]:
    """Return the user's latest notes, and then those nearest to each new note in turn.

    A taste that has changed is seldom near the one before it, so nearness alone would hide it.
    """
    own = notes_of(kit.view, user_owner(new.cause.event.user_id), NoteKind.ATOM)[:_OWN_CANDIDATES]
    in_turn = {note.id: note for note in chain.from_iterable(zip_longest(*nearest)) if note}
    found = {note.id: note for note in (*own, *[*in_turn.values()][: kit.method.link_candidates])}
    return [note for note in found.values() if all(note.id != n.note_id for n in new.notes)]


def _nearest_links(written: Sequence[_New], kit: Toolkit) -> Iterator[Edit]:
    for new in written:
        page, _ = _page_about(new, kit)
        for note in new.notes:
            for old in sorted(new.near, key=lambda old: -_cosine(note, old))[:MOST_LINKS]:
                yield from _link(new, page, note, old, {"relation": Relation.SHARED_TOPIC})


def _judged_links(written: Sequence[_New], kit: Toolkit) -> Iterator[Edit]:
    """Yield links as edits of their own, since a note's words owe nothing to its candidates."""
    asked = []
    for new in written:
        page, notes = _page_about(new, kit)
        if older := page.offer("Older notes", (_line(old, new, kit) for old in new.near), "n"):
            link = shapes.record(
                new=shapes.one_of(notes),
                older=shapes.one_of(older),
                relation=shapes.one_of(map(str, _RELATIONS)),
                description=_REMARK,
            )
            schema = shapes.record(links=shapes.several(link, 2 * MOST_LINKS))
            asked.append(((new, page, notes, older), page.question("link", schema)))
    for (new, page, notes, older), reply in kit.ask(asked):
        for link in reply["links"]:
            yield from _link(new, page, notes[link["new"]], older[link["older"]], link)


def _link(new: _New, page: PromptPage, note: Edit, old: Note, told: Json) -> Iterator[Edit]:
    new.linked.add(old.id)
    link = Link("", Relation(told["relation"]), _cosine(note, old), told.get("description", ""))
    return both_ways(new.cause, page, target_of(note), target_of(old), link)


def _evolve(written: Sequence[_New], kit: Toolkit) -> Iterator[Edit]:
    """Revise older notes' keywords, tags, context and links. Their content and time stay."""
    asked = []
    for new in written:
        page, _ = _page_about(new, kit)
        lines = (_with_fields(old, new, kit) for old in _evolving(new, kit)[:MOST_EVOLVED])
        if not (older := page.offer("Older notes", lines, "n")):
            continue
        links = page.offer("Their links", _link_lines(older, new, kit), "l")
        update = page.claim(id=shapes.one_of(older), **_FIELDS)
        parts = {"updates": shapes.several(update, MOST_EVOLVED)}
        if links:
            relation = shapes.one_of([*map(str, _RELATIONS), _NO_RELATION])
            revised = page.claim(id=shapes.one_of(links), relation=relation, description=_REMARK)
            parts["links"] = shapes.several(revised, MOST_EVOLVED)
        question = page.question("evolve", shapes.record(**parts))
        asked.append(((new.cause, page, older, links), question))
    for (cause, page, older, links), reply in kit.ask(asked):
        for update in shapes.first_for_each(reply["updates"]):
            target = target_of(older[update["id"]])
            yield edit(cause, page, target, "evolve", **_fields(update, kit.method))
        for told in shapes.first_for_each(reply.get("links", ())):
            (one, other), link = links[told["id"]], None
            if told["relation"] != _NO_RELATION:
                link = Link(
                    "", Relation(told["relation"]), _cosine(one, other), told["description"]
                )
            yield from both_ways(cause, page, target_of(one), target_of(other), link)


def _evolving(new: _New, kit: Toolkit) -> list[Note]:
    """Return the older notes that were just linked, or are close. None is another user's."""
    owner, least = user_owner(new.cause.event.user_id), kit.raw_cosine(kit.method.evolve_from)
    return [
        old
        for old in sorted(new.near, key=lambda old: old.id not in new.linked)
        if old.kind == NoteKind.ATOM
        and (old.owner == owner or is_item(old.owner))
        and (old.id in new.linked or any(_cosine(note, old) >= least for note in new.notes))
    ]


def _page_about(new: _New, kit: Toolkit) -> tuple[PromptPage, dict[str, Edit]]:
    def line(note: Edit) -> Line[Edit]:
        whose = "The item" if is_item(note.owner) else "This user"
        stance = f" ({word_for(note.stance)})" if note.stance else ""
        return Line(f"{whose}{stance}: {note.text}", note)

    page = PromptPage(kit.settings)
    page.inherit(new.page)
    page.add("New event", [event_line(new.cause.event, kit).text], "e")
    return page, page.offer("New notes", map(line, new.notes), "w", whole=True)


def _line(note: Note, new: _New, kit: Toolkit) -> Line[Note]:
    return note_line(note, new.cause.event.user_id, kit.view, CANDIDATE_CHARACTERS)


def _with_fields(note: Note, new: _New, kit: Toolkit) -> Line[Note]:
    keywords, tags = ", ".join(note.keywords), ", ".join(note.tags)
    fields = {"Keywords": keywords, "Tags": tags, "Context": note.context}
    told = (f"{name}: {value}" for name, value in fields.items() if value)
    return Line(" | ".join([_line(note, new, kit).text, *told]), note, (note,))


def _link_lines(
    older: dict[str, Note], new: _New, kit: Toolkit
) -> Iterator[Line[tuple[Note, Note]]]:
    """Yield the links without their descriptions, whose sources an erasure could not follow."""
    for label, note in older.items():
        for link in note.links[:MOST_LINKS]:
            if other := find_note(link.note_id, kit.view):
                text = f"{label} ({link.relation}) {_line(other, new, kit).text}"
                yield Line(text, (note, other), (other,))


def _cosine(one: Note | Edit, other: Note) -> float:
    return float(unpack(one.vector) @ unpack(other.vector))


def _fields(reply: Json, method: Method) -> dict[str, Any]:
    return {
        name: reply[name] if name == "context" else tuple(dict.fromkeys(reply[name]))
        for name in method.fields
    }

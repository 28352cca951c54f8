"""MemRec: curate neighbours, synthesize facets, and propagate an event to the nodes around it."""

from collections.abc import Iterator, Sequence
from functools import cache

from tidemem.inference.lm import Json, Question
from tidemem.operators.lm.history import History, curated, owner_of
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import (
    edit,
    edit_id,
    embedded,
    history_before,
    notes_of,
    rewrite,
    sources_of,
)
from tidemem.operators.lm.prompting.evidence import (
    SNIPPET_CHARACTERS,
    STANCES,
    event_line,
    is_disliked,
    names_of,
    show_event,
    text_line,
    title_of,
)
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.operators.lm.ranking import Briefing, RankRequest
from tidemem.schemas.messages import Edit, Reflection
from tidemem.schemas.rules import Rules, load_rules
from tidemem.schemas.tables import Note, NoteKind, is_item, item_owner, owner_id, user_owner
from tidemem.schemas.text import shorten
from tidemem.state.owned.users import NOBODY
from tidemem.state.view import View

FACET_CHARACTERS = 120

_FACETS_PROPAGATED = 5
_NEIGHBOR_TITLES = 3


def brief(requests: Sequence[RankRequest], kit: Toolkit) -> list[Briefing | None]:
    """Return each user's facets and their support. Synthesis never sees the candidates."""
    if kit.method.collaborative_read and kit.method.curation != "none":
        return _synthesize([request.history for request in requests], kit)
    return [_raw(request.history, kit) for request in requests]


def write(causes: Sequence[Reflection], kit: Toolkit) -> list[Edit]:
    """Rewrite the user's and the item's memory in one call, and add to their neighbours'."""
    histories = [history_before(cause, kit) for cause in causes]
    briefings = brief([RankRequest(history, (), 0) for history in histories], kit)
    asked = [
        _propagation(cause, history, briefing, kit)
        for cause, history, briefing in zip(causes, histories, briefings, strict=True)
        if briefing
    ]
    edits = []
    for (cause, page, neighbors), reply in kit.ask(asked):
        owners = {"user": user_owner(cause.event.user_id), "item": item_owner(cause.event.item_id)}
        for side, owner in owners.items():
            if memory := reply[f"{side}_memory"]:
                edits.append(rewrite(cause, page, owner, memory["text"], sources_of(cause)))
        for update in shapes.first_for_each(reply.get("neighbor_updates", ())):
            owner, text = neighbors[update["id"]], update["text"]
            target = (owner, edit_id(cause, owner), NoteKind.INCREMENT)
            edits.append(edit(cause, page, target, "add", text=text, sources=sources_of(cause)))
    return embedded(edits, kit)


def _memory_of(owner: str, view: View) -> list[Note]:
    return notes_of(view, owner, NoteKind.SUMMARY, NoteKind.INCREMENT)


def _user_memory(user_id: str, view: View) -> list[Line[Note]]:
    return list(map(text_line, _memory_of(user_owner(user_id), view)))


def _synthesize(histories: Sequence[History], kit: Toolkit) -> list[Briefing | None]:
    briefings: list[Briefing | None] = []
    asked = []
    for at, history in enumerate(histories):
        page = PromptPage(kit.settings, history.user_id)
        page.offer("User memory", _user_memory(history.user_id, kit.view), "m")
        owners = page.offer("Disliked", _disliked(history, kit), "d")
        owners |= page.offer("Neighbours", _neighbors(history, kit), "n")
        briefings.append(None if page.labels else Briefing())  # a newcomer has nothing to tell
        if page.labels:
            facet = page.claim(
                facet=shapes.text(FACET_CHARACTERS),
                stance=shapes.one_of(STANCES),
                confidence=shapes.whole(0, 100),
            )
            schema = shapes.record(facets=shapes.several(facet, kit.method.facets, least=1))
            asked.append(((at, page, owners), page.question("synthesize", schema)))
    for (at, page, owners), reply in kit.ask(asked):
        surest = sorted(reply["facets"], key=lambda facet: -facet["confidence"])
        briefings[at] = Briefing({"Tastes": [_facet(f, owners, kit.view) for f in surest]}, page)
    return briefings


def _facet(facet: Json, owners: dict[str, str], view: View) -> Line[None]:
    """Return a facet with its stance, its confidence and the user's own items that it cites."""
    cited = dict.fromkeys(owners.get(label, "") for label in facet["cites"])
    names = names_of(
        [owner_id(owner) for owner in cited if is_item(owner)][:_NEIGHBOR_TITLES], view
    )
    text = (
        f"{facet['stance'].capitalize()}, with confidence {facet['confidence']}: {facet['facet']}"
    )
    liking = facet["facet"] if facet["stance"] == "likes" else ""
    return Line(f"{text} (from {names})" if names else text, None, liking=liking)


def _raw(history: History, kit: Toolkit) -> Briefing:
    """Return the ablations' briefing: the user's memory, alone or with every neighbour."""
    briefing = Briefing({"User memory": _user_memory(history.user_id, kit.view)})
    if kit.method.collaborative_read:
        briefing.sections["Disliked"] = list(_disliked(history, kit))
        briefing.sections["Neighbours"] = list(_neighbors(history, kit))
    return briefing


def _propagation(
    cause: Reflection, history: History, briefing: Briefing, kit: Toolkit
) -> tuple[tuple[Reflection, PromptPage, dict[str, str]], Question]:
    view, size, chosen = kit.view, kit.method.note_characters, item_owner(cause.event.item_id)
    page = PromptPage(kit.settings, history.user_id)
    show_event(page, cause, kit)
    page.offer("User memory", _user_memory(history.user_id, view), "m")
    page.offer("Item memory", map(text_line, _memory_of(chosen, view)), "m")
    if briefing.behind:
        page.offer("Tastes", briefing.sections["Tastes"][:_FACETS_PROPAGATED], "t")
        page.inherit(briefing.behind)
    others = [line for line in _neighbors(history, kit) if line.subject != chosen]
    neighbors = page.offer("Neighbours", others[: kit.method.propagate_to], "n")
    parts = dict.fromkeys(("user_memory", "item_memory"), page.claim(text=shapes.text(size)))
    if neighbors:
        update = page.claim(id=shapes.one_of(neighbors), text=shapes.text(size // 2))
        parts["neighbor_updates"] = shapes.several(update, kit.method.propagate_to)
    return (cause, page, neighbors), page.question("propagate", shapes.record(**parts))


def _disliked(history: History, kit: Toolkit) -> Iterator[Line[str]]:
    for event in history.events:
        if is_disliked(event, kit):
            yield Line(event_line(event, kit).text, item_owner(event.item_id))


def _neighbors(history: History, kit: Toolkit) -> Iterator[Line[str]]:
    """Yield the curated neighbours in the rules' order, each with a snippet of its memory."""
    view, by = kit.view, {"rules": kit.settings.rules, "generic": _generic(), "none": None}
    ids, events = view.catalogue.numbers.ids, {event.item_id: event for event in history.events}
    for neighbor in curated(history, by[kit.method.curation], view):
        owner = owner_of(neighbor, view)
        notes = tuple(_memory_of(owner, view))
        memory = shorten(" ".join(note.text for note in notes), SNIPPET_CHARACTERS)
        if neighbor["is_user"]:
            latest = (ids[item] for item in neighbor["items"][:_NEIGHBOR_TITLES] if item != NOBODY)
            text = f"Another user, who lately had {names_of(latest, view)}"
        else:
            item, event = view.catalogue.item(owner_id(owner)), events.get(owner_id(owner))
            text = f"This user's item, {event_line(event, kit).text if event else title_of(item)}"
            text += f". {shorten(item.description, SNIPPET_CHARACTERS)}" if item.description else ""
        users = (owner_id(owner),) if neighbor["is_user"] else ()
        yield Line(f"{text} | Memory: {memory}" if memory else text, owner, notes, users)


@cache
def _generic() -> Rules:
    return load_rules("generic")

"""tidemem's own use of a model: reword the interests whose events surprised the memory most."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from tidemem.inference.lm import Json
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import (
    edit,
    embedded,
    notes_of,
    show_choices,
    show_verdict,
    signed,
)
from tidemem.operators.lm.prompting.grounding import Grounds
from tidemem.operators.lm.prompting.page import Line, Page, Toolkit, line_of, title_of
from tidemem.operators.lm.ranking import Briefing, Need, latest_items
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import Edit, Reflection
from tidemem.schemas.methods import Method
from tidemem.schemas.tables import Event, Note, NoteKind, user_owner
from tidemem.state.vectors import stack
from tidemem.state.view import View

INTEREST_GROUNDS = Grounds(
    dict.fromkeys(("text", "keywords"), ("Items", "Chosen")), ("text",), of_user="text"
)

_REMEMBERED = 1000
_MOST_SAVED_CALLS = 64
_UNPAID = -1.0  # the surprise of an event that only joins the call of another


def surprise(event: Event, view: View) -> float:
    """How far the item is from every interest. With no memory, nothing was expected."""
    notes = notes_of(view, user_owner(event.user_id), NoteKind.INTEREST)
    item = view.catalogue.numbers.find(event.item_id)
    if not notes or item is None or not view.catalogue.described[item]:
        return 0.0
    interests = stack((note.vector for note in notes), view.catalogue.dimension)
    return 1 - float((interests @ view.catalogue.vectors[item]).max())


def at_random(cause: Reflection, seed: int) -> Reflection:
    """With a seeded draw from 0 to 1 in the place of its surprise."""
    return replace(cause, surprise=stable_hash("reflect", seed, *cause.event.key) / 2**64)


@dataclass(slots=True)
class Allowance:
    """Each event earns part of a call, and calls go to the most surprising of recent events.

    It is one worker's own, and starts empty: losing it costs a few rewordings, and no memory.
    """

    saved: float = 0.0
    recent: list[float] = field(default_factory=list)

    def choose(self, causes: Sequence[Reflection], calls_per_event: float) -> list[Reflection]:
        """With a chosen event come its user's other pending ones, for the same call.

        Those are marked as unpaid, so that they cost nothing if a later batch parts them from it.
        """
        if not causes:
            return []
        self.recent = [*self.recent, *(cause.surprise for cause in causes)][-_REMEMBERED:]
        self.saved = min(self.saved, _MOST_SAVED_CALLS) + calls_per_event * len(causes)
        least = np.quantile(self.recent, 1 - calls_per_event, method="lower")
        paid: dict[str, Reflection] = {}
        for cause in sorted(causes, key=lambda cause: -cause.surprise):
            is_worth_it = cause.surprise >= least and (cause.surprise > 0 or calls_per_event == 1)
            if is_worth_it and self.saved >= 1 and cause.event.user_id not in paid:
                paid[cause.event.user_id] = cause
                self.saved -= 1
        return [
            cause if cause is paid[cause.event.user_id] else replace(cause, surprise=_UNPAID)
            for cause in causes
            if cause.event.user_id in paid
        ]


def absorbed(cause: Reflection, view: View) -> str | None:
    """The id of the note that the extractive writer put the event in, once it has."""
    return view.note_fed(user_owner(cause.event.user_id), *cause.event.key)


def write(causes: Sequence[Reflection], kit: Toolkit) -> list[Edit]:
    """One call for each user: about their most surprising note, with all their pending events."""
    view, asked = kit.view, []
    by_user: dict[str, list[Reflection]] = {}
    for cause in causes:
        by_user.setdefault(cause.event.user_id, []).append(cause)
    for user_id, pending in by_user.items():
        cause = max(pending, key=lambda cause: cause.surprise)
        note = view.memory.notes.get(absorbed(cause, view) or "")
        if cause.surprise == _UNPAID or note is None:  # a note may have been retired since
            continue
        page = Page(kit.settings, user_id)
        page.offer("Items", _items(note, view), last=True)
        own = [c for c in pending if absorbed(c, view) == note.id]
        show_choices(page, [c for c in own if c.text or c.event.rating], view)
        others = (title_of(view.catalogue.item(c.event.item_id)) for c in pending if c not in own)
        page.add("Chosen at the same time, for other interests", others)
        show_verdict(page, is_dislike=note.kind == NoteKind.AVERSION)
        asked.append((cause, page, note))
    schema = interest_schema(kit.method)
    questions = [
        page.question("interest", schema, grounds=INTEREST_GROUNDS) for _, page, _ in asked
    ]
    edits: dict[int, Edit] = {}
    for replies in kit.lm.answers(questions):  # encoded while the model writes the rest
        reworded = [_reworded(*asked[at], reply) for at, reply in replies.items()]
        done = embedded(reworded, kit) if kit.method.embeds else [signed(e, kit) for e in reworded]
        edits.update(zip(replies, done, strict=True))
    return [edits[at] for at in sorted(edits)]


def interest_schema(method: Method) -> Json:
    return shapes.record(
        text=shapes.text(method.note_characters), keywords=shapes.words(5), tags=shapes.words(3)
    )


def _reworded(cause: Reflection, page: Page, note: Note, reply: Json) -> Edit:
    return edit(
        *(cause, page, note.owner, note.id, note.kind, "reword"),
        text=reply["text"],
        keywords=tuple(dict.fromkeys(reply["keywords"])),
        tags=tuple(dict.fromkeys(reply["tags"])),
    )


def brief(needs: Sequence[Need], kit: Toolkit) -> list[Briefing | None]:
    """The latest items and any interests. With no memory, this is the plain-LLM baseline."""

    def briefing(need: Need) -> Briefing:
        kinds = (NoteKind.STATED, NoteKind.INTEREST, NoteKind.AVERSION)
        own = notes_of(kit.view, user_owner(need.history.user_id), *kinds)
        had = latest_items(need.history, kit.view)
        return Briefing({"Had lately": had, "Interests": [line_of(note) for note in own]})

    return list(map(briefing, needs))


def _items(note: Note, view: View) -> list[Line[None]]:
    items = dict.fromkeys(source.item_id for source in note.sources)
    return [Line(title_of(view.catalogue.item(item_id)), None, (note,)) for item_id in items]

"""Items, events and notes as the lines that a model reads."""

import re
from collections.abc import Iterable

import numpy as np

from tidemem.operators.feedback import low_rating_in, meaning, top_rating_in
from tidemem.operators.lm.history import History
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.schemas.feedback import Effect
from tidemem.schemas.messages import Reflection
from tidemem.schemas.settings import DAY
from tidemem.schemas.tables import Event, Note, Stance, is_item, is_user, owner_id, user_owner
from tidemem.schemas.text import abridged, shorten
from tidemem.schemas.wire import Item
from tidemem.state.view import View

TITLE_CHARACTERS = 80
BRIEF_CHARACTERS = 50  # of a title among many; the rest is mostly sizes
DESCRIPTION_CHARACTERS = 300
SNIPPET_CHARACTERS = 200
REVIEW_CHARACTERS = 2000
STANCES = {"likes": Stance.LIKES, "dislikes": Stance.AVOIDS}  # by a model's word for each

_CATEGORIES, _LABEL_CHARACTERS = 6, 40
_SOURCES = 3
_QUOTED_WORDS = 5


def title_of(item: Item, most: int = TITLE_CHARACTERS) -> str:
    """Return the item's name, brand and categories."""
    name = shorten(item.name, most)
    if item.brand and item.brand.casefold() not in item.name.casefold():
        name += f", by {shorten(item.brand, _LABEL_CHARACTERS)}"
    categories = (shorten(name, _LABEL_CHARACTERS) for name in item.categories[-_CATEGORIES:])
    return f"{name} ({', '.join(categories)})" if item.categories else name


def described(item: Item) -> str:
    description = shorten(item.description or "", DESCRIPTION_CHARACTERS)
    return ". ".join(filter(None, (title_of(item), description)))


def names_of(item_ids: Iterable[str], view: View) -> str:
    return "; ".join(shorten(view.catalogue.item(id_).name, BRIEF_CHARACTERS) for id_ in item_ids)


def is_disliked(event: Event, kit: Toolkit) -> bool:
    low = low_rating_in(kit.view.shared, kit.settings.feedback)
    return meaning(event.kind, event.rating, low, kit.settings.feedback).effect == Effect.DISLIKE


def event_line(event: Event, kit: Toolkit) -> Line[Event]:
    """Return a line such as "2016-03-04, rated 1 of 5, disliked: Title (Category)"."""
    top, is_against = top_rating_in(kit.view.shared, kit.settings.feedback), is_disliked(event, kit)
    rated = event.rating and f"rated {event.rating:g}{f' of {top:g}' if top else ''}"
    kind = shorten(event.kind or "", _LABEL_CHARACTERS)
    parts = (_date(event.timestamp), kind, rated, "disliked" if is_against else "")
    title = title_of(kit.view.catalogue.item(event.item_id))
    text = f"{', '.join(part for part in parts if part)}: {title}"
    return Line(text, event, liking="" if is_against else title)


def history_lines(history: History, kit: Toolkit, most: int) -> list[Line[Event]]:
    return [event_line(event, kit) for event in history.events[:most]]


def show_event(page: PromptPage, cause: Reflection, kit: Toolkit) -> dict[str, Reflection]:
    """Add the event, its item's description and its review, and return it by their labels."""
    description = kit.view.catalogue.item(cause.event.item_id).description
    texts = (
        event_line(cause.event, kit).text,
        description and f"About the item: {shorten(description, DESCRIPTION_CHARACTERS)}",
        cause.text and f"The user's review: {abridged(cause.text, REVIEW_CHARACTERS)}",
    )
    return page.offer("New event", (Line(text, cause) for text in texts if text), "e", whole=True)


def text_line(note: Note) -> Line[Note]:
    """Return a note's words alone, for a heading that says whose they are."""
    return Line(note.text, note, (note,), liking=note.text if note.stance == Stance.LIKES else "")


def note_line(note: Note, user_id: str, view: View, most: int = 2000) -> Line[Note]:
    """Return a note with whose it is, its date and stance, and the items behind it."""
    text, when = shorten(note.text, most), _date(note.updated_at)
    if is_user(note.owner):
        who = "This user" if note.owner == user_owner(user_id) else "Another user"
        items = list(dict.fromkeys(source.item_id for source in note.sources))[:_SOURCES]
        behind = f", on {when}, from {names_of(items, view)}" if items else ""
        text = f"{who}{behind} ({word_for(note.stance)}): {text}"
    elif is_item(note.owner):
        text = f"Item {names_of([owner_id(note.owner)], view)}: {text}" if note.sources else text
    return Line(text, note, (note,), liking=text_line(note).liking)


def quotes(text: str, source: str) -> bool:
    """Return whether the text repeats a run of the source's words."""

    def runs(of: str) -> set[tuple[str, ...]]:
        words = re.findall(r"\w+", of.casefold())
        return set(zip(*(words[at:] for at in range(_QUOTED_WORDS)), strict=False))

    return bool(runs(text) & runs(source))


def word_for(stance: Stance) -> str:
    return next(word for word, meant in STANCES.items() if meant == stance)


def _date(timestamp: float) -> str:
    return str(np.datetime64(int(timestamp // DAY), "D"))

"""The extractive writer: notes from item metadata, with no language model.

A note keeps its draft's vector, the running mean of its items' vectors, so the encoder runs once
per item and never per event.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tidemem.operators.notes.opinions import of_one_user
from tidemem.operators.notes.writer import Content, Task
from tidemem.schemas.tables import EXTRACTIVE, NoteKind
from tidemem.schemas.wire import Item
from tidemem.state.shared.catalogue import MAX_CATEGORIES
from tidemem.state.shared.rarity import Rarity

_KEYWORDS = 5
_TAGS = 3
_NAME_CHARACTERS = 60
_ABOUT_CHARACTERS = 300
_ITEMS_CACHED = 1 << 16
_OPENINGS = {
    NoteKind.INTEREST: "Into",
    NoteKind.AVERSION: "Has disliked",
    NoteKind.AUDIENCE: "Chosen after",
}
_WORD = re.compile(r"[^\W\d_]{3,30}")
_FILLER = frozenset(
    {"and", "the", "for", "with", "from", "new", "pack", "set", "count", "size", "ounce", "ounces"}
)


class ExtractiveWriter:
    name = EXTRACTIVE

    def write(self, tasks: Sequence[Task]) -> list[Content]:
        return [_content(task) for task in tasks]


class _Summary(NamedTuple):
    topic: str
    example: str
    keywords: tuple[str, ...]
    tags: tuple[str, ...]
    context: str


def _content(task: Task) -> Content:
    draft, items = task.draft, task.items
    summary = (
        _summary_of_one(items[0], task.rarity) if len(items) == 1 else _summary(items, task.rarity)
    )
    topic, example, keywords, tags, context = summary
    if draft.kind == NoteKind.ABOUT:
        text = ". ".join(filter(None, (items[0].name, items[0].description)))
    else:
        text = f"{_OPENINGS[draft.kind]} {topic}, such as {example}"
        if (opinions := draft.opinions) and (verdict := of_one_user(opinions)):
            text += f". {verdict}"
    text = shorten(text, _ABOUT_CHARACTERS)
    return Content(text, keywords, tags, context, draft.vector, tuple(draft.links))


@lru_cache(maxsize=_ITEMS_CACHED)
def _summary_of_one(item: Item, rarity: Rarity) -> _Summary:
    """About half of all notes have one source."""
    return _summary([item], rarity)


def _summary(items: Sequence[Item], rarity: Rarity) -> _Summary:
    words: list[str] = []
    categories: list[str] = []
    brands = []
    for item in items:
        words += title_words(item.title)
        # Category lists run from broad to narrow, so the narrow end wins a tie.
        categories += item.categories[:MAX_CATEGORIES][::-1]
        if item.brand:
            brands.append(item.brand)
    keywords, tags = _commonest(words, _KEYWORDS), rarity.telling_first(categories)[:_TAGS]
    topic = tags[0] if tags else " ".join(keywords[:2])
    example = next((item for item in items if topic in item.categories), items[0])
    return _Summary(
        shorten(topic, _NAME_CHARACTERS) or "items",
        shorten(example.name, _NAME_CHARACTERS),
        tuple(keywords),
        tuple([shorten(name, _NAME_CHARACTERS) for name in tags]),
        shorten(", ".join(_commonest(brands, 2)), _NAME_CHARACTERS),
    )


def _commonest(names: list[str], most: int) -> list[str]:
    """Distinct names by falling count, then by first mention."""
    counts = dict.fromkeys(names, 0)
    if len(counts) == len(names):
        return names[:most]
    for name in names:
        counts[name] -= 1
    return sorted(counts, key=counts.__getitem__)[:most]


@lru_cache(maxsize=_ITEMS_CACHED)
def title_words(title: str | None) -> tuple[str, ...]:
    words = _WORD.findall((title or "")[:_ABOUT_CHARACTERS].lower())
    return tuple(word for word in dict.fromkeys(words) if word not in _FILLER)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"

"""The extractive writer: notes from item metadata, with no language model.

A note keeps its draft's vector, the running mean of its items' vectors, so the encoder runs once
per item and never per event.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tidemem.operators.writer import Content, Task
from tidemem.schemas.tables import NoteKind
from tidemem.schemas.wire import Item

_KEYWORDS = 5
_TAGS = 3
_NAME_CHARACTERS = 60
_ABOUT_CHARACTERS = 300
_WORD = re.compile(r"[^\W\d_]{3,30}")
_FILLER = frozenset(
    {"and", "the", "for", "with", "from", "new", "pack", "set", "count", "size", "ounce", "ounces"}
)


class ExtractiveWriter:
    name = "extractive"

    def write(self, tasks: Sequence[Task]) -> list[Content]:
        return [_content(task) for task in tasks]


def _content(task: Task) -> Content:
    draft, items = task.draft, task.items
    # Category lists run from broad to narrow, and the narrow end says most.
    categories = _commonest(name for item in items for name in reversed(item.categories))
    tags = tuple(shorten(name, _NAME_CHARACTERS) for name in categories[:_TAGS])
    keywords = tuple(_commonest(word for item in items for word in _words(item.title))[:_KEYWORDS])
    context = ", ".join(_commonest(item.brand for item in items if item.brand)[:2])
    if draft.kind == NoteKind.ABOUT:
        text = ". ".join(filter(None, (items[0].name, items[0].description)))
    else:
        opening = "Into" if draft.kind == NoteKind.INTEREST else "Chosen after"
        text = f"{opening} {_topic(items)}, such as {shorten(items[0].name, _NAME_CHARACTERS)}"
    return Content(
        shorten(text, _ABOUT_CHARACTERS),
        keywords,
        tags,
        shorten(context, _NAME_CHARACTERS),
        draft.vector,
        tuple(draft.links),
    )


def _topic(items: Sequence[Item]) -> str:
    narrowest = _commonest(item.categories[-1] for item in items if item.categories)[:2]
    words = narrowest or _commonest(word for item in items for word in _words(item.title))[:2]
    return shorten(" and ".join(words), _NAME_CHARACTERS) or "items"


def _commonest(names: Iterable[str]) -> list[str]:
    """Distinct names by falling count, then by first mention."""
    counts: dict[str, int] = {}
    for name in names:
        counts[name] = counts.get(name, 0) - 1
    return sorted(counts, key=counts.__getitem__)


@lru_cache(maxsize=1 << 16)
def _words(title: str | None) -> tuple[str, ...]:
    words = _WORD.findall((title or "")[:_ABOUT_CHARACTERS].lower())
    return tuple(word for word in dict.fromkeys(words) if word not in _FILLER)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"

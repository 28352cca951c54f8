"""Rows that are read from a file repeat the ids, words and vectors that a live view holds once."""

from typing import Any, TypeVar

from msgspec.structs import replace

from tidemem.schemas.tables import CatalogueItem, Event, Link, Note, Row, Source

_Value = TypeVar("_Value")


class Interner:
    """Shares equal values among the rows of one load.

    `sys.intern` takes only strings, and may keep a forgotten user's id.
    """

    def __init__(self) -> None:
        self._seen: dict[Any, Any] = {}

    def __call__(self, row: Row) -> Row:
        """Return an equal row, which shares what it can with the earlier ones."""
        one = self._one
        match row:
            case Event():
                return replace(
                    row,
                    user_id=one(row.user_id),
                    event_id=one(row.event_id),
                    item_id=one(row.item_id),
                    kind=one(row.kind),
                )
            case Note():
                return replace(
                    row,
                    id=one(row.id),
                    owner=one(row.owner),
                    writer=one(row.writer),
                    text=one(row.text),
                    keywords=self._words(row.keywords),
                    tags=self._words(row.tags),
                    context=one(row.context),
                    vector=one(row.vector),
                    links=tuple(map(self._link, row.links)),
                    sources=tuple(map(self._source, row.sources)),
                )
            case CatalogueItem():
                one(row.vector)
        return row

    def _words(self, words: tuple[str, ...]) -> tuple[str, ...]:
        return self._seen.get(words) or self._one(tuple(map(self._one, words)))

    def _link(self, link: Link) -> Link:
        one = self._one
        return Link(one(link.note_id), link.relation, link.similarity, one(link.description))

    def _source(self, source: Source) -> Source:
        one = self._one
        return Source(
            one(source.user_id), one(source.event_id), one(source.item_id), source.timestamp
        )

    def _one(self, value: _Value) -> _Value:
        found: _Value = self._seen.setdefault(value, value)
        return found

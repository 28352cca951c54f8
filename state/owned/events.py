"""The two tables that grow with the log, filed by user."""

from collections.abc import Collection, Iterable, Iterator, KeysView, Mapping
from typing import Generic, TypeVar

from tidemem.schemas.tables import Event, Key, Lineage

_Row = TypeVar("_Row", Event, Lineage)


class _ByUser(Mapping[Key, _Row], Generic[_Row]):
    """Rows whose keys end in a user id and an event id."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[Key, _Row]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Key]:
        return (key for own in self._rows.values() for key in own)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and key in self._rows.get(key[-2], ())

    def __getitem__(self, key: Key) -> _Row:
        return self._rows[key[-2]][key]

    def rows(self) -> Iterator[_Row]:
        return (row for own in self._rows.values() for row in own.values())

    def user_ids(self) -> KeysView[str]:
        return self._rows.keys()

    def of_users(self, user_ids: Iterable[str]) -> list[_Row]:
        return [row for user_id in user_ids for row in self._rows.get(user_id, {}).values()]

    def get(self, key: Key, default: None = None) -> _Row | None:  # type: ignore[override]
        own = self._rows.get(key[-2])
        return own.get(key) if own else None

    def unload(self, user_id: str) -> None:
        self._count -= len(self._rows.pop(user_id, ()))

    def put(self, row: _Row) -> _Row | None:
        """Store the row, and return the version that it replaces."""
        if (own := self._rows.get(row.user_id)) is None:
            own = self._rows[row.user_id] = {}
        earlier = own.get(key := row.key)
        own[key] = row
        self._count += earlier is None
        return earlier

    def remove(self, key: Key) -> _Row | None:
        if key not in self:
            return None
        own = self._rows[key[-2]]
        if len(own) == 1:
            del self._rows[key[-2]]
        self._count -= 1
        return own.pop(key)


class Events(_ByUser[Event]):
    """By (user, event)."""


class Lineages(_ByUser[Lineage]):
    """By (owner, user, event)."""

    def of_notes(self, note_ids: Collection[str]) -> list[Lineage]:
        return [row for row in self.rows() if row.note_id in note_ids]

"""The events table, filed by user."""

from collections.abc import Iterable, Iterator, KeysView, Mapping

from tidemem.schemas.tables import Event, Key
from tidemem.state.adjacency import edge_key


class Events(Mapping[Key, Event]):
    """The stored events, keyed by user id and event id."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, Event]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Key]:
        return (row.key for row in self.rows())

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and key[1] in self._rows.get(key[0], ())

    def __getitem__(self, key: Key) -> Event:
        return self._rows[key[0]][key[1]]

    def rows(self) -> Iterator[Event]:
        return (row for own in self._rows.values() for row in own.values())

    def in_time_order(self) -> Iterator[Event]:
        return iter(sorted(self.rows(), key=lambda event: event.timestamp))

    def user_ids(self) -> KeysView[str]:
        return self._rows.keys()

    def of_users(self, user_ids: Iterable[str]) -> list[Event]:
        return [row for user_id in user_ids for row in self._rows.get(user_id, {}).values()]

    def history_of(self, user_id: str) -> list[Event]:
        """Return the user's events in the order that the item rows take them in."""
        return sorted(self.of_users([user_id]), key=lambda e: (e.timestamp, edge_key(e)))

    def get(self, key: Key, default: None = None) -> Event | None:  # type: ignore[override]
        own = self._rows.get(key[0])
        return own.get(key[1]) if own else None

    def unload(self, user_id: str) -> None:
        self._count -= len(self._rows.pop(user_id, ()))

    def put(self, row: Event) -> Event | None:
        """Store the row, and return the version that it replaces."""
        if (own := self._rows.get(row.user_id)) is None:
            own = self._rows[row.user_id] = {}
        earlier = own.get(row.event_id)
        own[row.event_id] = row
        self._count += earlier is None
        return earlier

    def remove(self, key: Key) -> Event | None:
        if key not in self:
            return None
        own = self._rows[key[0]]
        if len(own) == 1:
            del self._rows[key[0]]
        self._count -= 1
        return own.pop(key[1])

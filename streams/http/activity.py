"""What this process has lately taken in and served, and how often a served list was chosen from.

A user's choice is scored against the lists that they were served since their choice before. It is
a hit if any of them held the item. With no such list, it is not scored.
"""

import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from tidemem.operators.feedback import low_rating_in, meaning
from tidemem.operators.splits import latest_time
from tidemem.schemas.feedback import FeedbackSettings
from tidemem.schemas.messages import Query
from tidemem.schemas.requests import Recommendation
from tidemem.schemas.tables import Event, Forgotten, Write, user_hash
from tidemem.state.view import View

TICK_SECONDS = 5

_TICKS = 720  # an hour's
_USERS = 50_000  # whose lists are held; the longest unserved go first
_LISTS_PER_USER = 8
_ITEMS_PER_LIST = 100
_RECENT_USERS = 12


class Tick(Struct, gc=False):
    at: int = 0  # by the clock
    events: int = 0
    lists: int = 0
    scored: int = 0
    hits: int = 0


class Activity:
    """Counts events, lists and hits. Update it only with the view locked."""

    def __init__(self, view: View, feedback: FeedbackSettings) -> None:
        self.total = Tick(int(time.time()))
        self._view, self._feedback = view, feedback
        self._ticks = deque[Tick](maxlen=_TICKS)
        self._recent = deque[str](maxlen=_RECENT_USERS)
        # By user: the time of their latest event that a list knew of, and its items.
        self._lists = OrderedDict[str, list[tuple[float, tuple[str, ...]]]]()

    def timeline(self) -> list[Tick]:
        """Return the last hour's ticks in which anything happened."""
        since = time.time() - _TICKS * TICK_SECONDS
        return [tick for tick in list(self._ticks) if tick.at >= since]

    def recent_users(self) -> list[str]:
        return list(dict.fromkeys(reversed(list(self._recent))))

    def served(self, answers: Sequence[Recommendation], queries: Iterable[Query] = ()) -> None:
        unobserved = defaultdict[str, list[Event]](list)
        for query in queries:
            unobserved[query.user_id] += query.unobserved
        answers = [answer for answer in answers if not answer.forgotten]
        for tick in (self._tick(), self.total):
            tick.lists += len(answers)
        for answer in answers:
            if not (user_id := answer.user_id):
                continue
            known = latest_time(user_id, unobserved[user_id], self._view)
            held = self._lists.pop(user_id, [])[1 - _LISTS_PER_USER :]
            items = tuple(item.item_id for item in answer.items[:_ITEMS_PER_LIST])
            self._lists[user_id] = [*held, (known, items)]
            if len(self._lists) > _USERS:
                self._lists.popitem(last=False)

    def count_events(self, user_ids: Sequence[str]) -> None:
        self._recent.extend(user_ids[-_RECENT_USERS:])
        for tick in (self._tick(), self.total) if user_ids else ():
            tick.events += len(user_ids)

    def watching(self, writes: Iterable[Write], *, counts: bool = True) -> Iterator[Write]:
        """Pass writes on to the view, and score the new events among them."""
        for write in writes:
            if isinstance(write.row, Event) and write.row.merged_at is None:
                if write.key not in self._view.events:
                    self.count_events([write.row.user_id] * counts)
                    self._score(write.row)
            elif isinstance(write.row, Forgotten):
                self._forget(write.row.user_hash)
            yield write

    def _score(self, event: Event) -> None:
        held = self._lists.get(event.user_id, [])
        shown = [items for known, items in held if known < event.timestamp]
        if shown and self._is_for(event):
            held[:] = [(known, items) for known, items in held if known >= event.timestamp]
            for tick in (self._tick(), self.total):
                tick.scored += 1
                tick.hits += any(event.item_id in items for items in shown)

    def _forget(self, hashed: str) -> None:
        self._recent.clear()
        for user_id in [user_id for user_id in self._lists if user_hash(user_id) == hashed]:
            del self._lists[user_id]

    def _is_for(self, event: Event) -> bool:
        low = low_rating_in(self._view.shared, self._feedback)
        return meaning(event.kind, event.rating, low, self._feedback).is_for

    def _tick(self) -> Tick:
        at = int(time.time()) // TICK_SECONDS * TICK_SECONDS
        if not self._ticks or self._ticks[-1].at != at:
            self._ticks.append(Tick(at))
        return self._ticks[-1]

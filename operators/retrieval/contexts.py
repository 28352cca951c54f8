"""All that a ranking may know of its own user, copied out of the owned state for a batch."""

from collections.abc import Collection, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from tidemem.operators.feedback import low_rating_in, meanings_of
from tidemem.operators.history import HISTORY, LATEST_ITEMS, read_history
from tidemem.operators.notes.cover import COVER, cover, room_for_cover
from tidemem.operators.retrieval import tastes
from tidemem.operators.retrieval.own_items import OWN, bar
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Note, user_owner
from tidemem.state.arrays import Ints, Lists, Records
from tidemem.state.kernels import kernel
from tidemem.state.owned.users import NEIGHBOR, NOBODY, STEP
from tidemem.state.shared.clock import period_at
from tidemem.state.shared.concepts import ConceptArrays
from tidemem.state.vectors import Steps
from tidemem.state.view import View

_MOMENT = 1e-3  # seconds


class UserContexts(NamedTuple):
    """A row for each query."""

    users: Ints  # NOBODY until the view has seen them
    histories: Records
    neighbors: Records
    neighbor_counts: Ints
    own: Records  # all that each has had or looked at, one user's after another's
    own_from: Ints  # with one more, where the last ends
    covers: Records  # the concepts of their notes
    removed: Lists  # the concepts whose notes they removed
    written: Steps  # the vectors of a model's notes on them, one user's after another's
    written_signs: Ints
    written_from: Ints


def user_contexts(
    queries: Sequence[Query],
    view: View,
    settings: Settings,
    removals: Sequence[Collection[Note]] | None = None,
) -> UserContexts:
    """Return each query's user's history, notes and neighbours, from strictly earlier events.

    With no `now`, every known event counts. The query is then asked at the time of the user's
    latest or, if no event of theirs prompted it, at the stream's time where that is later.
    `removals` stand in for each user's removed notes.
    """
    owned, shared, index = view.users, view.shared, view.shared.concepts
    owned.reserve_neighbors(settings.rules.k)
    steps = [_steps_of(query, view) for query in queries]
    owners = [user_owner(query.user_id) for query in queries]
    stored = list(map(view.memory.of, owners))
    removals = list(map(view.memory.removed, owners)) if removals is None else removals
    meanings, concepts = meanings_of(owned.kinds.ids, settings.feedback), index.arrays()[0]
    low, knows_time = low_rating_in(shared, settings.feedback), settings.ranker.knows_request_time
    histories = np.zeros(len(queries) + 1, HISTORY)  # the last is room to work in
    own, ends = np.empty(sum(map(len, steps)), OWN), [0]
    scratch = shared.scratch(concepts=len(concepts.keys))
    common = (knows_time, meanings, low, shared.clock, shared.rows.counters, scratch.slots)
    for at, (query, every, gone) in enumerate(zip(queries, steps, removals, strict=True)):
        prompted = max([event.timestamp for event in query.unobserved] or [shared.stream_time])
        before, asked_at = (np.inf, prompted) if query.now is None else (query.now, query.now)
        heeded = leading = tastes.heeded(every, gone, view)
        if query.context:
            leading = every[every["time"] >= _context_time(query, view)]
        asked = (every, leading, before, asked_at, query.repeats, *common)
        ends.append(_read(*asked, histories, at, own, ends[-1]))
        if gone:
            had = own[ends[-2] : ends[-1]]
            had["is_removed"] = ~np.isin(had["item"], heeded["target"])
            had["is_barred"] |= had["is_removed"]

    histories, covers = histories[:-1], np.empty(len(queries), COVER)
    unformed = Lists.of(list(map(tastes.unformed_concepts, stored, removals, repeat(index))))
    removed = [  # whoever looks at an item gets what goes with it, whatever they have removed
        tastes.removed_concepts(() if query.context else gone, index)
        for query, gone in zip(queries, removals, strict=True)
    ]
    most, slots = settings.memory.interests_per_user, scratch.concept_slots
    dropped = Lists.of(removed)
    _cover_all(histories, concepts, unformed, dropped, most, slots, room_for_cover(), covers)
    written = list(map(tastes.written, stored, histories, repeat(view)))

    found = (owned.numbers.find(query.user_id) for query in queries)
    users = np.array([NOBODY if user is None else user for user in found], np.int32)
    neighbors = np.zeros((len(users), settings.rules.k), NEIGHBOR)
    counts = np.zeros(len(users), np.int32)
    _copy_neighbors(users, owned.neighbors, owned.neighbor_counts, neighbors, counts)
    counts *= histories["count"] > 0
    for at in (at for at, gone in enumerate(removals) if gone):
        counts[at] = _keep_those_met_at(histories[at], neighbors[at, : counts[at]])
    own_from = np.array(ends, np.int32)
    vectors, signs, starts = tastes.written_vectors(written, view)
    notes = (covers, dropped, vectors, signs, starts)
    return UserContexts(users, histories, neighbors, counts, own, own_from, *notes)


def _keep_those_met_at(history: np.void, kept: Records) -> int:
    """Drop the neighbours who share none of the history's items, and return how many are left."""
    items = history["items"][: history["count"]]
    has_one = np.isin(kept["items"], items).any(axis=1)
    left = kept[np.where(kept["is_user"], has_one, np.isin(kept["node"], items))]
    kept[: len(left)] = left
    return len(left)


def _steps_of(query: Query, view: View) -> Records:
    """Return the user's stored steps, and those of the query's events that are not yet stored."""
    stored, events = view.users.history(query.user_id), query.unobserved
    if query.context:  # as one more visit
        time = _context_time(query, view)
        events += tuple(Event("", id_, id_, time, None, 0) for id_ in query.context)
    # An item that the view has never seen has no row or vector to rank by.
    extra = [
        view.users.step(event, item)
        for event in events
        if event.key not in view.events
        and (item := view.catalogue.numbers.find(event.item_id)) is not None
    ]
    if not extra:
        return stored
    steps = np.empty(len(stored) + len(extra), STEP)
    steps[: len(stored)], steps[len(stored) :] = stored, sorted(extra)
    if len(stored) and min(extra) < stored.item(-1):
        steps = steps[np.lexsort((steps["key"], steps["time"]))]
    return steps


def _context_time(query: Query, view: View) -> float:
    last: list[float] = view.users.history(query.user_id)["time"][-1:].tolist()
    return max([view.shared.stream_time, *last]) + _MOMENT


@kernel
def _read(
    steps: Records,
    heeded: Records,
    before: float,
    asked_at: float,
    repeats: bool,
    knows_time: bool,
    meanings: Records,
    low: float,
    clock: Records,
    counters: Records,
    slots: Ints,
    histories: Records,
    row: int,
    own: Records,
    count: int,
) -> int:
    """Fill in a row of `histories`, add to the `count` rows of `own`, and return how many are."""
    steps, history, now = steps[: _earlier(steps, before)], histories[row], asked_at
    room, heeded = own[count:], heeded[: _earlier(heeded, before)]
    if len(heeded) and (not knows_time or heeded[-1]["time"] > now):
        now = heeded[-1]["time"]
    history["now"] = now
    history["period"] = period_at(clock[0], now)
    history["events"] = len(heeded)
    if len(heeded) < len(steps):  # the user's own items are still all of them
        read_history(heeded, meanings, low, LATEST_ITEMS, False, slots, room, history)
        history = histories[-1]
    end = count + read_history(steps, meanings, low, LATEST_ITEMS, False, slots, room, history)
    bar(own[count:end], repeats, counters, clock[0])
    return end


@kernel
def _cover_all(
    histories: Records,
    concepts: ConceptArrays,
    unformed: Lists,
    removed: Lists,
    most: int,
    slots: Ints,
    room: tuple[Records, Ints],
    covers: Records,
) -> None:
    for at, history in enumerate(histories):
        barred = unformed.items[unformed.starts[at] : unformed.starts[at + 1]]
        gone = removed.items[removed.starts[at] : removed.starts[at + 1]]
        cover(history, concepts, barred, gone, most, slots, room, covers[at])


@kernel
def _earlier(steps: Records, time: float) -> int:
    end = len(steps)
    while end and steps[end - 1]["time"] >= time:
        end -= 1
    return end


@kernel
def _copy_neighbors(
    users: Ints, neighbors: Records, counts: Ints, copies: Records, copied: Ints
) -> None:
    for row, user in enumerate(users):
        if user != NOBODY:
            copied[row] = counts[user]
            for at in range(counts[user]):
                copies[row, at] = neighbors[user, at]

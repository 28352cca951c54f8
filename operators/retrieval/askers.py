"""All that a ranking may know of its own user, copied out of the owned state for a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidemem.operators.feedback import low_rating_in, meanings_of
from tidemem.operators.history import HISTORY, LATEST_ITEMS, bars, read_history
from tidemem.operators.linking.link import leads_to
from tidemem.operators.notes.evolve import strength
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import user_owner
from tidemem.state.arrays import Ints, Records
from tidemem.state.kernels import kernel
from tidemem.state.owned.users import NEIGHBOR, NOBODY, STEP
from tidemem.state.shared.pace import period_at
from tidemem.state.vectors import Steps, in_steps, stack
from tidemem.state.view import View

TASTES = 4

_LED_TO = 8
_TASTE = np.dtype([("strength", "f4"), ("leads_to", "i4", _LED_TO)])


class Askers(NamedTuple):
    """A row for each query."""

    users: Ints  # NOBODY until the view has seen them
    histories: Records
    neighbors: Records
    neighbor_counts: Ints
    barred: Ints  # the items that each has had or dislikes, one user's after another's
    barred_from: Ints  # with one more, where the last ends
    tastes: Records  # their latest notes, likewise
    taste_vectors: Steps  # calibrated
    tastes_from: Ints


def askers_of(queries: Sequence[Query], view: View, settings: Settings) -> Askers:
    """Only a query's strictly earlier events count. With no `now`, every known event does.

    It is then asked at the time of the user's latest or, if no event of theirs prompted it, at the
    stream's time where that is later.
    """
    owned, shared = view.users, view.shared
    owned.reserve_neighbors(settings.rules.k)
    steps = [_steps_of(query, view) for query in queries]
    meanings = meanings_of(owned.kinds.ids, settings.feedback)
    low, knows_time = low_rating_in(shared, settings.feedback), settings.ranker.knows_request_time
    histories = np.zeros(len(queries), HISTORY)
    barred, ends = np.empty(sum(map(len, steps)), np.int32), [0]
    for at, (query, own) in enumerate(zip(queries, steps, strict=True)):
        prompted = max([event.timestamp for event in query.unobserved] or [shared.stream_time])
        before, asked_at = (np.inf, prompted) if query.now is None else (query.now, query.now)
        asked = (before, asked_at, knows_time, meanings, low, shared.pace)
        ends.append(_read(own, *asked, histories, at, barred, ends[-1]))

    found = (owned.numbers.find(query.user_id) for query in queries)
    users = np.array([NOBODY if user is None else user for user in found], np.int32)
    neighbors = np.zeros((len(users), settings.rules.k), NEIGHBOR)
    counts = np.zeros(len(users), np.int32)
    _copy_neighbors(users, owned.neighbors, owned.neighbor_counts, neighbors, counts)
    owned_parts = (users, histories, neighbors, counts, barred, np.array(ends, np.int32))
    return Askers(*owned_parts, *_tastes(queries, histories["now"].tolist(), view, settings))


def _tastes(
    queries: Sequence[Query], times: list[float], view: View, settings: Settings
) -> tuple[Records, Steps, Ints]:
    """Each user's latest notes, if the ranker reads them."""
    reads, catalogue = settings.method.reads, view.catalogue
    most = TASTES if "notes" in reads or "interest-links" in reads else 0
    owned = [view.memory.of(user_owner(query.user_id))[:most] for query in queries]
    notes = [note for own in owned for note in own]
    starts = np.cumsum([0, *map(len, owned)], dtype=np.int32)
    tastes = np.empty(len(notes), _TASTE)
    states = [
        (n.mass, now - n.updated_at) for own, now in zip(owned, times, strict=True) for n in own
    ]
    masses, idle = np.array(states).reshape(-1, 2).T
    half_life = settings.memory.half_life(view.shared.period)
    tastes["strength"], tastes["leads_to"] = np.log1p(strength(masses, idle, half_life)), NOBODY
    for taste, note in zip(tastes, notes, strict=True) if "interest-links" in reads else ():
        items = leads_to(note, view)[:_LED_TO]
        taste["leads_to"][: len(items)] = items
    vectors = stack([note.vector for note in notes], catalogue.dimension)
    return tastes, in_steps(catalogue.calibration().vectors(vectors)), starts


def _steps_of(query: Query, view: View) -> Records:
    """The user's stored steps, and those of the query's events that the view has yet to store."""
    stored = view.users.history(query.user_id)
    # An item that the view has never seen has no row or vector to rank by.
    extra = [
        view.users.step(event, item)
        for event in query.unobserved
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


@kernel
def _read(
    steps: Records,
    before: float,
    asked_at: float,
    knows_time: bool,
    meanings: Records,
    low: float,
    pace: Records,
    histories: Records,
    row: int,
    barred: Ints,
    count: int,
) -> int:
    """Fill in a row of `histories`, add to the `count` barred items, and return how many are."""
    end, history = len(steps), histories[row]
    while end and steps[end - 1]["time"] >= before:
        end -= 1
    now = asked_at
    if end and (not knows_time or steps[end - 1]["time"] > now):
        now = steps[end - 1]["time"]
    history["now"], history["period"], history["events"] = now, period_at(pace[0], now), end
    read_history(steps[:end], meanings, low, LATEST_ITEMS, False, history)
    for step in steps[:end]:
        barred[count] = step["target"]
        count += bars(step, meanings, low)
    return count


@kernel
def _copy_neighbors(
    users: Ints, neighbors: Records, counts: Ints, copies: Records, copied: Ints
) -> None:
    for row, user in enumerate(users):
        if user != NOBODY:
            copied[row] = counts[user]
            for at in range(counts[user]):
                copies[row, at] = neighbors[user, at]

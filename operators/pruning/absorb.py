"""Taking new events into the item rows and their users' neighbours, in time order.

All that a recommendation learns of other users is decided here, once for each event. The result
does not depend on how the events were batched.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tidemem.operators.erasure.retract import retract
from tidemem.operators.feedback import NOTHING, low_rating, low_rating_in
from tidemem.operators.pruning.item_updates import (
    ARRIVAL,
    LINKED_ITEMS,
    UPDATE,
    HistoryReader,
    describe,
    find_firsts,
    find_step,
    read_latest,
    updates_of,
)
from tidemem.operators.pruning.rules import Ruleset, compiled
from tidemem.operators.pruning.take_in import Intake, clock_in, update_rows
from tidemem.operators.pruning.user_lists import NeighborPool, compare, fill_pool, keep_best
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Table, Write
from tidemem.state.adjacency import Edges
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel, new_record
from tidemem.state.shared.catalogue import ItemMetadata
from tidemem.state.shared.clock import period_at
from tidemem.state.shared.item_rows import VISITORS, ItemRows, has_room
from tidemem.state.view import View

_MET_AT_ONCE = 4  # of a user's latest items, whose users they meet


class _Owned(NamedTuple):
    """Users' state, the rules that prune it, and room to work in."""

    histories: Edges
    keys: Records
    neighbors: Records
    neighbor_counts: Ints
    reader: HistoryReader
    ruleset: Ruleset
    pool: NeighborPool

    @classmethod
    def of(cls, view: View, settings: Settings) -> "_Owned":
        users, ruleset = view.users, compiled(settings.rules)
        users.reserve_neighbors(ruleset.k)
        most = LINKED_ITEMS + ruleset.k + _MET_AT_ONCE * VISITORS
        return cls(
            users.histories.edges,
            users.keys,
            users.neighbors,
            users.neighbor_counts,
            HistoryReader.of(view, settings.feedback),
            ruleset,
            NeighborPool.for_up_to(most, view.catalogue.dimension),
        )


def absorb(view: View, settings: Settings) -> None:
    """Count the events that the view has stored since the last call."""
    if view.unabsorbed:
        arrivals, view.unabsorbed = np.array(sorted(view.unabsorbed), ARRIVAL), []
        owned, scale, done = _Owned.of(view, settings), settings.feedback.rating_scale or 0.0, 0
        while done < len(arrivals):
            intake = Intake.of(view.shared, settings.rules)
            done += _absorb(arrivals[done:], owned, intake, scale, new_record(UPDATE))
        view.shared.counted(arrivals["target"])


def corrected_by(writes: Iterable[Write], view: View) -> list[Event]:
    """Return the stored events that the writes replace with other versions."""
    new = (write.row for write in writes if isinstance(write.row, Event))
    return [old for event in new if (old := view.events.get(event.key)) and old != event]


def deleted_by(writes: Iterable[Write], view: View) -> list[Event]:
    """Return the stored events that the writes delete."""
    keys = {write.key: None for write in writes if write.table == Table.EVENTS and not write.row}
    return [event for key in keys if (event := view.events.get(key))]


def retract_replaced(writes: Sequence[Write], view: View, settings: Settings) -> None:
    """Take what the writes correct or hand over out of the item rows. Call it before they apply.

    An erasure's deletions are left to the view, which then absorbs the other events anew.
    """
    covers = view.forgotten.covers
    moved = [e for e in deleted_by(writes, view) if not covers(e.user_id, e.timestamp)]
    if replaced := corrected_by(writes, view) + moved:
        retract(updates_of(replaced, view, settings.feedback), view.shared)
    for event in moved:
        view.withdraw(event.key)


def absorb_at_users(view: View, settings: Settings) -> None:
    """Do the users' half of `absorb`, for a worker whose item rows follow the shared log."""
    if view.unabsorbed:
        users, counts = np.unique([user for *_, user in view.unabsorbed], return_counts=True)
        shared, view.unabsorbed = view.shared, []
        low, owned = low_rating_in(shared, settings.feedback), _Owned.of(view, settings)
        _meet_all(users, counts, low, owned, shared.rows, view.catalogue.metadata(), shared.clock)


@kernel
def _absorb(arrivals: Records, owned: _Owned, intake: Intake, scale: float, update: Record) -> int:
    """Count events while the item rows have room, and return how many were counted."""
    clock, history = intake.clock[0], owned.reader.history
    for done, arrival in enumerate(arrivals):
        if not has_room(intake.rows):
            return done
        steps, place = find_step(arrival, owned.histories)
        if place < 0:
            continue
        step, user = steps[place], arrival["user"]
        update["user"], update["time"] = owned.keys[user], step["time"]
        update["effect"] = owned.reader.meanings[step["kind"]]["effect"]
        find_firsts(steps, place, update)
        clock_in(update, intake)
        if update["effect"] == NOTHING:
            step["counted"] = True
            continue
        history["now"], history["period"] = step["time"], period_at(clock, step["time"])
        describe(steps, place, owned.reader, low_rating(intake.ratings, scale), update)
        update_rows(update, intake)
        _meet(user, 1, owned, intake.rows, intake.metadata)
    return len(arrivals)


@kernel
def _meet_all(
    users: Records,
    counts: Records,
    low: float,
    owned: _Owned,
    rows: ItemRows,
    metadata: ItemMetadata,
    clock: Records,
) -> None:
    histories, history = owned.histories, owned.reader.history
    for at, user in enumerate(users):
        steps = histories.rows[histories.start[user] :][: histories.size[user]]
        for step in steps:
            step["counted"], history["now"] = True, step["time"]
        history["period"] = period_at(clock[0], history["now"])
        read_latest(steps, owned.reader, low)
        _meet(user, min(counts[at], _MET_AT_ONCE), owned, rows, metadata)


@kernel
def _meet(user: int, met_at: int, owned: _Owned, rows: ItemRows, metadata: ItemMetadata) -> None:
    """Update a user's neighbours from the other users of their `met_at` latest items."""
    pool, history, kept = owned.pool, owned.reader.history, owned.neighbors[user]
    earlier = kept[: owned.neighbor_counts[user]]
    size = fill_pool(pool, owned.keys[user], history, earlier, met_at, rows, owned.reader.slots)
    compare(pool, size, history, metadata)
    owned.neighbor_counts[user] = keep_best(pool, size, history, owned.ruleset, kept)

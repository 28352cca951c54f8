"""Taking new events into the item rows and their users' neighbours, in time order.

All that a recommendation learns of other users is decided here, once for each event. The result
does not depend on how the events were batched.
"""

from typing import NamedTuple

import numpy as np

from tidemem.operators.feedback import NOTHING, low_rating, low_rating_in, meanings_of
from tidemem.operators.history import HISTORY, read_history
from tidemem.operators.pruning.item_updates import ARRIVAL, TIED_ITEMS, UPDATE, describe, find_step
from tidemem.operators.pruning.rules import Ruleset, compiled
from tidemem.operators.pruning.take_in import Intake, clock_in, update_rows
from tidemem.operators.pruning.user_lists import Pool, compare, fill_pool, keep_best
from tidemem.schemas.settings import Settings
from tidemem.state.adjacency import Edges
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel, new_record
from tidemem.state.shared.catalogue import Cards
from tidemem.state.shared.item_rows import VISITORS, ItemRows
from tidemem.state.shared.pace import period_at
from tidemem.state.view import View

_MET_AT_ONCE = 4  # of a user's latest items, whose users they meet


class _Owned(NamedTuple):
    """Users' state, the rules that prune it, and room to work in."""

    histories: Edges
    keys: Records
    neighbors: Records
    neighbor_counts: Ints
    meanings: Records
    ruleset: Ruleset
    history: Record
    pool: Pool
    slots: Ints

    @classmethod
    def of(cls, view: View, settings: Settings) -> "_Owned":
        users, ruleset = view.users, compiled(settings.rules)
        users.reserve_neighbors(ruleset.k)
        most = TIED_ITEMS + ruleset.k + _MET_AT_ONCE * VISITORS
        return cls(
            *(users.histories.edges, users.keys, users.neighbors, users.neighbor_counts),
            meanings_of(users.kinds.ids, settings.feedback),
            ruleset,
            new_record(HISTORY),
            Pool.for_up_to(most, view.catalogue.dimension),
            view.shared.scratch().slots,
        )


def absorb(view: View, settings: Settings) -> None:
    """Count the events that the view has stored since the last call."""
    if view.unabsorbed:
        arrivals, view.unabsorbed = np.array(sorted(view.unabsorbed), ARRIVAL), []
        owned, intake = _Owned.of(view, settings), Intake.of(view.shared, settings.rules)
        _absorb(arrivals, owned, intake, settings.feedback.rating_scale or 0.0, new_record(UPDATE))
        view.shared.counted(arrivals["target"])


def absorb_at_users(view: View, settings: Settings) -> None:
    """The users' half of `absorb`, where the item rows get those events as updates."""
    if view.unabsorbed:
        users, counts = np.unique([user for *_, user in view.unabsorbed], return_counts=True)
        shared, view.unabsorbed = view.shared, []
        low, owned = low_rating_in(shared, settings.feedback), _Owned.of(view, settings)
        _meet_all(users, counts, low, owned, shared.rows, view.catalogue.cards(), shared.pace)


@kernel
def _absorb(arrivals: Records, owned: _Owned, intake: Intake, scale: float, update: Record) -> None:
    pace, history = intake.pace[0], owned.history
    for arrival in arrivals:
        steps, place = find_step(arrival, owned.histories)
        if place < 0:
            continue
        step, user = steps[place], arrival["user"]
        if owned.meanings[step["kind"]]["effect"] == NOTHING:
            step["counted"] = True
            continue
        update["user"] = owned.keys[user]
        clock_in(step["time"], update["user"], step["rating"], intake)
        history["now"], history["period"] = step["time"], period_at(pace, step["time"])
        low = low_rating(intake.ratings, pace["events"], scale)
        describe(steps, place, owned.meanings, low, history, update)
        update_rows(update, intake)
        _meet(user, 1, owned, intake.rows, intake.cards)


@kernel
def _meet_all(
    users: Records,
    counts: Records,
    low: float,
    owned: _Owned,
    rows: ItemRows,
    cards: Cards,
    pace: Records,
) -> None:
    histories, history = owned.histories, owned.history
    for at, user in enumerate(users):
        steps = histories.rows[histories.start[user] :][: histories.size[user]]
        for step in steps:
            step["counted"], history["now"] = True, step["time"]
        history["period"] = period_at(pace[0], history["now"])
        read_history(steps, owned.meanings, low, TIED_ITEMS, True, history)
        _meet(user, min(counts[at], _MET_AT_ONCE), owned, rows, cards)


@kernel
def _meet(user: int, met_at: int, owned: _Owned, rows: ItemRows, cards: Cards) -> None:
    """Meet the other users of so many of their latest items, and keep the best."""
    pool, history, kept = owned.pool, owned.history, owned.neighbors[user]
    earlier = kept[: owned.neighbor_counts[user]]
    size = fill_pool(pool, owned.keys[user], history, earlier, met_at, rows, owned.slots)
    compare(pool, size, history, cards)
    owned.neighbor_counts[user] = keep_best(pool, size, history, owned.ruleset, kept)

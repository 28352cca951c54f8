"""Taking new events into the item rows and their users' neighbours, in time order.

All that a recommendation learns of other users is decided here, once for each event. The result
does not depend on how the events were batched.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.feedback import (
    CHOICE,
    INTEREST,
    NOTHING,
    count_rating,
    effect_of,
    low_rating,
    meanings_of,
)
from tidemem.operators.history import HISTORY, read_history
from tidemem.operators.pruning.communities import NUDGING, nudge
from tidemem.operators.pruning.item_lists import PRUNING, rebased, tie_to_history
from tidemem.operators.pruning.rules import Ruleset, compiled
from tidemem.operators.pruning.user_lists import Pool, compare, fill_pool, keep_best, sign_in
from tidemem.schemas.settings import Settings
from tidemem.state.adjacency import EDGE, Edges, first_from
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel, new_record
from tidemem.state.shared.catalogue import Cards
from tidemem.state.shared.item_rows import HEAT_PERIODS, VISITORS, ItemRows
from tidemem.state.shared.pace import advance, counted_at, elapsed_at, period_at
from tidemem.state.view import View

TIED_ITEMS = 24  # of the user's latest, whose lists an event updates

_LATER_EVENTS = 12  # that a late event is tied to, besides earlier ones
_SIGNED_ITEMS = 8
_SEARCHED_EVENTS = 2000  # of the user's, for an earlier choice of the item
_AVERAGED_GAPS = 20
_HIGHEST_MARGIN = 2.5  # the top of the scale
_ARRIVAL = np.dtype([*EDGE.descr, ("user", "i4")])


class _Owned(NamedTuple):
    histories: Edges
    neighbors: Records
    neighbor_counts: Ints


class _Shared(NamedTuple):
    rows: ItemRows
    cards: Cards
    pace: Records
    ratings: NDArray[np.int64]
    latest: Ints
    slots: Ints


class _Room(NamedTuple):
    history: Record
    pruning: Record
    nudging: Record
    pool: Pool


def absorb(view: View, settings: Settings) -> None:
    """Count the events that the view has stored since the last call."""
    if not view.unabsorbed:
        return
    arrivals, view.unabsorbed = np.array(sorted(view.unabsorbed), _ARRIVAL), []
    users, shared, ruleset = view.users, view.shared, compiled(settings.rules)
    users.reserve_neighbors(ruleset.k)
    cards, slots = view.catalogue.cards(), shared.scratch().slots
    pool = Pool.for_up_to(TIED_ITEMS + ruleset.k + VISITORS, view.catalogue.dimension)
    _absorb(
        arrivals,
        _Owned(users.histories.edges, users.neighbors, users.neighbor_counts),
        _Shared(shared.rows, cards, shared.pace, shared.ratings, shared.latest, slots),
        meanings_of(users.kinds.ids, settings.feedback),
        settings.feedback.rating_scale or 0.0,
        ruleset,
        _Room(new_record(HISTORY), new_record(PRUNING), new_record(NUDGING), pool),
    )
    shared.counted(arrivals["target"])


@kernel
def _absorb(
    arrivals: Records,
    owned: _Owned,
    shared: _Shared,
    meanings: Records,
    scale: float,
    ruleset: Ruleset,
    room: _Room,
) -> None:
    rows, cards, pace = shared.rows, shared.cards, shared.pace[0]
    history, pool = room.history, room.pool
    for arrival in arrivals:
        user, item, time = arrival["user"], arrival["target"], arrival["time"]
        first = owned.histories.start[user]
        steps = owned.histories.rows[first : first + owned.histories.size[user]]
        place = _place(arrival, steps, first_from(owned.histories, user, time) - first)
        if place < 0:  # replaced or erased since it came
            continue
        step, meaning = steps[place], meanings[steps[place]["kind"]]
        if meaning["effect"] == NOTHING:
            step["counted"] = True
            continue
        advance(pace, time, user)
        count_rating(step["rating"], shared.ratings)
        low = low_rating(shared.ratings, pace["events"], scale)
        effect = effect_of(meaning["effect"], step["rating"], low)
        nearby = steps[: _end_of_counted(steps, place)]

        # At the item, from the user's other items.
        history["now"], history["period"] = time, period_at(pace, time)
        read_history(nearby, meanings, low, TIED_ITEMS, True, history)
        latest = shared.latest[: pace["events"] - 1]
        nudge(item, history, rows, cards.hashes, latest, arrival["key"], room.nudging)
        shared.latest[(pace["events"] - 1) % len(shared.latest)] = item
        _count(item, time, meaning["strength"], effect <= INTEREST, place + 1, rows, pace)
        if low and step["rating"]:
            _count_rating(step["rating"] / low, rows.counters[item], pace)
        if effect == CHOICE:
            _count_return(steps[: place + 1], meanings, rows.counters[item], pace)
        if effect <= INTEREST:
            tie_to_history(
                item,
                time,
                meaning["strength"],
                history,
                rows,
                cards,
                pace,
                ruleset.rules,
                room.pruning,
                pool.blends,
            )

        # At the user, from the item's other users.
        step["counted"] = True
        read_history(nearby, meanings, low, TIED_ITEMS, True, history)
        for own in history["items"][: min(history["count"], _SIGNED_ITEMS)]:
            sign_in(user, history, own, rows)
        kept = owned.neighbors[user]
        earlier = kept[: owned.neighbor_counts[user]]
        size = fill_pool(pool, user, history, earlier, 1, rows, shared.slots)
        compare(pool, size, history, cards)
        owned.neighbor_counts[user] = keep_best(pool, size, history, ruleset, kept)


@kernel
def _place(arrival: Record, steps: Records, at: int) -> int:
    while at < len(steps) and steps[at]["time"] == arrival["time"]:
        step = steps[at]
        is_same = step["key"] == arrival["key"] and step["target"] == arrival["target"]
        if is_same and not step["counted"]:
            return at
        at += 1
    return -1


@kernel
def _end_of_counted(steps: Records, place: int) -> int:
    """Where the steps to tie this one to end: after it, or after a few that came before it did."""
    end = place + 1
    for at in range(end, min(end + _LATER_EVENTS, len(steps))):
        if steps[at]["counted"]:
            end = at + 1
    return end


@kernel
def _count(
    item: int,
    time: float,
    strength: float,
    is_for: bool,
    user_events: int,
    rows: ItemRows,
    pace: Record,
) -> None:
    counters, time = rebased(item, rows, pace), counted_at(pace, time)
    if not counters["events"]:
        pace["items"] += 1
        counters["first_time"] = time
    counters["events"] += 1
    counters["first_time"] = min(counters["first_time"], time)
    counters["last_time"] = max(counters["last_time"], time)
    counters["activity"] += (np.log(user_events) - counters["activity"]) / min(
        counters["events"], 6
    )
    if not is_for:
        counters["against"] += 1
        return
    counters["ever"] += strength
    since_base = elapsed_at(pace, time) - counters["base"]
    for column, periods in enumerate(HEAT_PERIODS):
        counters["heat"][column] += strength * np.exp(since_base / periods)


@kernel
def _count_rating(margin: float, counters: Record, pace: Record) -> None:
    margin = min(max(margin, 0.0), _HIGHEST_MARGIN)
    counters["rated"], counters["margin"] = counters["rated"] + 1, counters["margin"] + margin
    pace["rated"], pace["margin"] = pace["rated"] + 1, pace["margin"] + margin


@kernel
def _count_return(steps: Records, meanings: Records, counters: Record, pace: Record) -> None:
    """Count the last step, a choice, if its user's previous one on the item was a choice too."""
    last = steps[-1]
    for at in range(len(steps) - 2, max(len(steps) - _SEARCHED_EVENTS, 0) - 1, -1):
        if steps[at]["target"] != last["target"]:
            continue
        effect, gap = meanings[steps[at]["kind"]]["effect"], last["time"] - steps[at]["time"]
        if effect == CHOICE and gap > 0:
            pace["returns"] += 1
            counters["returns"] += 1
            averaged = min(counters["returns"], _AVERAGED_GAPS)
            counters["gap"] += (np.log(gap) - counters["gap"]) / averaged
        if effect != INTEREST and effect != NOTHING:
            return

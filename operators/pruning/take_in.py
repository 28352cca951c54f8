"""Taking item updates into the item rows. It reads no user's state."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.feedback import INTEREST, NOTHING, count_user
from tidemem.operators.history import HISTORY, weigh
from tidemem.operators.likeness import Blends
from tidemem.operators.pruning.communities import NUDGING, nudge
from tidemem.operators.pruning.item_lists import PRUNING, link_to_history, rebased
from tidemem.operators.pruning.rules import compiled
from tidemem.operators.pruning.user_lists import sign_in
from tidemem.schemas.rules import Rules
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel, new_record
from tidemem.state.owned.users import NOBODY
from tidemem.state.shared.catalogue import ItemMetadata
from tidemem.state.shared.clock import advance, counted_at, elapsed_at, period_at
from tidemem.state.shared.item_rows import DECAY_PERIODS, ItemRows, has_room
from tidemem.state.shared.shared import Shared

_AVERAGED_GAPS = 20
_HIGHEST_MARGIN = 2.5  # the top of the scale


class Intake(NamedTuple):
    """What updates change, the rules that prune it, and room to work in."""

    rows: ItemRows
    metadata: ItemMetadata
    clock: Records
    ratings: NDArray[np.int64]
    latest: Ints
    rules: Records
    history: Record
    pruning: Record
    nudging: Record
    blends: Blends

    @classmethod
    def of(cls, shared: Shared, rules: Rules) -> "Intake":
        """Return the shared state's `Intake`, with room for at least one more update."""
        shared.make_room_for_edges()
        return cls(
            shared.rows,
            shared.catalogue.metadata(),
            shared.clock,
            shared.ratings,
            shared.latest,
            compiled(rules).rules,
            new_record(HISTORY),
            new_record(PRUNING),
            new_record(NUDGING),
            Blends.of(shared.catalogue.dimension),
        )


def take_in(updates: Records, shared: Shared, rules: Rules) -> None:
    done = 0
    while done < len(updates):
        done += _take_in(updates[done:], Intake.of(shared, rules))
    shared.counted(updates["item"].copy())


@kernel
def _take_in(updates: Records, intake: Intake) -> int:
    """Apply updates to the item rows while those have room, and return how many were applied."""
    for done, update in enumerate(updates):
        if not has_room(intake.rows):
            return done
        clock_in(update, intake)
        if update["effect"] != NOTHING:
            update_rows(update, intake)
    return len(updates)


@kernel
def clock_in(update: Record, intake: Intake) -> None:
    count_user(update["is_first"] > 0, update["first_rating"], 1, intake.ratings)
    if update["effect"] != NOTHING:
        advance(intake.clock[0], update["time"], update["user"])


@kernel
def update_rows(update: Record, intake: Intake) -> None:
    """Add an event to its item's counters, edges and community. Call `clock_in` first."""
    rows, metadata, clock, history = intake.rows, intake.metadata, intake.clock[0], intake.history
    item, time, strength = update["item"], update["time"], update["strength"]
    history["now"], history["period"] = time, period_at(clock, time)
    _read_earlier(update, history)
    latest, is_for = intake.latest[: clock["events"] - 1], update["effect"] <= INTEREST
    nudge(item, history, rows, metadata.hashes, latest, update["key"], intake.nudging)
    intake.latest[(clock["events"] - 1) % len(intake.latest)] = item
    _count(item, time, strength, is_for, update["user_events"], rows, clock)
    counters = rows.counters[item]
    if update["low"] and update["rating"]:
        margin = margin_of(update)
        counters["rated"], counters["margin"] = counters["rated"] + 1, counters["margin"] + margin
        clock["rated"], clock["margin"] = clock["rated"] + 1, clock["margin"] + margin
    if update["gap"]:
        clock["returns"] += 1
        counters["returns"] += 1
        averaged = min(counters["returns"], _AVERAGED_GAPS)
        counters["gap"] += (np.log(update["gap"]) - counters["gap"]) / averaged
    if is_for:
        rules, pruning, blends = intake.rules, intake.pruning, intake.blends
        link_to_history(update, history, rows, metadata, clock, rules, pruning, blends)
    for own in update["latest"]:
        if own != NOBODY:
            sign_in(update["user"], update["latest_time"], update["latest"], own, rows)


@kernel
def margin_of(update: Record) -> float:
    return float(min(max(update["rating"] / update["low"], 0.0), _HIGHEST_MARGIN))


@kernel
def _read_earlier(update: Record, history: Record) -> None:
    history["count"] = history["disliked_count"] = 0
    for at, item in enumerate(update["items"]):
        history["items"][at], history["times"][at] = item, update["times"][at]
        history["strengths"][at] = update["strengths"][at]
        history["count"] += item != NOBODY
    for at, item in enumerate(update["disliked"]):
        history["disliked"][at] = item
        history["disliked_count"] += item != NOBODY
    weigh(history)


@kernel
def _count(
    item: int,
    time: float,
    strength: float,
    is_for: bool,
    user_events: int,
    rows: ItemRows,
    clock: Record,
) -> None:
    counters, time = rebased(item, rows, clock), counted_at(clock, time)
    if not counters["events"]:
        clock["items"] += 1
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
    since_base = elapsed_at(clock, time) - counters["base"]
    for column, periods in enumerate(DECAY_PERIODS):
        counters["decayed"][column] += strength * np.exp(since_base / periods)

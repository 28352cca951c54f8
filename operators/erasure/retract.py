"""Taking a user out of the item rows, where the other users' events are not at hand."""

import numpy as np

from tidemem.operators.feedback import INTEREST, NOTHING, count_user
from tidemem.operators.pruning.item_lists import find_edge
from tidemem.operators.pruning.take_in import margin_of
from tidemem.state.arrays import Ints, Record, Records, close_up
from tidemem.state.owned.users import NOBODY
from tidemem.state.shared.clock import counted_at, elapsed_at
from tidemem.state.shared.item_rows import DECAY_PERIODS, Edge, ItemRows
from tidemem.state.shared.shared import Shared

_ROUNDING = 1e-3


def retract(updates: Records, shared: Shared) -> None:
    """Subtract what the updates added. An edge that no other user made is dropped."""
    rows, clock = shared.rows, shared.clock[0]
    for update in updates:
        count_user(bool(update["is_first"]), update["first_rating"], -1, shared.ratings)
    for update in updates[updates["effect"] != NOTHING]:
        item = update["item"]
        own = slice(item, item + 1)
        visitors, count = rows.visitors[own], rows.counters["visitors"][own]
        close_up(visitors, count, visitors["user"] == update["user"])
        _uncount(update, rows, clock)
        for other, strength in zip(update["items"], update["strengths"], strict=True):
            if other in (item, NOBODY) or update["effect"] > INTEREST:
                break
            for pair in ((item, other), (other, item)):
                _unlink(*pair, update["strength"] * strength, update["is_first_on_item"], rows)
    shared.rows = rows  # the popular items are found anew


def drop_visitors(users: list[int], shared: Shared) -> None:
    """Remove the users, by key, from every item's latest."""
    rows = shared.rows
    shared.clock["users"][np.isin(shared.clock["users"], users)] = NOBODY
    close_up(rows.visitors, rows.counters["visitors"], np.isin(rows.visitors["user"], users))


def unlist(items: Ints, rows: ItemRows) -> None:
    """Remove the items from every list. Events that came out of order can leave them there."""
    owners, edges = rows.edges_of(np.arange(len(rows.counters)))
    is_gone = np.isin(rows.neighbors[edges], items)
    for owner, edge in zip(owners[is_gone][::-1], edges[is_gone][::-1], strict=True):
        _drop(owner, edge, rows)


def _uncount(update: Record, rows: ItemRows, clock: Record) -> None:
    counters = rows.counters[update["item"]]
    if counters["events"] <= 1:
        clock["items"] -= counters["events"]
        for column in (rows.counters, rows.visitors, rows.communities):
            column[update["item"]] = 0
        return
    less = {"events": 1.0, "returns": float(update["gap"] > 0)}
    if update["low"] and update["rating"]:
        less |= {"rated": 1.0, "margin": margin_of(update)}
    if update["effect"] > INTEREST:
        less["against"] = 1.0
    else:
        since_base = elapsed_at(clock, counted_at(clock, update["time"])) - counters["base"]
        decayed_count = update["strength"] * np.exp(since_base / np.array(DECAY_PERIODS))
        less |= {"ever": update["strength"], "decayed": decayed_count}
    for name, amount in less.items():
        left = counters[name] - amount
        counters[name] = np.where(left > _ROUNDING, left, 0)


def _unlink(owner: int, neighbor: int, both: float, people: int, rows: ItemRows) -> None:
    """Take a user's share out of an edge's sums, and drop an edge that only they made."""
    if (edge := find_edge(rows, owner, neighbor)) < 0:
        return
    edge_weights = rows.edge_weights[edge]
    if edge_weights[Edge.USERS] - both > _ROUNDING:
        edge_weights[: Edge.TIME] *= 1 - both / edge_weights[Edge.USERS]
        rows.people[edge] -= min(people, rows.people.item(edge))
    else:
        _drop(owner, edge, rows)


def _drop(owner: int, edge: int, rows: ItemRows) -> None:
    """Put the last edge of an item's list in this one's place."""
    rows.counters["neighbors"][owner] -= 1
    last = rows.span(owner).stop
    for column in (rows.neighbors, rows.edge_weights, rows.people):
        column[edge] = column[last]

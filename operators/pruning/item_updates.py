"""An item update: all that item rows need to know of one event. Its user's side writes it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidemem.operators.feedback import (
    CHOICE,
    INTEREST,
    NOTHING,
    UNDOES,
    effect_of,
    low_rating_in,
    meanings_of,
)
from tidemem.operators.history import DISLIKED_ITEMS, HISTORY, read_history
from tidemem.operators.retrieval.own_items import OWN
from tidemem.schemas.feedback import FeedbackSettings
from tidemem.schemas.tables import Event
from tidemem.state.adjacency import EDGE, Adjacency, Edges, first_from
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel, new_record
from tidemem.state.owned.users import NOBODY, STEP, user_key
from tidemem.state.shared.item_rows import VISITOR_ITEMS
from tidemem.state.view import View

LINKED_ITEMS = 24  # of the user's latest, whose lists an event updates
ARRIVAL = np.dtype([*EDGE.descr, ("user", "i4")])
UPDATE = np.dtype(
    [
        ("user", "<i8"),  # their key
        ("time", "<f8"),
        ("key", "<u4"),
        ("item", "<i4"),
        ("effect", "<i4"),
        ("strength", "<f4"),
        ("rating", "<f4"),
        ("user_events", "<i4"),  # up to this one
        ("low", "<f8"),  # the highest rating that was a dislike
        ("gap", "<f8"),  # seconds since the user last chose the item, if this is a return
        # The user's history before the event. Lists of items end in NOBODY.
        ("times", "<f8", LINKED_ITEMS),
        ("items", "<i4", LINKED_ITEMS),
        ("strengths", "<f4", LINKED_ITEMS),
        ("disliked", "<i4", DISLIKED_ITEMS),
        # And after it, for other users to find.
        ("latest", "<i4", VISITOR_ITEMS),
        ("latest_time", "<f8"),
        ("is_first", "<i4"),  # of the user's events to be counted
        ("first_rating", "<f4"),  # its rating, if no other of theirs has one
        ("is_first_on_item", "<i8"),  # so wide that the record needs no padding
    ],
    align=True,
)
ITEM_FIELDS = ("item", "items", "disliked", "latest")

_READ_EVENTS = 4 * LINKED_ITEMS  # at most, to find those items
_LATER_EVENTS = 12  # that a late event is linked to, besides earlier ones
_SEARCHED_EVENTS = 2000  # of the user's, for an earlier choice of the item


class HistoryReader(NamedTuple):
    """What each kind of event means, and room to read a user's latest steps in."""

    meanings: Records
    slots: Ints
    owns: Records
    history: Record

    @classmethod
    def of(cls, view: View, settings: FeedbackSettings) -> "HistoryReader":
        meanings, slots = meanings_of(view.users.kinds.ids, settings), view.shared.scratch().slots
        return cls(meanings, slots, np.zeros(_READ_EVENTS, OWN), new_record(HISTORY))


def updates_of(events: Sequence[Event], view: View, settings: FeedbackSettings) -> Records:
    """Return an update for each event, in time order, as if it were the next to be counted.

    The view may hold the event itself, as when it is to be retracted, or a version that it
    corrects. Either is left out of the user's history.
    """
    users, numbers = view.users, {id_: at for at, id_ in enumerate({e.user_id for e in events})}
    steps = [users.step(event, view.catalogue.add(event.item_id)) for event in events]
    arrivals = [(*step[:3], numbers[e.user_id]) for step, e in zip(steps, events, strict=True)]
    stored = [users.history(user_id) for user_id in numbers]
    for user_id, at in numbers.items():
        if marker := view.forgotten.of(user_id):  # what goes is linked to nothing that stays
            goes = any(e.user_id == user_id and e.timestamp <= marker.until for e in events)
            stored[at] = stored[at][(stored[at]["time"] <= marker.until) == goes]
    nodes = np.repeat(np.arange(len(stored), dtype=np.int32), list(map(len, stored)))
    # Joined as bytes, since NumPy compares the fields of every pair of arrays.
    joined = np.frombuffer(b"".join(own.tobytes() for own in stored), STEP)
    arrived = np.array(arrivals, ARRIVAL)
    if any(event.key in view.events for event in events):
        is_other = ~np.isin(_pairs(nodes, joined), _pairs(arrived["user"], arrived))
        nodes, joined = nodes[is_other], joined[is_other]
    nodes = np.concatenate((nodes, arrived["user"]))
    joined = np.concatenate((joined, np.array(steps, STEP)))
    histories = Adjacency.of_edges(nodes, joined, len(stored)).edges

    in_order, updates = np.sort(arrived), np.zeros(len(events), UPDATE)
    updates["user"] = np.array(list(map(user_key, numbers)))[in_order["user"]]
    low = low_rating_in(view.shared, settings)
    _describe_all(in_order, histories, HistoryReader.of(view, settings), low, updates)
    return updates


def _pairs(users: Ints, steps: Records) -> Records:
    return np.asarray(users.astype(np.int64) << 32 | steps["key"])


@kernel
def _describe_all(
    arrivals: Records, histories: Edges, reader: HistoryReader, low: float, updates: Records
) -> None:
    reader.history["period"] = 1.0
    for at, arrival in enumerate(arrivals):
        steps, place = find_step(arrival, histories)
        find_firsts(steps, place, updates[at])
        describe(steps, place, reader, low, updates[at])


@kernel
def find_firsts(steps: Records, place: int, update: Record) -> None:
    """Fill in whether the step is its user's first to be counted, and their first rating."""
    update["is_first"], update["first_rating"] = True, steps[place]["rating"]
    for away in range(1, len(steps)):
        other = steps[(place - away) % len(steps)]
        if other["counted"]:
            update["is_first"] = False
            update["first_rating"] *= not other["rating"]
            if not update["first_rating"]:
                break


@kernel
def read_latest(steps: Records, reader: HistoryReader, low: float) -> None:
    """Fill in the reader's history from the latest of the steps that have been counted."""
    meanings, slots, owns, history = reader
    read_history(steps[-_READ_EVENTS:], meanings, low, LINKED_ITEMS, True, slots, owns, history)


@kernel
def find_step(arrival: Record, histories: Edges) -> tuple[Records, int]:
    """Return an event's user's steps and its place there, or -1 if it has since been removed."""
    first = histories.start[arrival["user"]]
    steps = histories.rows[first : first + histories.size[arrival["user"]]]
    at = first_from(histories, arrival["user"], arrival["time"]) - first
    while at < len(steps) and steps[at]["time"] == arrival["time"]:
        step = steps[at]
        is_same = step["key"] == arrival["key"] and step["target"] == arrival["target"]
        if is_same and not step["counted"]:
            return steps, at
        at += 1
    return steps, -1


@kernel
def describe(steps: Records, place: int, reader: HistoryReader, low: float, update: Record) -> None:
    """Fill in the update of a step, and mark it counted. The reader's history then includes it."""
    meanings, history = reader.meanings, reader.history
    step, meaning = steps[place], meanings[steps[place]["kind"]]
    update["time"], update["key"], update["item"] = step["time"], step["key"], step["target"]
    update["effect"] = effect_of(meaning["effect"], step["rating"], low)
    update["strength"], update["rating"], update["low"] = meaning["strength"], step["rating"], low
    update["user_events"] = place + 1
    update["gap"] = _gap(steps[: place + 1], meanings) if update["effect"] == CHOICE else 0.0
    update["is_first_on_item"] = _is_first_on_item(steps, place, meanings)
    nearby = steps[: _end_of_counted(steps, place)]

    read_latest(nearby, reader, low)
    update["items"][:] = update["disliked"][:] = update["latest"][:] = NOBODY
    for at in range(history["count"]):
        update["items"][at], update["times"][at] = history["items"][at], history["times"][at]
        update["strengths"][at] = history["strengths"][at]
    for at in range(history["disliked_count"]):
        update["disliked"][at] = history["disliked"][at]

    step["counted"] = True
    read_latest(nearby, reader, low)
    for at in range(min(history["count"], VISITOR_ITEMS)):
        update["latest"][at], update["latest_time"] = history["items"][at], history["times"][0]


@kernel
def _end_of_counted(steps: Records, place: int) -> int:
    """Return the end of the steps to link this one to. A late event also gets a few later ones."""
    end = place + 1
    for at in range(end, min(end + _LATER_EVENTS, len(steps))):
        if steps[at]["counted"]:
            end = at + 1
    return end


@kernel
def _is_first_on_item(steps: Records, place: int, meanings: Records) -> bool:
    """Return whether no other counted step is on the item. In a very long history, one may be."""
    if place >= _SEARCHED_EVENTS:
        return False
    for step in steps[: place + _SEARCHED_EVENTS]:
        is_on_item = step["target"] == steps[place]["target"] and step["counted"]
        if is_on_item and meanings[step["kind"]]["effect"] != NOTHING:
            return False
    return True


@kernel
def _gap(steps: Records, meanings: Records) -> float:
    """Return the seconds since the previous step on the last one's item, if that was a choice."""
    last = steps[-1]
    for at in range(len(steps) - 2, max(len(steps) - _SEARCHED_EVENTS, 0) - 1, -1):
        effect = meanings[steps[at]["kind"]]["effect"]
        if steps[at]["target"] == last["target"] and effect not in (INTEREST, UNDOES, NOTHING):
            return float(last["time"] - steps[at]["time"]) if effect == CHOICE else 0.0
    return 0.0

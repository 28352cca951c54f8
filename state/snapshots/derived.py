"""What a view has derived from its events and item notes, so that it need not do so again."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.hashing import stable_hash
from tidemem.state.arrays import Ints
from tidemem.state.owned.users import NEIGHBOR, NOBODY
from tidemem.state.shared.item_rows import COUNTERS, ROOM, VISITOR, ItemRows, Tie
from tidemem.state.shared.keywords import WORDS_PER_ITEM, Keywords
from tidemem.state.shared.pace import PACE
from tidemem.state.snapshots.frames import FrameReader
from tidemem.state.view import View

_LAYOUT = stable_hash(*map(str, (1, COUNTERS, VISITOR, NEIGHBOR, PACE, ROOM, list(Tie))))


def derived_frames(view: View) -> Iterator[object]:
    """The view must have absorbed all of its events."""
    shared, users, items = view.items(), view.users, len(view.catalogue)
    rows, notes = ItemRows._make(column[:items] for column in shared.rows), shared.notes
    is_listed = np.arange(ROOM) < rows.counters["neighbors"][:, None]
    users.reserve_neighbors(users.neighbors.shape[1])
    yield _LAYOUT
    yield (view.catalogue.numbers.ids, users.numbers.ids, view.shared.keywords.listed())
    for array in (
        rows.counters,
        rows.neighbors[is_listed],
        rows.ties[is_listed],
        rows.visitors,
        rows.communities,
        notes.versions[:items],
        notes.links[:items],
        notes.audiences.codes[:items],
        notes.audiences.scales[:items],
        shared.words.of_item[:items],
        users.neighbor_counts[: len(users.numbers)],
        users.neighbors[: len(users.numbers)],
        shared.pace,
        view.shared.ratings,
        view.shared.latest,
    ):
        yield array.reshape(-1).view(np.uint8).data


def restore_derived(view: View, frames: FrameReader) -> bool:
    """Give it to a view that has the same rows, or some of them. False if it has another layout.

    The view may have numbered its items and users in another order.
    """
    if frames.read(int) != _LAYOUT:
        return False
    item_ids, user_ids, words = frames.read(tuple[list[str], list[str], list[str]])
    shared, users = view.shared, view.users
    # A released id has no number. With NOBODY last, NOBODY maps to itself.
    items = np.array(
        [*(view.catalogue.add(i) if i else NOBODY for i in item_ids), NOBODY], np.int32
    )
    people = np.array([*(users.add(u) if u else NOBODY for u in user_ids), NOBODY], np.int32)

    def read(like: NDArray[Any], *shape: int) -> NDArray[Any]:
        array = np.frombuffer(frames.read(bytearray), like.dtype)
        return array.reshape(shape or (-1, *like.shape[1:]))

    def fill(into: NDArray[Any], numbers: Ints, saved: NDArray[Any]) -> None:
        is_kept = numbers[:-1] != NOBODY
        into[numbers[:-1][is_kept]] = saved[is_kept]

    shared.forget_events()
    rows = shared.rows
    notes = shared.notes = shared.notes.with_room_for(len(view.catalogue))
    counters = read(rows.counters)
    owners, places = (np.arange(ROOM) < counters["neighbors"][:, None]).nonzero()
    fill(rows.counters, items, counters)
    rows.neighbors[items[owners], places] = items[read(rows.neighbors, -1)]
    rows.ties[items[owners], places] = read(rows.ties, -1, len(Tie))
    visitors = read(rows.visitors)
    visitors["user"], visitors["items"] = people[visitors["user"]], items[visitors["items"]]
    fill(rows.visitors, items, visitors)
    fill(rows.communities, items, read(rows.communities))

    fill(notes.versions, items, read(notes.versions))
    fill(notes.links, items, items[read(notes.links) - 1] + 1)
    for column in notes.audiences:
        fill(column, items, read(column))
    of_item = np.zeros((len(view.catalogue), WORDS_PER_ITEM), np.int32)
    fill(of_item, items, read(of_item))
    shared.keywords = Keywords.restored(words, of_item, view.catalogue.hashes)

    counts, neighbors = read(users.neighbor_counts), read(users.neighbors, -1)
    neighbors = neighbors.reshape(len(counts), len(neighbors) // max(len(counts), 1))
    nodes, is_user = neighbors["node"], neighbors["is_user"]
    nodes[:] = np.where(is_user, people[nodes * is_user], items[nodes * ~is_user])
    neighbors["items"] = items[neighbors["items"]]
    users.reserve_neighbors(neighbors.shape[1])
    fill(users.neighbor_counts, people, counts)
    fill(users.neighbors, people, neighbors)

    shared.pace, shared.ratings = read(shared.pace), read(shared.ratings)
    shared.pace["users"] = people[shared.pace["users"]]
    shared.latest = items[read(shared.latest)]
    users.histories.edges.rows["counted"], view.unabsorbed = True, []
    return True

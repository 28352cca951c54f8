"""What a view has derived from its events and item notes, so that it need not do so again."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tidemem.state.owned.users import NOBODY
from tidemem.state.shared.keywords import WORDS_PER_ITEM, Keywords
from tidemem.state.snapshots.frames import FrameReader
from tidemem.state.snapshots.item_rows import (
    fill,
    frame_of,
    item_row_frames,
    read_array,
    restore_item_rows,
)
from tidemem.state.view import View


def derived_frames(view: View) -> Iterator[object]:
    """The view must have absorbed all of its events."""
    shared, users, items = view.items(), view.users, len(view.catalogue)
    users.reserve_neighbors(users.neighbors.shape[1])
    yield from item_row_frames(view)
    yield (users.numbers.ids, view.shared.keywords.listed())
    for column in (shared.notes.versions, shared.notes.links, *shared.notes.audiences):
        yield frame_of(column[:items])
    yield frame_of(shared.words.of_item[:items])
    for by_user in (users.neighbor_counts, users.neighbors):
        yield frame_of(by_user[: len(users.numbers)])


def restore_derived(view: View, frames: FrameReader) -> bool:
    """Give it to a view that has the same rows, or some of them. False if it has another layout.

    The view may have numbered its items and users in another order.
    """
    if (items := restore_item_rows(view, frames)) is None:
        return False
    user_ids, words = frames.read(tuple[list[str], list[str]])
    shared, users, read = view.shared, view.users, partial(read_array, frames)
    people = np.array([*(users.add(u) if u else NOBODY for u in user_ids), NOBODY], np.int32)

    notes = shared.notes = shared.notes.with_room_for(len(view.catalogue))
    fill(notes.versions, items, read(notes.versions))
    fill(notes.links, items, items[read(notes.links) - 1] + 1)
    for column in notes.audiences:
        fill(column, items, read(column))
    of_item = np.zeros((len(view.catalogue), WORDS_PER_ITEM), np.int32)
    fill(of_item, items, read(of_item))
    shared.keywords = Keywords.restored(words, of_item, view.catalogue.hashes)

    counts, neighbors = read(users.neighbor_counts), read(users.neighbors, -1)
    neighbors = neighbors.reshape(len(counts), len(neighbors) // max(len(counts), 1))
    is_item = ~neighbors["is_user"]
    neighbors["node"][is_item] = items[neighbors["node"][is_item]]
    neighbors["items"] = items[neighbors["items"]]
    users.reserve_neighbors(neighbors.shape[1])
    fill(users.neighbor_counts, people, counts)
    fill(users.neighbors, people, neighbors)
    users.histories.edges.rows["counted"], view.unabsorbed = True, []
    return True

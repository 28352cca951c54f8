"""What a view has derived from its events, so that it need not do so again."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tidemem.state.owned.users import NOBODY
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
    """Yield what a view has derived, once it has absorbed all of its events."""
    users = view.users
    users.reserve_neighbors(users.neighbors.shape[1])
    yield from item_row_frames(view)
    yield users.numbers.ids
    for by_user in (users.neighbor_counts, users.neighbors):
        yield frame_of(by_user[: len(users.numbers)])


def restore_derived(view: View, frames: FrameReader) -> bool:
    """Load saved derived state into a view, or return False if it has another layout.

    The view must have the same rows, or some of them. It may have numbered them in another order.
    """
    if (items := restore_item_rows(view, frames)) is None:
        return False
    user_ids = frames.read(list[str])
    users, read = view.users, partial(read_array, frames)
    people = np.array([*(users.add(u) if u else NOBODY for u in user_ids), NOBODY], np.int32)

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

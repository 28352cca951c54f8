"""A view as frames, from which it goes on exactly as it would have.

Rows alone rebuild an equivalent view, but sampling and ties also turn on the order in which ids
were numbered, and on what each index has been through.
"""

import itertools
from collections.abc import Iterator

from tidemem.schemas.tables import ROW_TYPES, Table
from tidemem.state.index.vector_index import IndexState, VectorIndex
from tidemem.state.snapshots.frames import Frames
from tidemem.state.view import View

_ROWS_AT_ONCE = 4096


def frames_of(view: View) -> Iterator[object]:
    yield (view.catalogue.dimension, view.graph.users.ids, view.catalogue.numbers.ids)
    for table in Table:
        rows = view.rows(table)
        while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            yield batch
        yield []
    yield from (index.state() for index in _indexes(view))


def view_from(frames: Frames) -> View:
    dimension, users, items = frames.read(tuple[int, list[str], list[str]])
    view = View(dimension)
    for user_id in users:
        view.graph.add_user(user_id)
    for item_id in items:
        view.graph.add_item(item_id)
    for table in Table:
        while batch := frames.read(list[ROW_TYPES[table]]):  # type: ignore[valid-type]
            for row in batch:
                view.put(row)
    for index in _indexes(view):
        index.restore(frames.read(IndexState))
    return view


def _indexes(view: View) -> list[VectorIndex]:
    return [view.item_index, *view.memory.indexes.values()]

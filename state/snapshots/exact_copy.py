"""A view as frames, from which it goes on exactly as it would have.

Rows alone rebuild an equivalent view, but sampling and ties also turn on the order in which ids
were numbered, and on what each index has been through.
"""

import itertools
from collections.abc import Iterator

from tidemem.schemas.tables import ROW_TYPES, NoteKind, Table
from tidemem.state.index.vector_index import IndexState
from tidemem.state.snapshots.derived import derived_frames, restore_derived
from tidemem.state.snapshots.frames import Frames
from tidemem.state.view import View

_ROWS_AT_ONCE = 4096


def frames_of(view: View) -> Iterator[object]:
    yield (view.catalogue.dimension, view.users.numbers.ids, view.catalogue.numbers.ids)
    for table in Table:
        rows = view.rows(table)
        while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            yield batch
        yield []
    yield from derived_frames(view)
    yield view.item_index.state()
    yield {kind: index.state() for kind, index in view.memory.indexes()}


def view_from(frames: Frames) -> View:
    dimension, users, items = frames.read(tuple[int, list[str], list[str]])
    view = View(dimension)
    for user_id in users:
        view.users.add(user_id)
    for item_id in items:
        view.catalogue.add(item_id)
    for table in Table:
        while batch := frames.read(list[ROW_TYPES[table]]):  # type: ignore[valid-type]
            for row in batch:
                view.put(row)
    if not restore_derived(view, frames):
        raise ValueError("another release wrote it")
    view.item_index.restore(frames.read(IndexState))
    for kind, state in frames.read(dict[NoteKind, IndexState]).items():
        view.memory.index(kind).restore(state)
    return view

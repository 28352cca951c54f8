import numpy as np

from tidemem.schemas.tables import CatalogueItem, Table
from tidemem.schemas.wire import Item
from tidemem.state.snapshots.exact_copy import frames_of, view_from
from tidemem.state.snapshots.frames import Frames, write_frames
from tidemem.state.vectors import pack, unit
from tidemem.state.view import View


def test_a_copy_searches_as_the_view_would_where_a_rebuild_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tidemem.state.index.inverted_lists._EXACT_UP_TO", 50)
    monkeypatch.setattr("tidemem.state.index.inverted_lists._TRAINING_PER_LIST", 5)
    vectors = unit(np.random.default_rng(0).normal(size=(500, 16)).astype(np.float32))
    rows = [CatalogueItem(Item(str(at % 300)), 1, pack(v)) for at, v in enumerate(vectors)]
    view, rebuilt = View(16), View(16)
    for at, row in enumerate(rows[:400]):
        view.put(row)
        if at in (200, 350):  # trained on the first, with tombstones and some pending by the end
            view.item_index.search(vectors[:1], 1)
    write_frames(tmp_path / "copy", frames_of(view))
    with (tmp_path / "copy").open("rb") as file:
        copy = view_from(Frames(file))
    for row in view.rows(Table.ITEMS):
        rebuilt.put(row)

    def hits(own):
        for row in rows[400:]:
            own.put(row)
        return own.item_index.search(vectors, 10)

    expected = hits(view)
    assert hits(copy) == expected
    assert view.device != "cpu" or hits(rebuilt) != expected

import dataclasses

import pytest
from builders import Driver, event, reviewed, shelf, tables_of, tasteful_log
from scripted_lm import scripted

from tidemem.operators.ranking.rank import standing_query
from tidemem.schemas.errors import InputError
from tidemem.state.snapshots.parquet import load_for_user, load_snapshot, save_snapshot
from tidemem.streams.stages.serve import answers


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    lm, *_ = scripted(tmp_path_factory.mktemp("replies"))
    pipeline = Driver([*shelf(), {"item_id": "bare", "available": False, "price": 9.5}], lm=lm)
    pipeline.send_daily([*reviewed(tasteful_log(users=36)), event("u0", "tea1", 13, rating=4.5)])
    pipeline.forget("u5")
    pipeline.merge("guest", "u1", day=14)
    pipeline.expose("u1")
    return pipeline


def test_a_snapshot_restores_every_table_and_the_same_recommendations(pipeline, tmp_path):
    save_snapshot(pipeline.view, tmp_path / "memory")
    restored = load_snapshot(tmp_path / "memory", pipeline.encoder.dimension)
    assert all(pipeline.tables().values())
    assert tables_of(restored) == pipeline.tables()
    alone = load_for_user(tmp_path / "memory", pipeline.encoder.dimension, "u1")
    assert list(alone.events.user_ids()) in ([], ["u1"])
    expected = answers([standing_query("u1", 10)], pipeline.context)
    for view in (restored, alone):
        worker = dataclasses.replace(pipeline.context, view=view)
        assert answers([standing_query("u1", 10)], worker) == expected


def test_a_loaded_view_holds_each_id_once(pipeline, tmp_path):
    save_snapshot(pipeline.view, tmp_path / "memory")
    view = load_snapshot(tmp_path / "memory", pipeline.encoder.dimension)
    sources = [source for note in view.memory.rows() for source in note.sources]
    user_ids = [row.user_id for row in (*view.events.rows(), *sources)]
    assert len(set(map(id, user_ids))) == len(set(user_ids)) == 35


def test_a_damaged_table_is_named(pipeline, tmp_path):
    save_snapshot(pipeline.view, tmp_path / "memory")
    (tmp_path / "memory/notes.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"notes\.parquet is missing or damaged"):
        load_snapshot(tmp_path / "memory", pipeline.encoder.dimension)

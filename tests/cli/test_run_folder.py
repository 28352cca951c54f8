import errno
import json
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from builders import event, write_rows

from tidemem.replay.runs.saved_run import FORMAT_VERSION, open_rows

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def replay(tidemem, tmp_path):
    log = write_rows(tmp_path / "log", [event("ann", "a", 0), event("ann", "b", 1)])
    return lambda *flags: tidemem("replay", log, "--out", tmp_path / "run", *flags)


def seed_of(run):
    return json.loads((run / "run.json").read_text())["settings"]["seed"]


def test_an_earlier_run_is_replaced_only_on_request(replay, tmp_path):
    replay()
    code, _, err = replay("--seed", 1)
    assert (code, seed_of(tmp_path / "run")) == (2, 0)
    assert "--replace" in err
    assert (replay("--seed", 1, "--replace")[0], seed_of(tmp_path / "run")) == (0, 1)


@pytest.mark.parametrize("name", ["thesis.txt", "memory/thesis.txt"])
def test_other_data_is_never_replaced(replay, tmp_path, name):
    replay()
    (tmp_path / "run" / name).write_text("mine")
    assert replay("--replace")[0] == 2
    assert (tmp_path / "run" / name).read_text() == "mine"


def test_a_full_disk_leaves_the_earlier_run_and_nothing_half_written(replay, tmp_path, monkeypatch):
    def full(view, folder):
        raise OSError(errno.ENOSPC, "No space left on device")

    replay()
    before = set(tmp_path.rglob("*"))
    monkeypatch.setattr("tidemem.replay.runs.run_folder.save_snapshot", full)
    code, _, err = replay("--seed", 1, "--replace")
    assert (code, set(tmp_path.rglob("*")), seed_of(tmp_path / "run")) == (2, before, 0)
    assert "No space left" in err


@pytest.mark.parametrize(
    ("manifest", "cause"), [('{"format_version": 99}', "upgrade tidemem"), ("{", "damaged")]
)
def test_a_run_that_cannot_be_read_is_refused(tidemem, tmp_path, manifest, cause):
    assert "is not a run" in tidemem("recommend", tmp_path, "ann")[2]
    (tmp_path / "run.json").write_text(manifest)
    code, _, err = tidemem("recommend", tmp_path, "ann")
    assert code == 2
    assert cause in err


def test_a_run_of_baselines_has_no_memory(tidemem, replay, tmp_path):
    replay("--systems", "popularity")
    assert "has no memory" in tidemem("explain", tmp_path / "run", "ann")[2]


@pytest.mark.parametrize("name", [f"run-v{n}" for n in range(1, FORMAT_VERSION + 1)])
def test_a_stored_run_gives_all_its_rows_for_a_warm_start(name):
    files = (STORED / name / "memory").iterdir()
    expected = {path.stem: pq.read_metadata(path).num_rows for path in files}
    assert Counter(write.table for write in open_rows(STORED / name).writes) == +Counter(expected)


def test_a_stored_run_of_format_2_still_opens(tidemem):
    note, *_ = json.loads(tidemem("explain", STORED / "run-v2", "u0", "--json")[1])["notes"]
    assert (note["kind"], note["writer"], note["text"]) == ("atom", "scripted", "tea")
    assert note["links"][0]["relation"] == "shared-topic"


def test_a_stored_run_of_format_1_still_opens(tidemem):
    explained = json.loads(tidemem("explain", STORED / "run-v1", "u0", "--json")[1])
    assert (explained["events"], explained["notes"][0]["tags"]) == (6, ["tea"])
    assert explained["items"][0]["item_id"].startswith("tea")

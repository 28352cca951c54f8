import os
import time

import pytest

from tidemem.schemas.errors import InputError
from tidemem.streams.kafka.worker.disk import claim_disk


def test_workers_that_share_a_folder_get_one_each_and_a_restart_gets_its_own_back(tmp_path):
    with claim_disk(tmp_path, "a") as first, claim_disk(tmp_path, "a") as second:
        assert first.folder != second.folder
        (first.folder / "rows").touch()
    with claim_disk(tmp_path, "a") as again, claim_disk(tmp_path, "b") as other:
        assert [(disk.folder / "rows").exists() for disk in (again, other)] == [True, False]


def test_tables_that_may_have_missed_deletions_are_deleted_unless_a_worker_has_them(tmp_path):
    with claim_disk(tmp_path, "running") as running:
        for identity in ("stopped", "restarted"):
            with claim_disk(tmp_path, identity) as disk:
                (disk.folder / "rows").touch()
        (running.folder / "rows").touch()
        for lock in tmp_path.rglob("lock"):
            os.utime(lock, (time.time() - 90_000,) * 2)
        with claim_disk(tmp_path, "restarted") as restarted:
            (restarted.folder / "new").touch()
        with claim_disk(tmp_path, "restarted"):
            assert list(tmp_path.rglob("rows")) == [running.folder / "rows"]
            assert (restarted.folder / "new").exists()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "tables").touch()
    with pytest.raises(InputError, match="--data-dir"), claim_disk(tmp_path, "a"):
        pass

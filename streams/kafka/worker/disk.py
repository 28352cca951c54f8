"""A worker's folder for its tables. Workers that share a data folder each claim their own."""

import fcntl
import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tidemem.schemas.errors import InputError
from tidemem.streams.kafka.topics import TOMBSTONE_SECONDS

_LOCK = "lock"  # its time is when the tables were last known to follow the changelog
_PARTITIONS = "partitions"


class Disk:
    def __init__(self, claimed: Path) -> None:
        self.folder, self._claimed = claimed / _PARTITIONS, claimed

    def mark_current(self) -> None:
        (self._claimed / _LOCK).touch()
        _clear_stale(self._claimed.parents[1])


def folder_of(data: Path, identity: str) -> Path:
    """Of all the workers of one deployment."""
    return data / "tables" / identity


@contextmanager
def claim_disk(data: Path, identity: str) -> Iterator[Disk]:
    deployment = folder_of(data, identity)
    for claimed in (deployment / str(number) for number in itertools.count()):
        try:
            _clear_stale(deployment.parent)
            claimed.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (claimed / _LOCK).open("a")
        except OSError as error:
            raise InputError(
                f"cannot keep tables in {claimed}: {error.strerror}. Choose another --data-dir."
            ) from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if not (disk := Disk(claimed)).folder.exists():
                disk.mark_current()
            disk.folder.mkdir(exist_ok=True)
            yield disk
            return


def _clear_stale(deployments: Path) -> None:
    """Tables that no worker has had for a day may have missed deletions, and so erasures."""
    for path in deployments.glob(f"*/*/{_LOCK}"):
        with suppress(BlockingIOError, FileNotFoundError), path.open() as lock:
            if time.time() - path.stat().st_mtime > TOMBSTONE_SECONDS:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(path.with_name(_PARTITIONS))

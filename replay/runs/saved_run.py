"""Opening the memory of a RUN folder, in any released format."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tidemem.replay.evaluation.results import MemorySummary
from tidemem.replay.runs.rewriting import finish_rewrite
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Table, Write
from tidemem.state.snapshots.parquet import load_snapshot, snapshot_rows
from tidemem.state.view import View

FORMAT_VERSION = 3
_ADDED_IN = {Table.EDITS: 2, Table.FORGOTTEN: 3}


class RunManifest(msgspec.Struct):
    format_version: int
    settings: Settings
    memory: MemorySummary | None

    @property
    def tables(self) -> tuple[Table, ...]:
        return tuple(table for table in Table if _ADDED_IN.get(table, 1) <= self.format_version)


@dataclass(frozen=True, slots=True)
class SavedMemory:
    view: View
    settings: Settings
    summary: MemorySummary


@dataclass(frozen=True, slots=True)
class SavedRows:
    writes: Iterator[Write]
    counts: dict[Table, int]
    settings: Settings
    dimension: int
    fingerprint: str


def open_memory(folder: Path) -> SavedMemory:
    """The memory of a run, to recommend from. Lineage, which ranking never reads, stays on disk."""
    settings, summary, stored = _read_manifest(folder)
    tables = tuple(table for table in stored if table not in (Table.LINEAGE, Table.EDITS))
    view = load_snapshot(folder / "memory", summary.dimension, tables)
    return SavedMemory(view, settings, summary)


def open_rows(folder: Path) -> SavedRows:
    """The memory of a run as table writes. It is read through first, so none of it is damaged."""
    settings, summary, stored = _read_manifest(folder)
    memory = folder / "memory"
    counts = {table: sum(1 for _ in snapshot_rows(memory, table)) for table in stored}
    writes = (Write(table, r.key, r) for table in stored for r in snapshot_rows(memory, table))
    fingerprint = hashlib.sha256((folder / "run.json").read_bytes()).hexdigest()
    return SavedRows(writes, counts, settings, summary.dimension, fingerprint)


def read_run_manifest(folder: Path) -> RunManifest:
    path = folder / "run.json"
    finish_rewrite(folder)
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if (found := fields.get("format_version", 0)) not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{folder} has format version {found}, and this tidemem reads up to version "
                f"{FORMAT_VERSION}; upgrade tidemem"
            )
        return msgspec.convert(fields, RunManifest)
    except OSError as error:
        raise InputError(
            f"{folder} is not a run: cannot read its run.json ({error.strerror}). "
            "Make one with `tidemem replay LOG --out RUN`."
        ) from None
    except msgspec.MsgspecError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _read_manifest(folder: Path) -> tuple[Settings, MemorySummary, tuple[Table, ...]]:
    manifest = read_run_manifest(folder)
    if manifest.memory is None:
        raise InputError(f"{folder} has no memory; replay with tidemem among --systems")
    return manifest.settings, manifest.memory, manifest.tables

"""The view's tables as Parquet files, one per table, that DuckDB can query as they are."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tidemem.schemas.errors import InputError
from tidemem.schemas.tables import ROW_TYPES, CatalogueItem, Note, Removed, Row, Table
from tidemem.state.vectors import pack, unpack
from tidemem.state.view import View

_BATCH = 4096

_TEXT, _TEXTS, _TIME = pa.string(), pa.list_(pa.string()), pa.float64()
_VECTOR = pa.list_(pa.float32())
_SOURCE = {"user_id": _TEXT, "event_id": _TEXT, "item_id": _TEXT, "timestamp": _TIME}
_LINK = {"note_id": _TEXT, "relation": _TEXT, "similarity": pa.float32(), "description": _TEXT}
_COLUMNS = {
    Table.ITEMS: {
        **dict.fromkeys(("item_id", "title", "brand"), _TEXT),
        "categories": _TEXTS,
        "description": _TEXT,
        "available": pa.bool_(),
        "updated_at": _TIME,
        "version": pa.int64(),
        "vector": _VECTOR,
    },
    Table.EVENTS: {**_SOURCE, "rating": pa.float64(), "digest": pa.int64()},
    Table.NOTES: {
        **dict.fromkeys(("id", "owner", "kind"), _TEXT),
        "version": pa.int64(),
        **dict.fromkeys(("writer", "text", "context"), _TEXT),
        **dict.fromkeys(("keywords", "tags"), _TEXTS),
        "mass": pa.float64(),
        "events": pa.int64(),
        **dict.fromkeys(("created_at", "updated_at"), _TIME),
        "links": pa.list_(pa.struct(_LINK)),
        "sources": pa.list_(pa.struct(_SOURCE)),
        "vector": _VECTOR,
    },
    Table.LINEAGE: dict.fromkeys(("owner", "user_id", "event_id", "note_id"), _TEXT),
    Table.WEIGHTS: {
        "features": _TEXTS,
        **dict.fromkeys(("hidden", "steps", "examples"), pa.int64()),
        **dict.fromkeys(("center", "serving", "training"), pa.binary()),
        **dict.fromkeys(("momentum", "variance", "learned"), pa.binary()),
    },
    Table.EDITS: {
        **dict.fromkeys(("owner", "edit_id", "note_id", "user_id", "event_id"), _TEXT),
        **dict.fromkeys(("users", "read"), _TEXTS),
        "read_versions": pa.list_(pa.int64()),
        "version": pa.int64(),
        "rewords": pa.bool_(),
        "linked": _TEXTS,
    },
    Table.FORGOTTEN: {
        "user_hash": _TEXT,
        "until": _TIME,
        "changes": pa.int64(),
        "done": pa.bool_(),
        "removed": pa.struct(dict.fromkeys(Removed.__struct_fields__, pa.int64())),
        "spread": pa.bool_(),
    },
}


def save_snapshot(view: View, folder: Path) -> None:
    folder.mkdir()
    for table, columns in _COLUMNS.items():
        schema, rows = pa.schema(columns), view.rows(table)
        with pq.ParquetWriter(_file(folder, table), schema, compression="zstd") as writer:
            while batch := list(itertools.islice(rows, _BATCH)):
                writer.write_table(pa.Table.from_pylist(list(map(_flat, batch)), schema))


def load_snapshot(folder: Path, dimension: int, tables: tuple[Table, ...] = tuple(Table)) -> View:
    """Rebuild a view, with no call to an encoder or a writer."""
    view = View(dimension)
    for table in tables:
        with _as_input_error(path := _file(folder, table)):
            for row in _read(path, table):
                view.put(row)
    return view


def snapshot_rows(folder: Path, table: Table) -> Iterator[Row]:
    with _as_input_error(path := _file(folder, table)):
        yield from _read(path, table)


@contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, pa.ArrowException, msgspec.MsgspecError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None


def _file(folder: Path, table: Table) -> Path:
    return folder / f"{table}.parquet"


def _flat(row: Row) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(row, builtin_types=[bytes])
    if isinstance(row, CatalogueItem):
        fields |= msgspec.structs.asdict(row.item)
    if isinstance(row, Note):
        fields["links"] = [{"description": "", **link} for link in fields["links"]]
    if isinstance(row, CatalogueItem | Note):
        fields["vector"] = unpack(row.vector)
    return fields


def _read(path: Path, table: Table) -> Iterator[Row]:
    with path.open("rb") as file:
        for batch in pq.ParquetFile(file).iter_batches(_BATCH):
            if "vector" in batch.schema.names:
                packed = _packed(batch["vector"])
                batch = batch.drop_columns(["vector"]).append_column("vector", packed)
            for fields in batch.to_pylist():
                nested = {**fields, "item": fields} if table == Table.ITEMS else fields
                yield msgspec.convert(nested, ROW_TYPES[table])


def _packed(vectors: pa.ListArray) -> pa.Array:
    packed = pack(vectors.values.to_numpy())
    bounds = itertools.pairwise((vectors.offsets.to_numpy() * np.int16().nbytes).tolist())
    return pa.array([packed[first:end] for first, end in bounds], pa.binary())

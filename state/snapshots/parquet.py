"""The view's tables as Parquet files, one per table, that DuckDB can query as they are."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tidemem.schemas.errors import InputError
from tidemem.schemas.tables import (
    EXTRACTIVE,
    ROW_TYPES,
    CatalogueItem,
    Note,
    Row,
    Table,
    user_owner,
)
from tidemem.schemas.upgrades import LATER_TABLES, LINEAGE_TABLE, stored_note
from tidemem.schemas.wire import Item
from tidemem.state.snapshots.derived import derived_frames, restore_derived
from tidemem.state.snapshots.frames import Frames, write_frames
from tidemem.state.snapshots.interning import Interner
from tidemem.state.snapshots.item_rows import restore_item_rows
from tidemem.state.vectors import pack, unpack
from tidemem.state.view import View

DERIVED = "derived.msgpack"
LINEAGE = f"{LINEAGE_TABLE}.parquet"  # formats 3 and 4 have it

_BATCH = 4096

_ITEM = {name: type_ for name, type_ in get_type_hints(Item).items() if name != "partial"}
_AS_JSON = [name for name, type_ in _ITEM.items() if get_origin(type_) is dict]
_BY_NAME = {
    "vector": pa.list_(pa.float32()),
    **dict.fromkeys(("concept", "key", "into"), pa.uint64()),  # hashes
}
_BY_TYPE = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), bytes: pa.binary()}


def save_snapshot(view: View, folder: Path, derived_notes: Iterable[Note] = ()) -> None:
    """Write each table. Derived notes are saved for people to query, and are never read back."""
    folder.mkdir()
    for table in Table:
        schema, rows = pa.schema(_columns(ROW_TYPES[table])), view.rows(table)
        rows = itertools.chain(rows, derived_notes) if table == Table.NOTES else rows
        with pq.ParquetWriter(_file(folder, table), schema, compression="zstd") as writer:
            while batch := list(itertools.islice(rows, _BATCH)):
                writer.write_table(
                    pa.table([_column(batch, field) for field in schema], schema=schema)
                )
    write_frames(folder / DERIVED, derived_frames(view))


def load_snapshot(folder: Path, dimension: int, tables: tuple[Table, ...] = tuple(Table)) -> View:
    """Rebuild a view, with no call to an encoder.

    Where the folder lacks what was derived from the events, they are left to be absorbed.
    """
    view, interned = View(dimension), Interner()
    for table in tables:
        for row in snapshot_rows(folder, table):
            view.put(interned(row))
    del interned  # before the next step's peak
    _restore_derived(folder, view)
    return view


def load_for_user(folder: Path, dimension: int, user_id: str) -> View | None:
    """Load the shared state and one user's, or return None if that takes every event."""
    view = View(dimension)
    own = {Table.EVENTS: ("user_id", user_id), Table.NOTES: ("owner", user_owner(user_id))}
    for table in (Table.ITEMS, Table.WEIGHTS, Table.CONCEPTS, *own):
        for row in snapshot_rows(folder, table, own.get(table)):
            view.put(row)
    return view if _restore_derived(folder, view) else None


def load_shared(folder: Path, dimension: int) -> View | None:
    """Load the shared state and the stored notes, or return None if that takes every event."""
    view = View(dimension)
    for table in (Table.ITEMS, Table.WEIGHTS, Table.CONCEPTS, Table.NOTES, Table.FORGOTTEN):
        for row in snapshot_rows(folder, table):
            view.put(row)
    if not (path := folder / DERIVED).exists():
        return None
    with _as_input_error(path), path.open("rb") as file:
        return None if restore_item_rows(view, Frames(file)) is None else view


def snapshot_rows(
    folder: Path, table: Table, where: tuple[str, str] | None = None
) -> Iterator[Row]:
    """Yield a table's rows. `where` is a column, and the value that a row must have in it."""
    if table in LATER_TABLES and (folder / LINEAGE).exists():
        return
    with _as_input_error(path := _file(folder, table)), path.open("rb") as file:
        for batch in _batches(pq.ParquetFile(file), where):
            yield from _rows(batch, table)


def _restore_derived(folder: Path, view: View) -> bool:
    if not (path := folder / DERIVED).exists():
        return False
    with _as_input_error(path), path.open("rb") as file:
        return restore_derived(view, Frames(file))


@contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, pa.ArrowException, msgspec.MsgspecError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None


def _file(folder: Path, table: Table) -> Path:
    return folder / f"{table}.parquet"


def _columns(record: type) -> dict[str, pa.DataType]:
    """Return a column for each of the record's fields. An item's fields take its place."""
    fields = get_type_hints(record)
    fields = (_ITEM if fields.pop("item", None) else {}) | fields
    return {name: _BY_NAME.get(name) or _arrow_type(type_) for name, type_ in fields.items()}


def _arrow_type(type_: Any) -> pa.DataType:
    if get_origin(type_) is tuple:
        return pa.list_(_arrow_type(get_args(type_)[0]))
    if NoneType in get_args(type_):
        return _arrow_type(get_args(type_)[0])
    if hasattr(type_, "__struct_fields__"):
        return pa.struct(_columns(type_))
    return _BY_TYPE.get(type_, pa.string())


def _column(rows: list[Any], field: pa.Field) -> pa.Array:
    is_of_item = isinstance(rows[0], CatalogueItem) and field.name in Item.__struct_fields__
    values = list(map(attrgetter(f"item.{field.name}" if is_of_item else field.name), rows))
    if field.name in _AS_JSON:
        return pa.array([msgspec.json.encode(v) if v else None for v in values], field.type)
    if field.name == "vector":
        bounds = np.cumsum([0, *map(len, values)], dtype=np.int32) // np.int16().nbytes
        return pa.ListArray.from_arrays(bounds, unpack(b"".join(values)))
    if pa.types.is_list(field.type) and pa.types.is_struct(field.type.value_type):
        parts, bounds = [part for own in values for part in own], np.cumsum([0, *map(len, values)])
        members = list(field.type.value_type)
        columns = [pa.array(list(map(attrgetter(m.name), parts)), m.type) for m in members]
        return pa.ListArray.from_arrays(bounds, pa.StructArray.from_arrays(columns, fields=members))
    return pa.array(
        msgspec.to_builtins(values) if pa.types.is_struct(field.type) else values, field.type
    )


def _batches(file: pq.ParquetFile, where: tuple[str, str] | None) -> Iterator[pa.RecordBatch]:
    if where is None:
        yield from file.iter_batches(_BATCH)
        return
    column, value = where
    for group in range(file.num_row_groups):
        found = file.read_row_group(group, [column])[column].to_pylist()
        if value in found:
            yield from file.read_row_group(group).filter([v == value for v in found]).to_batches()


def _rows(batch: pa.RecordBatch, table: Table) -> Iterator[Row]:
    if table == Table.NOTES:
        batch = batch.filter(pc.not_equal(batch["writer"], EXTRACTIVE))
    if "vector" in batch.schema.names:
        packed = _packed(batch["vector"])
        batch = batch.drop_columns(["vector"]).append_column("vector", packed)
    for fields in batch.to_pylist():
        if table == Table.ITEMS:
            item = {name: msgspec.json.decode(fields.get(name) or "{}") for name in _AS_JSON}
            fields["item"] = fields | item
        row = (
            stored_note(fields)
            if table == Table.NOTES
            else msgspec.convert(fields, ROW_TYPES[table])
        )
        yield from filter(None, [row])


def _packed(vectors: pa.ListArray) -> pa.Array:
    packed = pack(vectors.values.to_numpy())
    bounds = itertools.pairwise((vectors.offsets.to_numpy() * np.int16().nbytes).tolist())
    return pa.array([packed[first:end] for first, end in bounds], pa.binary())

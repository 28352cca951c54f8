"""The user's SQL over their files, whose result is then read as the log."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tidemem.replay.readers.batches import RowBatch
from tidemem.replay.readers.formats import open_scan
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.reports import FileReport
from tidemem.replay.readers.scratch import connect
from tidemem.replay.readers.sources import EmptyError, TableSource, readable
from tidemem.schemas.errors import InputError

_UNCOMPRESSED = {"use_dictionary": False, "compression": None}  # or it might be taken for a bomb


def queried(
    sources: Sequence[TableSource], reading: ReadOptions, report: FileReport, scratch: Path
) -> TableSource:
    """Run the query over a table for each file, by its name, and `log` for all of them."""
    query, path = reading.query or "", scratch / "copy-of-query"
    views: dict[str, list[int]] = {}
    for at, source in enumerate(sources):
        views.setdefault(PurePath(source.name).name.partition(".")[0].lower(), []).append(at)
    views.setdefault("log", list(range(len(sources))))
    used = {n: v for n, v in views.items() if re.search(rf"\b{re.escape(n)}\b", query, re.I)}
    with connect(scratch / "query") as database:
        try:
            statements = database.extract_statements(query)
            if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
                raise InputError("--query takes one SELECT statement")
            for at in sorted({at for parts in used.values() for at in parts}):
                with readable(sources[at].name):
                    _load(database, f"file_{at}", sources[at], reading, report)
                report.origins = [*report.origins, sources[at].origin]
            for name, parts in used.items():
                union = " UNION ALL BY NAME ".join(f"FROM file_{at}" for at in parts)
                database.sql(union).create_view(name)
            database.execute("SET TimeZone = 'UTC'; SET enable_external_access = false")
            rows = database.sql(query).to_arrow_reader(65_536)
            with pq.ParquetWriter(path, rows.schema, **_UNCOMPRESSED) as file:
                for batch in rows:
                    file.write_batch(batch)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).partition("\n\nLINE")[0].split())
            tables = ", ".join(views)
            raise InputError(f"--query failed: {cause} Its tables are: {tables}.") from None
    return TableSource("the result of --query", report.path, path, scratch, is_query=True)


def _load(
    database: duckdb.DuckDBPyConnection,
    name: str,
    source: TableSource,
    reading: ReadOptions,
    report: FileReport,
) -> None:
    """Copy the source's rows into a new table of the name, and report its bad rows."""
    is_created = is_json = False
    for batch in open_scan(source, reading)(None):
        report.rows += len(batch.bad_rows)
        for row in batch.bad_rows:
            report.reject(source.name, row)
        if len(batch.lines):
            rows = database.from_arrow(_table(batch, source))
            (rows.insert_into if is_created else rows.create)(name)
            is_created, is_json = True, not isinstance(batch.rows, pa.Table)
    if not is_created:
        raise EmptyError(f"{source.name} has no rows")
    if is_json:  # typed by all its rows; unlike read_json, this guesses no dates
        ((shape,),) = database.sql(f"SELECT json_group_structure(row::JSON) FROM {name}").fetchall()
        shape = re.sub(r'(?<=[:\[])"(JSON|NULL)"', '"VARCHAR"', shape)
        typed = f"SELECT unnest(from_json(row, $shape)) FROM {name}"
        database.execute(f"CREATE OR REPLACE TABLE {name} AS {typed}", {"shape": shape})


def _table(batch: RowBatch, source: TableSource) -> pa.Table:
    if not isinstance(batch.rows, pa.Table):
        return pa.table({"row": [msgspec.json.encode(row).decode() for row in batch.rows]})
    if not source.separator:
        return batch.rows
    columns = [pc.if_else(pc.equal(cells, ""), None, cells) for cells in batch.rows.columns]
    return pa.table(columns, batch.rows.column_names)

"""Tells a source's format from its content, and reads the rows of JSON and Parquet."""

import io
import itertools
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import json as arrow_json

from tidemem.replay.readers import text
from tidemem.replay.readers.batches import BadRow, RowBatch
from tidemem.replay.readers.delimited import DelimitedScan
from tidemem.replay.readers.header import find_header, is_time
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.scratch import cursor, write_copy
from tidemem.replay.readers.sources import NoTableError, SizeLimit, TableSource, readable
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.limits import MIB, ROW_CHARACTERS
from tidemem.schemas.literals import parse_json, parse_json_object, parse_python
from tidemem.schemas.parsing import Fields

# Reads a source's rows from the start. Given a schema, it may leave out the other columns.
Scan = Callable[[pa.Schema | None], Generator[RowBatch, None, None]]

_UNREAD_FORMATS = {
    rb"\x80[\x02-\x05]": "a pickle, which is never opened, as it could run code",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    rb"PK\x03\x04": "a workbook, but not xlsx",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive",
    rb"SQLite format 3\0|.{8}DUCK.\0": "a database",
    rb"\s*(?i:<!doctype|<html|<\?xml)": "a web page or XML, perhaps from a failed download",
    rb"version https://git-lfs": "a Git LFS pointer, in place of the data",
}
_OPENING_CHARACTERS = 1 << 17
_BATCH_BYTES = 32 * MIB
_REMARK = r"(?://|```).*+"  # a comment, or a code fence
_DOCUMENT = re.compile(rf'(?:\s++|{_REMARK})*+(\[\s*([\[{{]|\]\s*$|$)|\{{[ \t]*\n\s*")')
_OBJECT_LINE = re.compile(r"""\s*\{\s*(u?["']|\}|$)""")
_ARRAY_LINE = re.compile(r'\s*+\[ *+["\d][^\n,]*+,[^\n]*\][ \t]*+\n')
_OBJECTS = "FROM read_json_objects($path, format = $form, maximum_object_size = $size)"


def open_scan(source: TableSource, reading: ReadOptions) -> Scan:
    """Find the source's format, make any copy that it needs, and return the reader of its rows."""
    with readable(source.name):
        with source.open() as file:
            head = file.read(4096)
        if head.startswith(b"PAR1"):
            return lambda _: _parquet(source)
        for magic, what in _UNREAD_FORMATS.items():
            if re.match(magic, head, re.DOTALL):
                raise NoTableError(f"{source.name} is {what}. Give CSV, JSON, xlsx or Parquet.")
        text.convert_to_utf8(source, head, reading.encoding)
        with text.opened(source) as stream:
            opening = stream.read(_OPENING_CHARACTERS)
        if document := _DOCUMENT.match(opening):
            form = "array" if document[1].startswith("[") else "unstructured"
            copy = write_copy(source.scratch, _plain_json(source, form))
            return lambda _: _json_document(source, copy, form)
        if first := _ARRAY_LINE.match(opening):
            return lambda _: _json_arrays(source, first[0])
        # The first line may be broken, or a comment.
        objects = [bool(_OBJECT_LINE.match(line)) for line in opening.split("\n") if line.strip()]
        if objects and (objects[0] or 2 * sum(objects) >= len(objects)):
            source.form = "Python literals" if re.match(r"\s*\{u?'", opening) else "JSON Lines"
            return partial(_json_lines, source)
        header = find_header(source, opening, reading)
        return lambda _: DelimitedScan(source, header).batches()


def _parquet(source: TableSource) -> Generator[RowBatch, None, None]:
    with source.path.open("rb") as stream:
        file, source.form, first = pq.ParquetFile(stream), "Parquet", 1
        size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
        SizeLimit(source).add(size := max(size, 16 * file.metadata.num_rows, 1))
        # Unlike the file's sizes, the first rows show a long text that is stored once and repeats.
        widths = (rows.nbytes // len(rows) for rows in itertools.islice(file.iter_batches(64), 1))
        width = max([size // max(file.metadata.num_rows, 1), *widths])
        for rows in file.iter_batches(min(1 + _BATCH_BYTES // width, 32_768), use_threads=False):
            table = pa.table([*map(_plain_type, rows.columns)], rows.schema.names)
            yield RowBatch(np.arange(first, first := first + len(rows)), table)


def _plain_type(cells: pa.Array) -> pa.Array:
    """Return text as strings, though Hive writes it as bytes, and times as Python can hold them."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.type == pa.float16():
        return cells.cast(pa.float32())
    if pa.types.is_timestamp(cells.type):
        return cells.cast(pa.timestamp("us", cells.type.tz and "+00:00"), safe=False)
    with suppress(pa.ArrowInvalid):
        if cells.type in (pa.large_string(), pa.string_view(), pa.binary()):
            return cells.cast(pa.string())
    return cells


def _json_lines(source: TableSource, wanted: pa.Schema | None) -> Generator[RowBatch, None, None]:
    """Yield the rows. Arrow reads a block at once if each line has the `wanted` types."""
    how = arrow_json.ParseOptions(explicit_schema=wanted, unexpected_field_behavior="ignore")
    whole = arrow_json.ReadOptions(use_threads=False, block_size=8 * text.BLOCK)
    for first, block in _blocks(source):
        rows = ()
        if wanted and len(block) < 2 * text.BLOCK:  # a longer one has a row that may be too large
            with suppress(pa.ArrowException):
                rows = arrow_json.read_json(io.BytesIO(block.encode()), whole, how)
        if len(rows) == block.count("\n"):
            yield text.batch_of_lines(first, block, rows)
        else:
            yield _parsed(first, block.split("\n"), _object)


def _blocks(source: TableSource) -> Iterator[tuple[int, str]]:
    """Yield the text in blocks of whole lines, each with its first line's number."""
    with text.opened(source) as file:
        first = 1
        while block := text.read_block(file, text.BLOCK):
            yield first, block
            first += block.count("\n")


def _json_arrays(source: TableSource, first_line: str) -> Generator[RowBatch, None, None]:
    """Yield the rows of an array on each line. The first names the columns, unless it is data."""
    try:
        names, source.form = parse_json(first_line), "JSON Lines"
    except RecordError as error:
        raise InputError(f"{source.name} holds JSON arrays; the first is {error}") from None
    header_lines = first_line.count("\n")
    if not all(isinstance(name, str) and not is_time(name) for name in names):
        names, header_lines = [str(at) for at in range(1, len(names) + 1)], 0

    def parse(row: str) -> Fields:
        if not isinstance(cells := parse_json(row), list) or len(cells) != len(names):
            raise RecordError(f"not a JSON array of {len(names)} values, as the first line is")
        return dict(zip(names, cells, strict=True))

    for first, block in _blocks(source):
        skipped = header_lines if first == 1 else 0
        yield _parsed(first + skipped, block.split("\n")[skipped:], parse)


def _plain_json(source: TableSource, form: str) -> Iterator[bytes]:
    """Yield the document without comments, code fences, or a comma after its last value."""
    without_remarks, chunks = partial(re.sub, rf"\n[ \t]*{_REMARK}", "\n"), text.chunks(source)
    last = "\n" + next(chunks)
    for chunk in chunks:
        yield without_remarks(last).encode()
        last = chunk
    last = without_remarks(last)
    if form == "array" and last.rstrip()[-1:] not in "]":  # DuckDB would read a shorter array
        raise InputError(f"{source.name} is cut off: its JSON array is never closed")
    yield re.sub(r",\s*+\]\s*+$", "]", last).encode()


def _json_document(source: TableSource, copy: Path, form: str) -> Generator[RowBatch, None, None]:
    """Yield the objects of an array, or those that span several lines, numbered from 1."""
    source.form, first, given = "JSON", 1, {"path": str(copy), "form": form, "size": ROW_CHARACTERS}
    try:
        with cursor() as database:
            for values in database.sql(_OBJECTS, params=given).to_arrow_reader(8192):
                yield _parsed(first, values[0].to_pylist(), _object)
                first += len(values)
    except (duckdb.Error, OSError) as error:
        cause = str(error).partition("\n")[0].replace(f' file "{copy}"', " it")
        raise InputError(f"{source.name} is cut off or broken ({cause})") from None


def _parsed(first: int, texts: list[str], parse: Callable[[str], Fields]) -> RowBatch:
    rows, places, bad_rows = [], [], []
    for at, row in enumerate(map(str.strip, texts)):
        try:
            if len(row) > ROW_CHARACTERS:
                raise RecordError(text.TOO_LONG)
            if row.strip("\0\x1a") and not row.startswith("```"):
                rows.append(parse(row))
                places.append(at)
        except RecordError as error:
            bad_rows.append(BadRow(first + at, str(error), row[:MIB]))
    return RowBatch(
        np.array(places, np.int64) + first, rows, lambda at: texts[places[at]], bad_rows
    )


def _object(row: str) -> Fields:
    if not row.startswith(("{'", "{u'")):
        return parse_json_object(row.removesuffix(","))
    if not isinstance(fields := parse_python(row), dict):
        raise RecordError("neither JSON nor a Python dict")
    return {str(name): value for name, value in fields.items()}

"""Reads the rows of CSV and its kin.

Arrow scans a block in which each line is one well-formed row, and `csv` reads any other.

DuckDB's reader cannot take their place. It gives no row's line; with `ignore_errors` it drops the
rows after a stray quote, unless `parallel` is off; and `store_rejects` keeps a copy of a bad row
for each cell that is missing or extra. Making up for that, by numbering the lines, is slower.
"""

import csv
import io
import itertools
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tidemem.replay.readers import text
from tidemem.replay.readers.batches import BadRow, RowBatch
from tidemem.replay.readers.header import BLANK, Header, csv_reader, has_time
from tidemem.replay.readers.sources import TableSource
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import MIB, ROW_CHARACTERS
from tidemem.schemas.parsing import parse_number

_TOTALS = ("total", "total:", "totals", "grand total", "subtotal", "sum")


class DelimitedScan:
    """One pass over a text table."""

    def __init__(self, source: TableSource, header: Header) -> None:
        self._source, self._header = source, header
        self._line = header.first_line  # of the next row
        self._bad_rows = [*header.rows_above]  # since the last batch

    def batches(self) -> Generator[RowBatch, None, None]:
        names = self._header.names
        with text.opened(self._source) as file:
            for _ in range(self._line - 1):
                text.read_block(file, 0)
            # Short rows under a very wide header would otherwise fill the memory with empty cells.
            while block := text.read_block(file, text.BLOCK // (1 + len(names) // 32)):
                if (rows := self._scanned(block)) is not None:
                    yield self._only_data(text.batch_of_lines(self._line, block, rows), rows)
                    self._line += len(rows)
                else:
                    yield self._parsed(block, file)

    def _parsed(self, block: str, file: IO[str]) -> RowBatch:
        records = [record for record in self._records(block, file) if self._fits(*record)]
        lines, cells, texts = zip(*records, strict=True) if records else ((), (), ())
        padded = itertools.zip_longest(self._header.names, *cells, fillvalue="")
        columns = itertools.islice(padded, len(self._header.names))
        rows = pa.table({name: pa.array(column, pa.string()) for name, *column in columns})
        return self._only_data(RowBatch(np.array(lines, np.int64), rows, texts.__getitem__), rows)

    def _scanned(self, block: str) -> pa.Table | None:
        """Return the block's rows, if each of its lines is one well-formed row."""
        mark, names = self._source.separator, self._header.names
        if mark == " " or self._source.is_sheet or len(block) > 2 * MIB:
            return None
        if len(mark.encode()) > 1:  # Arrow takes only one byte
            block, mark = block.replace(mark, "\x1f"), "\x1f"
        ends = rf"\n\x{{{ord(mark):x}}}"
        inside = r'[^"\n]|""' if self._header.has_quotes else f'[^"{ends}]'
        well_formed = f'^(("({inside})*"| *([^" {ends}][^{ends}]*)?)[{ends}])*$'
        if '"' in block and not pc.match_substring_regex(block, well_formed).as_py():
            return None
        with suppress(pa.ArrowInvalid):
            return arrow_csv.read_csv(
                io.BytesIO(data := block.encode()),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
                arrow_csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        return None

    def _records(self, block: str, file: IO[str]) -> Iterator[tuple[int, list[str], str]]:
        """Yield each record's line, cells and text. The last may run on past the block."""
        lines, name = [f"{line}\n" for line in block.split("\n")[:-1]], self._source.name

        def following() -> Iterator[str]:
            while line := text.read_block(file, 0):
                lines.append(line)
                yield line

        rows, count, end = itertools.chain(lines[:], following()), len(lines), 0
        reader = csv_reader(rows, self._source.separator, self._header.has_quotes, strict=True)
        while (start := end) < count:
            try:
                cells, cause = next(reader), None
            except csv.Error as error:
                cause = f"not valid CSV: {error}; if quotes are plain text: --no-quotes"
            line, end = self._line, reader.line_num
            if len(row := "".join(lines[start:end])) > ROW_CHARACTERS:
                cause = text.TOO_LONG
            self._line += 1 if self._source.is_sheet else end - start
            if cause and end - start > 1:  # as one bad row, it would hide the others
                raise InputError(
                    f"{name}, line {line}: a quoted field is not closed properly. Close the quote "
                    "and double any quote inside a field, or give --no-quotes if quotes are plain "
                    "text in this file."
                )
            if end - start > 1 and all(map(self._looks_like_row, lines[start + 1 : end][:2])):
                self._source.warnings.setdefault(
                    "quotes",
                    f"{name}, line {line}: a quoted field holds lines that look like rows. "
                    "If they are rows, give --no-quotes.",
                )
            if cause:
                self._bad_rows.append(BadRow(line, cause, row[:MIB]))
            else:
                yield line, cells if self._header.has_quotes else [*map(_unquoted, cells)], row

    def _looks_like_row(self, line: str) -> bool:
        cells = line.split(self._source.separator)
        return len(cells) >= len(self._header.names) and has_time(cells)

    def _fits(self, line: int, cells: list[str], row: str) -> bool:
        """Return whether the row has the table's width. In a sheet, a note may stand beside it."""
        width = len(self._header.names)
        if self._source.is_sheet or (len(cells) in self._header.widths and not any(cells[width:])):
            return True
        if not BLANK.fullmatch(row) and [cell.strip() for cell in cells] != self._header.cells:
            self._bad_rows.append(BadRow(line, f"{len(cells)} fields under {width} columns", row))
        return False

    def _only_data(self, batch: RowBatch, rows: pa.Table) -> RowBatch:
        """Trim the cells, and leave out empty rows, a header that comes again, and totals."""
        rows = pa.table([*map(pc.utf8_trim_whitespace, rows.columns)], rows.column_names)
        firsts = pa.array(["", *_TOTALS, *map(str.lower, self._header.cells[:1])])
        is_data = ~pc.is_in(pc.ascii_lower(rows[0]), firsts).to_numpy()
        odd = np.flatnonzero(~is_data).tolist()
        for at, row in zip(odd, RowBatch(batch.lines, rows).fields(odd), strict=True):
            name, *others = cells = [*row.values()]
            if name.lower() in _TOTALS and all(parse_number(c) is not None for c in others if c):
                line = int(batch.lines[at])
                self._bad_rows.append(BadRow(line, "a row of totals", batch.text_of(at)))
            else:
                is_data[at] = any(cells) and cells != self._header.cells
        kept, bad_rows, self._bad_rows = np.flatnonzero(is_data), sorted(self._bad_rows), []
        rows = rows.take(kept) if odd else rows
        return RowBatch(batch.lines[kept], rows, lambda at: batch.text_of(kept[at]), bad_rows)


def _unquoted(cell: str) -> str:
    """Return the cell without quotes, if it is wholly in them."""
    return cell[1:-1].replace('""', '"') if re.fullmatch('"([^"]|"")*+"', cell) else cell

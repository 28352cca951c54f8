"""Finds a text table's separator and header: the line that names the most fields shows both."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from tidemem.replay.readers.batches import BadRow
from tidemem.replay.readers.reading import POSITION, ReadOptions
from tidemem.replay.readers.sources import EmptyError, NoTableError, TableSource
from tidemem.schemas.dates import date_readings, parse_date
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import COLUMNS, ROW_CHARACTERS
from tidemem.schemas.names import fold
from tidemem.schemas.parsing import parse_number
from tidemem.schemas.spellings import FIELD_BY_NAME

_Rows = dict[int, list[str]]  # the cells of the first lines, by line

BLANK = re.compile('[ \t\n,;|"\x00\x1a]*|```.*\n?')  # or a code fence

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "|", ",": "commas"}  # a comma may be decimal
_DECLARED = re.compile(r'"?sep=([^"])"?$|\d+(::)', re.IGNORECASE)  # by Excel, or MovieLens
_KEYS = {"itemid", "asin", "parentasin", "businessid", "movieid"}  # never a word in the data
_ATOMIC = re.compile(r"\w+:(token|float)(_seq)?")


class Header(NamedTuple):
    cells: list[str]  # empty if the table has no header
    names: list[str]  # of the columns, all different
    widths: range  # that a row may have, if its cells beyond the names are empty
    has_quotes: bool
    first_line: int  # of data
    rows_above: list[BadRow]


def find_header(source: TableSource, opening: str, reading: ReadOptions) -> Header:
    """Return what a table's first lines show, and note its separator and form in the source."""
    lines = opening.split("\n")
    filled = (pair for pair in enumerate(lines, 1) if not BLANK.fullmatch(pair[1]))
    if not (seen := dict(itertools.islice(filled, 60))):
        raise EmptyError(f"{source.name} is empty")
    mark, rows, line = _header_line(seen, reading, source.is_sheet)
    width = _usual_width({n: row for n, row in rows.items() if n > line} or rows)[1]
    top = line or next(n for n, row in rows.items() if len(row) == width or has_time(row))
    is_atomic = all(_ATOMIC.fullmatch(cell.strip()) for cell in rows[top])
    has_quotes = source.is_sheet or (reading.quotes and not is_atomic and len(mark) == 1)
    source.form = f"text split by {(_SEPARATORS | {' ': 'spaces'}).get(mark, mark)}"
    source.separator = mark
    if source.is_sheet or is_atomic:
        source.form = "xlsx" if source.is_sheet else "RecBole atomic file"
    if line != min(rows):
        source.notes["header"] = f"header on line {line}" if line else "no header"
    above = [
        BadRow(n, "a row of data above the header", lines[n - 1])
        for n, row in rows.items()
        if n < top and len(row) == len(rows[top]) and sum(map(bool, row)) > 2 and has_time(row)
    ]
    if not line:
        numbers = [str(at) for at in range(1, width + 1)]
        return Header([], numbers, range(width, width + 1), has_quotes, top, above)
    reader = csv_reader((f"{each}\n" for each in lines[line - 1 :]), mark, has_quotes, strict=True)
    try:
        cells = [cell.strip() for cell in next(reader)]
    except csv.Error:
        raise NoTableError(f"{source.name}, line {line}: the header is not valid CSV") from None
    # Some writers end the rows with a separator but not the header, or the other way round.
    named = max((at for at, cell in enumerate(cells, 1) if cell), default=len(cells))
    widths = range(named, len(cells) + 1 + (width == len(cells) + 1))
    names = _column_names(source.name, cells)
    return Header(cells, names, widths, has_quotes, line + reader.line_num, above)


def is_time(cell: str) -> bool:
    """Return whether the cell is plainly a time: a date, or a number of nine digits or more."""
    if re.fullmatch(r"\d+|\d{9,}[.,]\d+", cell := cell.strip()):
        return bool(re.fullmatch(r"[1-9]\d{8,18}([.,]\d+)?", cell))
    return bool(parse_date(cell) or date_readings(cell))


def _header_line(
    lines: dict[int, str], reading: ReadOptions, is_sheet: bool
) -> tuple[str, _Rows, int]:
    """Return the separator, the lines' cells, and the header's line, or 0 if there is none.

    The header is the line that names most fields, or else the first that is as wide as most.
    """

    def split(mark: str) -> _Rows:
        starts = {n: [line[: 1 << 16]] for n, line in lines.items()}
        return {n: next(csv_reader(start, mark, len(mark) == 1)) for n, start in starts.items()}

    declared = _DECLARED.match(lines[min(lines)])
    stated = filter(None, [*(declared.groups() if declared else ()), reading.separator])
    tables = {mark: split(mark) for mark in ("," if is_sheet else (*stated, *_SEPARATORS))}
    if not is_sheet and all(_usual_width(rows)[1] == 1 for rows in tables.values()):
        lines = {n: line.strip() for n, line in lines.items()}
        tables[" "] = split(" ")
    named = [*reading.columns.items(), *reading.item_columns.items()]
    known = FIELD_BY_NAME | {fold(n): f for f, n in named if not POSITION.fullmatch(n)} | {"id": ""}

    def score(cells: list[str]) -> float:
        names = set(filter(None, map(fold, cells)))
        fields = len({known[name] for name in names if name in known})
        if names & _KEYS:
            return fields + 1.5
        return 0 if fields == 2 and _has_value(cells) else fields

    choices = ((mark, n, rows[n]) for n in lines for mark, rows in tables.items())
    mark, line, cells = max(choices, key=lambda each: (score(each[2]), -each[1], len(each[2])))
    if score(cells) > 1:
        return mark, tables[mark], line
    widths = {mark: _usual_width(rows) for mark, rows in tables.items()}
    mark = max(widths, key=lambda mark: widths[mark][0] * (widths[mark][1] > 1))
    line = next(n for n, cells in tables[mark].items() if len(cells) == widths[mark][1])
    top, second, *_ = *(cells for n, cells in tables[mark].items() if n >= line), []
    is_by_position = any(POSITION.fullmatch(name) for _, name in named)
    is_data = _has_value(top) or (is_by_position and not any(map(is_time, second)))
    return mark, tables[mark], 0 if is_data else line


def _column_names(file: str, header: list[str]) -> list[str]:
    """Return a distinct name for each column. One that is empty or repeated gets its number."""
    counts = Counter(header)
    if len(header) > COLUMNS:
        raise NoTableError(f"{file} has over {COLUMNS:,} columns, which is the limit")
    if twice := next((field for field in FIELD_BY_NAME.values() if counts[field] > 1), None):
        raise InputError(f"{file} names the column {twice!r} twice; rename one of them")
    return [
        name if name and counts[name] == 1 else f"{name} ({at})".lstrip()
        for at, name in enumerate(header, 1)
    ]


def csv_reader(lines: Iterable[str], mark: str, has_quotes: bool, *, strict: bool = False) -> Any:
    csv.field_size_limit(ROW_CHARACTERS + 1)
    if len(mark) > 1:  # `csv` takes only one character
        return csv_reader((line.replace(mark, "\x1f") for line in lines), "\x1f", False)
    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=mark, quoting=quoting, skipinitialspace=True, strict=strict)


def _usual_width(rows: _Rows) -> tuple[int, int]:
    """Return how many rows have the commonest width, and that width."""
    return max((count, width) for width, count in Counter(map(len, rows.values())).items())


def has_time(cells: list[str]) -> bool:
    return len(cells) > 2 and any(map(is_time, cells))


def _has_value(cells: list[str]) -> bool:
    return any(parse_number(cell) is not None or is_time(cell) for cell in cells)

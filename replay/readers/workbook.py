"""An xlsx workbook's sheets, written out as CSV. A formula gives its saved value."""

import csv
import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import openpyxl

from tidemem.replay.readers.rows import Source
from tidemem.replay.readers.scratch import no_room
from tidemem.replay.readers.unpacking import check_expansion
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import MIB, WORKBOOK_TEXT_BYTES

_SHEET_ROWS = 1 << 20  # the format's own limit
_EXACT_BELOW = 1e15  # a spreadsheet keeps fifteen digits


def sheets_as_csv(
    source: Source,
    archive: zipfile.ZipFile,
    new_path: Callable[[], Path],
    passed_over: dict[str, str],
) -> list[Source]:
    for part in archive.infolist():  # parsed, XML takes a hundred times its size
        check_expansion(source.name, part.file_size, part.compress_size, free=MIB)
    held = (part.file_size for part in archive.infolist() if "worksheets/" not in part.filename)
    if max(held) > WORKBOOK_TEXT_BYTES:
        raise InputError(
            f"{source.name} holds more than {WORKBOOK_TEXT_BYTES // MIB} MiB of text, which is "
            "the limit for a workbook; save it as CSV"
        )
    with source.path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in book.worksheets:
                if sheet not in sheets:
                    passed_over[f"{source.name}/{sheet.title}"] = "a hidden sheet"
            return [_written(source, sheet, new_path(), len(sheets) > 1) for sheet in sheets]
        except InputError:
            raise
        except Exception as error:  # openpyxl has no error of its own for a broken part
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{source.name} is a damaged workbook ({cause}); save it again, or as CSV"
            ) from None


def _written(book: Source, sheet: Any, path: Path, has_others: bool) -> Source:
    name, packed, size = f"{book.name}/{sheet.title}", book.path.stat().st_size, 0
    try:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            for cells in _rows(name, sheet):
                size += writer.writerow(cells)
                check_expansion(name, size, packed)  # cells can share one long text
    except OSError as error:
        raise no_room(str(path.parent), error.strerror) from None
    return Source(name, book.origin, path, book.is_member or has_others, is_sheet=True)


def _rows(name: str, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some writers state too few rows
    rows = sheet.iter_rows()
    for row in itertools.islice(rows, _SHEET_ROWS):
        yield [_text(cell) for cell in row]
    if next(rows, None) is not None:
        raise InputError(f"{name} has more rows than a sheet can; save it as CSV")


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if type(value) in (int, float) and abs(value) < _EXACT_BELOW and value == int(value):
        shown_as = cell.number_format  # 0000 shows an id's leading zeros
        return str(int(value)).zfill(0 if shown_as.strip("0") else len(shown_as))
    return str(value)

"""Writes an xlsx workbook's sheets out as CSV. A formula gives its saved value."""

import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any

import openpyxl

from tidemem.replay.readers.scratch import write_copy
from tidemem.replay.readers.sources import SizeLimit, TableSource
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import MIB, WORKBOOK_TEXT_BYTES

_EXACT_BELOW = 1e15  # a spreadsheet keeps fifteen digits


def sheets_as_csv(
    book: TableSource, archive: zipfile.ZipFile, limit: SizeLimit, skipped: dict[str, str]
) -> list[TableSource]:
    """Return a source for each visible sheet, and add the hidden ones to `skipped`."""
    sizes = {part.filename: part.file_size for part in archive.infolist()}
    SizeLimit(book, free=MIB).add(sum(sizes.values()))  # parsed, XML takes 100 times its size
    if sum(size for name, size in sizes.items() if "worksheets/" not in name) > WORKBOOK_TEXT_BYTES:
        most = f"{WORKBOOK_TEXT_BYTES // MIB} MiB of text, which is the limit for a workbook"
        raise InputError(f"{book.name} holds more than {most}; save it as CSV")
    with book.path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            loaded = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            copies = {}
            for name, sheet in ((f"{book.name}/{s.title}", s) for s in loaded.worksheets):
                if sheet.sheet_state == "visible":
                    copies[name] = write_copy(book.scratch, limit.counted(_lines(sheet)))
                else:
                    skipped[name] = "a hidden sheet"
        except InputError:
            raise
        except Exception as error:  # openpyxl has no error of its own for a broken part
            why = str(error).partition("\n")[0]
            raise InputError(f"{book.name} is a damaged workbook ({why}); save it again") from None
    is_member = book.is_member or len(copies) > 1
    return [
        TableSource(name, book.origin, copy, book.scratch, is_member, is_sheet=True)
        for name, copy in copies.items()
    ]


def _lines(sheet: Any) -> Iterator[bytes]:
    sheet.reset_dimensions()  # some writers state too few rows
    for row in sheet.iter_rows():
        cells = '","'.join(_text(cell).replace('"', '""') for cell in row)
        yield f'"{cells}"\n'.encode(errors="replace")


def _text(cell: Any) -> str:
    if (value := cell.value) is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if type(value) in (int, float) and abs(value) < _EXACT_BELOW and value == int(value):
        shown_as = cell.number_format  # 0000 shows an id's leading zeros
        return str(int(value)).zfill(0 if shown_as.strip("0") else len(shown_as))
    return value.isoformat() if isinstance(value, date | time) else str(value)

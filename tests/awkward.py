"""One small log, and ways to save and read it."""

import io
import tarfile
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.readers.reading import ReadOptions
from tidemem.schemas.parsing import parse_interaction

HEADER = ("user_id", "item_id", "timestamp", "rating")
ROWS = [
    ("Zoë", "0001388703", 1704187800, 4.5),  # 2 January 2024, 09:30
    ("NA", "1e5", 1705708800, 3),  # 20 January, midnight
    ("Zoë", "100000", 1706971500, 5),  # 3 February, 14:45
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EVENTS = [parse_interaction(record) for record in RECORDS]


def text(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *rows] if row)


def timed(write):
    """The rows, with each time as `write` gives it."""
    return [(u, i, write(datetime.fromtimestamp(t, UTC)), rating) for u, i, t, rating in ROWS]


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return sink.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data := as_bytes(content))
            archive.addfile(member, io.BytesIO(data))
    return sink.getvalue()


def workbook(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def parquet(options=None, **columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO(), compression="zstd", **options or {})
    return sink.getvalue()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def save(path, content):
    """A dict is a folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        for name, inner in content.items():
            save(path / name, inner)
    else:
        path.write_bytes(as_bytes(content))
    return path


class Read(NamedTuple):
    events: list
    items: list
    rejects: list
    warnings: str


def read(log, items=None, **reading):
    """The events come in the files' order."""
    with TemporaryDirectory() as name:
        paths = save(Path(name, "log"), log), items and save(Path(name, "items"), items)
        with open_dataset(*paths, reading=ReadOptions(**reading)) as dataset:
            rows = dataset.interactions("SELECT *, 0 AS label FROM events", "position")
            events = [event for event, _ in rows]
    rejects = [(line, cause) for _, line, cause in dataset.log_report.first_rejects]
    return Read(events, dataset.items, rejects, "\n".join(dataset.warnings()))

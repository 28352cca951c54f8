"""A log and its items, deduplicated in a scratch database whose sorts spill to disk."""

import hashlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from tidemem.replay.progress import Progress, silent
from tidemem.replay.readers.doubts import doubts
from tidemem.replay.readers.inputs import Inputs
from tidemem.replay.readers.reading import Reading
from tidemem.replay.readers.records import FileReport
from tidemem.replay.readers.texts import TextStore, no_room
from tidemem.schemas.tables import Event
from tidemem.schemas.wire import Interaction, Item

_SORT_MEMORY = "384MB"
_QUIET = "SET enable_progress_bar = false"  # it would draw on standard output
_BATCH = 16_384
_FEW_DESCRIBED = 0.5
_BARE_DIGEST = Event.of(Interaction("", "", 0, "")).digest

_ROWS = pa.schema(
    {
        "position": pa.int64(),
        "user_id": pa.string(),
        "item_id": pa.string(),
        "timestamp": pa.float64(),
        "event_id": pa.string(),
        "rating": pa.float64(),
        "kind": pa.string(),
        "text_offset": pa.int64(),
        "text_length": pa.int64(),
        "digest": pa.int64(),
    }
)
# Rivals are ordered as by `Event.content`.
_DEDUPLICATE = """
    CREATE TABLE events AS
    SELECT * EXCLUDE (digest) FROM rows
    QUALIFY row_number() OVER (
        PARTITION BY user_id, event_id ORDER BY timestamp, item_id, digest, position) = 1"""


class Summary(Struct, frozen=True):
    events: int
    users: int
    items: int
    duplicates: int
    rejected: int
    items_with_metadata: int
    first: int | float
    last: int | float


class Dataset:
    """`events` is a table of the kept rows; `position` is a row's place among those read."""

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        texts: TextStore,
        inputs: Inputs,
        only_logged_items: bool,
        advance: Callable[[int], None],
    ) -> None:
        self._database = database
        self._texts = texts
        self._only_logged_items = only_logged_items
        self._inputs = inputs
        self.log_report, self.items_report = inputs.log_report, inputs.items_report
        # Opened first, so that a wrong items file is refused before a long log is read.
        records = inputs.items()
        self._load_log(advance)
        logged = {item_id for (item_id,) in self.select("SELECT DISTINCT item_id FROM events")}
        self.items = _latest(records, logged if only_logged_items else None, advance)
        self.summary = self._summarize(logged)
        self._doubts = list(doubts(self.select, self.summary.first, self.summary.last))

    def select(self, query: str, parameters: Mapping[str, object] = {}) -> Iterator[Any]:
        """The rows of a query as tuples, fetched in batches."""
        with self._database.cursor() as cursor:
            cursor.execute(_QUIET).execute(query, dict(parameters))
            while batch := cursor.fetchmany(_BATCH):
                yield from batch

    def execute(
        self, statement: str, parameters: Mapping[str, object] = {}, **tables: pa.Table
    ) -> None:
        """Change the scratch database. The statement sees each of `tables` under its name."""
        with self._database.cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            cursor.execute(_QUIET).execute(statement, dict(parameters))

    def recount(self) -> None:
        """Bring the summary's events, users and span up to date with the `events` table."""
        self.summary = replace(self.summary, **self._extent())

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the files' bytes, and of every option that can change what is read."""
        digests = [report.sha256() for report in self.reports]
        parts = [*digests, self._inputs.reading.key(), self._only_logged_items]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def interactions(
        self, source: str, order: str, parameters: Mapping[str, object] = {}
    ) -> Iterator[tuple[Interaction, Any]]:
        """Each row of a query over `events`, sorted, with the value of its `label` column."""
        query = f"""
            SELECT user_id, item_id, timestamp, event_id, text_offset, text_length,
                rating, kind, label
            FROM ({source}) ORDER BY {order}"""
        for row in self.select(query, parameters):
            user, item, time, event_id, *address, rating, kind, label = row
            text = self._texts.read(*address)
            yield (
                Interaction(sys.intern(user), sys.intern(item), time, event_id, rating, text, kind),
                label,
            )

    @property
    def reports(self) -> list[FileReport]:
        return [report for report in (self.log_report, self.items_report) if report]

    def warnings(self) -> list[str]:
        found = [*self._inputs.warnings(), *self._doubts]
        described, logged = self.summary.items_with_metadata, self.summary.items
        if self.items_report is None:
            found.append("No --items file: notes and text similarity have only item ids to go on.")
        elif described < _FEW_DESCRIBED * logged:
            found.append(
                f"Only {described:,} of the log's {logged:,} items have metadata. "
                f"Check that {self.items_report.path} belongs to this log and uses the same ids."
            )
        return found

    def _load_log(self, advance: Callable[[int], None]) -> None:
        self._database.from_arrow(_ROWS.empty_table()).create("rows")
        rows = itertools.starmap(self._row, enumerate(self._inputs.interactions()))
        while batch := list(itertools.islice(rows, _BATCH)):
            table = pa.table(list(zip(*batch, strict=True)), schema=_ROWS)
            self._database.from_arrow(table).insert_into("rows")
            advance(len(batch))
        self._database.execute(_DEDUPLICATE)

    def _row(self, position: int, seen: Interaction) -> tuple[object, ...]:
        fields = (seen.user_id, seen.item_id, seen.timestamp, seen.event_id, seen.rating, seen.kind)
        if seen.rating is None and seen.text is None:
            return (position, *fields, 0, 0, _BARE_DIGEST)
        return (position, *fields, *self._texts.add(seen.text), Event.of(seen).digest)

    def _extent(self) -> dict[str, Any]:
        ((events, users, *span),) = self.select(
            "SELECT count(*), count(DISTINCT user_id), min(timestamp), max(timestamp) FROM events"
        )
        first, last = (plain_seconds(seconds or 0) for seconds in span)
        return {"events": events, "users": users, "first": first, "last": last}

    def _summarize(self, logged: set[str]) -> Summary:
        extent = self._extent()
        return Summary(
            **extent,
            items=len(logged),
            duplicates=self.log_report.rows - self.log_report.rejected - extent["events"],
            rejected=self.log_report.rejected,
            items_with_metadata=sum(i.has_metadata and i.item_id in logged for i in self.items),
        )


def _latest(
    records: Iterator[Item], wanted: set[str] | None, advance: Callable[[int], None]
) -> list[Item]:
    """Each item's standing record, by id."""
    latest: dict[str, Item] = {}
    for item in records:
        is_wanted = wanted is None or item.item_id in wanted
        if is_wanted and item.replaces(latest.get(item.item_id, item)):
            latest[item.item_id] = item
        advance(1)
    return [latest[item_id] for item_id in sorted(latest)]


def plain_seconds(seconds: float) -> int | float:
    """Whole seconds as an integer, so that JSON shows no `.0`."""
    return int(seconds) if seconds == int(seconds) else seconds


@contextmanager
def open_dataset(
    log: Path | Sequence[Path],
    items: Path | Sequence[Path] | None = None,
    *,
    reading: Reading | None = None,
    only_logged_items: bool = False,
    progress: Progress = silent,
) -> Iterator[Dataset]:
    with tempfile.TemporaryDirectory(prefix="tidemem-") as scratch:
        # A window query holds a share of the rows per thread, which it cannot spill.
        config: dict[str, Any] = {"memory_limit": _SORT_MEMORY, "threads": 1}
        try:
            with (
                duckdb.connect(Path(scratch) / "log.duckdb", config=config) as database,
                (Path(scratch) / "texts").open("w+b") as texts,
            ):
                database.execute(_QUIET)
                advance = progress("Reading rows", None)
                with closing(Inputs(log, items, reading or Reading(), Path(scratch))) as inputs:
                    dataset = Dataset(
                        database, TextStore(texts), inputs, only_logged_items, advance
                    )
                yield dataset
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise no_room(scratch, str(error).partition("\n")[0]) from None

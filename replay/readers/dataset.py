"""A log and its items, deduplicated in a scratch database whose sorts spill to disk."""

import hashlib
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from tidemem.replay.progress import Progress, silent
from tidemem.replay.readers import data_warnings
from tidemem.replay.readers.batches import BadRow
from tidemem.replay.readers.events import read_events
from tidemem.replay.readers.items import items_in_log, latest_items, read_items
from tidemem.replay.readers.query import queried
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.rejects import Rejects
from tidemem.replay.readers.reports import FileReport
from tidemem.replay.readers.scratch import QUIET, TextStore, connect, no_room
from tidemem.replay.readers.sources import SourceFinder
from tidemem.replay.readers.tables import InputTable, TableClassifier
from tidemem.replay.readers.times import with_times
from tidemem.schemas.settings import DAY
from tidemem.schemas.tables import Event
from tidemem.schemas.wire import ITEM_VALUES, Interaction, Item

# The options, the reports on the log and on any items, and why other files were skipped.
_Inputs = tuple[ReadOptions, list[FileReport], dict[str, str]]

_BATCH = 16_384
_ROW_GROUP = 122_880  # DuckDB takes three times as long over smaller inserts
_TABLE_LINES = 1 << 40  # a position is its table's number times this, plus its line

_EVENTS = """
    CREATE TABLE events (
        user_id VARCHAR, item_id VARCHAR, timestamp DOUBLE, event_id VARCHAR, rating DOUBLE,
        kind VARCHAR, list_id VARCHAR, value DOUBLE, position BIGINT,
        text_offset BIGINT, text_length BIGINT)"""
_RIVALS = """
    SELECT *, position AS label FROM events WHERE hash(user_id, event_id) IN (FROM shared_keys)"""
_KEYS = "SELECT hash(user_id, event_id) AS key FROM events"
_IDS = """
    CREATE TABLE ids AS
    SELECT 'user_id' AS field, id FROM (SELECT DISTINCT user_id AS id FROM events) UNION ALL
    SELECT 'item_id', id FROM (SELECT DISTINCT item_id AS id FROM events)"""
# The first time that has not come yet, a month or more past the one before, with most rows earlier.
_FUTURE = """
    SELECT min(timestamp) FROM (
        SELECT timestamp, lag(timestamp) OVER (ORDER BY timestamp) AS before,
            percent_rank() OVER (ORDER BY timestamp) AS share_before
        FROM events)
    WHERE timestamp > $now AND timestamp > before + 30 * 86400 AND share_before > 0.5"""


class Summary(Struct, frozen=True):
    """What `validate --json` prints."""

    events: int
    users: int
    items: int
    duplicates: int
    rejected: int
    items_with_metadata: int
    first: int | float
    last: int | float
    kinds: dict[str, int] = {}
    unused_columns: tuple[str, ...] = ()
    unused_item_columns: tuple[str, ...] = ()


class Dataset:
    """A log and its items. The kept rows are in `events`, whose `position` has the files' order."""

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        texts: TextStore,
        inputs: _Inputs,
        only_logged_items: bool,
        advance: Callable[[int], None],
    ) -> None:
        self._database, self._texts, self._advance = database, texts, advance
        self._reading, self.reports, skipped = inputs
        self._only_logged_items = only_logged_items
        self.log_report, self.items_report = self.reports[0], next(iter(self.reports[1:]), None)
        described = self._load_log()
        self._leave_out_future()
        self._deduplicate()
        self.execute(_IDS)
        logged = {id_ for (id_,) in self.select("SELECT id FROM ids WHERE field = 'item_id'")}
        records = itertools.chain(described, self._listed_items())
        wanted = (pair for pair in records if not only_logged_items or pair[0].item_id in logged)
        self.items = latest_items(wanted)
        self.summary = self._summarize(logged)
        self._warnings = [*data_warnings.of_files(self.reports, skipped)]
        self._warnings += data_warnings.of_events(self.select)
        self._warnings += data_warnings.of_join(self.items_report, self.items, logged)

    def select(self, query: str, parameters: Mapping[str, object] = {}) -> Iterator[Any]:
        """Yield the rows of a query as tuples."""
        with self._database.cursor() as cursor:
            cursor.execute(QUIET).execute(query, dict(parameters))
            while batch := cursor.fetchmany(_BATCH):
                yield from batch

    def execute(
        self, statement: str, parameters: Mapping[str, object] = {}, **tables: pa.Table
    ) -> None:
        """Change the scratch database. The statement sees each of `tables` under its name."""
        with self._database.cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            cursor.execute(QUIET).execute(statement, dict(parameters))

    def recount(self) -> None:
        """Bring the summary's events, users and span up to date with the `events` table."""
        self.summary = replace(self.summary, **self._extent())

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the files' bytes, and of every option that can change what is read."""
        digests = [report.sha256() for report in self.reports]
        parts = [*digests, self._reading.key(), self._only_logged_items]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def interactions(
        self, source: str, order: str, parameters: Mapping[str, object] = {}
    ) -> Iterator[tuple[Interaction, Any]]:
        """Yield each row of a query over `events`, sorted, with its `label` column."""
        query = f"""
            SELECT user_id, item_id, timestamp, event_id, text_offset, text_length,
                rating, kind, list_id, value, label
            FROM ({source}) ORDER BY {order}"""
        for row in self.select(query, parameters):
            user, item, at, event_id, *address, rating, kind, list_id, value, label = row
            ids, text = (sys.intern(user), sys.intern(item)), self._texts.read(*address)
            yield Interaction(*ids, at, event_id, rating, text, kind, list_id, value), label

    def warnings(self) -> list[str]:
        return list(self._warnings)

    def _load_log(self) -> Iterable[tuple[Item, InputTable]]:
        """Fill the table `events`, and return the items that the log itself describes."""
        self._database.execute(_EVENTS)
        report, held = self.log_report, list[pa.Table]()
        described: dict[str, tuple[Item, InputTable]] = {}
        for number, (table, times) in enumerate(with_times(report.tables, self._reading)):
            for batch, events in read_events(table, times, report):
                if "title" in table.columns.found:
                    items = items_in_log(table, batch, events, report)
                    described |= {item.item_id: (item, table) for item in items}
                if sum(map(len, held)) >= _ROW_GROUP:
                    self._database.from_arrow(pa.concat_tables(held)).insert_into("events")
                    held.clear()
                positions = number * _TABLE_LINES + batch.lines[events["place"].to_numpy()]
                columns = [*events.drop_columns(["text", "place"]).columns, positions]
                columns += self._texts.add(events["text"].combine_chunks())
                held.append(pa.table(columns, [*map(str, range(len(columns)))]))
                self._advance(len(events))
        report.check()
        self._database.from_arrow(pa.concat_tables(held)).insert_into("events")
        return described.values()

    def _listed_items(self) -> Iterator[tuple[Item, InputTable]]:
        for report in self.reports[1:]:
            for table, times in with_times(report.tables, self._reading):
                for item in read_items(table, times, report):
                    self._advance(1)
                    yield item, table
            report.check()

    def _leave_out_future(self) -> None:
        """Reject placeholders such as 2099, which would move the clock past every trend."""
        now = {"now": time.time() + DAY}
        has_any = any(self.select("SELECT 1 FROM events WHERE timestamp > $now LIMIT 1", now))
        if not (first := has_any and next(self.select(_FUTURE, now))[0]):
            return
        cause = f"time is in the future, from {datetime.fromtimestamp(first, UTC):%Y-%m-%d} on"
        future = "FROM events WHERE timestamp >= $first"
        query = f"SELECT position, concat_ws(',', user_id, item_id, timestamp) {future} ORDER BY 1"
        for position, text in self.select(query, {"first": first}):
            number, line = divmod(position, _TABLE_LINES)
            name = self.log_report.tables[number].source.name
            self.log_report.reject(name, BadRow(line, cause, text), is_excused=True)
        self.execute(f"DELETE {future}", {"first": first})
        self.log_report.check()

    def _deduplicate(self) -> None:
        """Keep only the latest of the rows with one user and event id: it corrects the others."""
        (keys := self._database.execute(_KEYS).fetchnumpy()["key"]).sort()  # sooner than by SQL
        if not len(shared := keys[1:][keys[1:] == keys[:-1]]):
            return
        self.execute("CREATE TABLE shared_keys AS FROM shared", shared=pa.table({"key": shared}))
        rivals = self.interactions(_RIVALS, "user_id, event_id, position")
        beaten = (
            position
            for _, rows in itertools.groupby(rivals, lambda row: (row[0].user_id, row[0].event_id))
            for _, position in sorted(rows, key=lambda row: _newest_first(row[0]))[1:]
        )
        gone = pa.table({"position": pa.array(beaten, pa.int64())})
        self.execute("DELETE FROM events WHERE position IN (FROM gone)", gone=gone)

    def _extent(self, users: str = "count(DISTINCT user_id)") -> dict[str, Any]:
        ((events, count, *span),) = self.select(
            f"SELECT count(*), {users}, min(timestamp), max(timestamp) FROM events"
        )
        first, last = (plain_seconds(seconds or 0) for seconds in span)
        return {"events": events, "users": count, "first": first, "last": last}

    def _summarize(self, logged: set[str]) -> Summary:
        extent = self._extent("(SELECT count(*) FROM ids WHERE field = 'user_id')")
        return Summary(
            **extent,
            items=len(logged),
            duplicates=self.log_report.rows - self.log_report.rejected - extent["events"],
            rejected=self.log_report.rejected,
            items_with_metadata=sum(i.has_metadata and i.item_id in logged for i in self.items),
            kinds=dict(self.select(data_warnings.KINDS)),
            unused_columns=self.log_report.unused_columns,
            unused_item_columns=self.items_report.unused_columns if self.items_report else (),
        )


def plain_seconds(seconds: float) -> int | float:
    """Return whole seconds as an integer, so that JSON shows no `.0`."""
    return int(seconds) if seconds == int(seconds) else seconds


@contextmanager
def open_dataset(
    log: Path | Sequence[Path],
    items: Path | Sequence[Path] | None = None,
    *,
    reading: ReadOptions | None = None,
    only_logged_items: bool = False,
    progress: Progress = silent,
) -> Iterator[Dataset]:
    """Read a log and its items into a scratch folder, which is deleted afterwards."""
    logs, catalogues, reading = _paths(log), _paths(items or ()), reading or ReadOptions()
    with tempfile.TemporaryDirectory(prefix="tidemem-") as name:
        scratch = Path(name)
        try:
            with connect(scratch / "log") as database, (scratch / "texts").open("w+b") as file:
                advance = progress("Reading rows", None)
                with closing(Rejects(reading.rejects, [*logs, *catalogues])) as rejects:
                    inputs = _find_inputs(logs, catalogues, reading, rejects, scratch)
                    dataset = Dataset(database, TextStore(file), inputs, only_logged_items, advance)
                for copy in scratch.glob("copy-*"):
                    copy.unlink()
                yield dataset
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise no_room(name, str(error).partition("\n")[0]) from None


def _find_inputs(
    logs: list[Path], items: list[Path], reading: ReadOptions, rejects: Rejects, scratch: Path
) -> _Inputs:
    finder = SourceFinder(scratch, reading.members)
    sorter, sources = TableClassifier(reading, finder.skipped), finder.find(logs)
    reports = [log := FileReport(logs[0], rejects, reading.max_rejects)]
    sources = [queried(sources, reading, log, scratch)] if reading.query else sources
    log.tables = sorter.log(sources, logs)
    if tables := sorter.items(finder.find(items), items, log.tables[0]):
        path = items[0] if items else tables[0].source.origin
        reports.append(FileReport(path, rejects, reading.max_rejects, tables))
        for table, field in itertools.product(log.tables, ITEM_VALUES):
            table.columns.picks.pop(field, None)
    return reading, reports, finder.skipped


def _paths(given: Path | Sequence[Path]) -> list[Path]:
    return [given] if isinstance(given, Path) else list(given)


def _newest_first(row: Interaction) -> tuple[float, str, int, str]:
    """Return a sort key. Content settles a tie, since a file's rows may come in any order."""
    return (-row.timestamp, row.item_id, Event.of(row).digest, row.kind or "")

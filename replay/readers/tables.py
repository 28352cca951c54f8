"""Decides which of the user's tables are the log, and which are its items."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa

from tidemem.replay.readers.batches import BadRow, Cells, RowBatch
from tidemem.replay.readers.columns import ITEMS, LOG, OWN, Columns, MissingColumnsError, Role
from tidemem.replay.readers.formats import Scan, open_scan
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.sources import EmptyError, NoTableError, TableSource, readable
from tidemem.schemas.errors import InputError
from tidemem.schemas.parsing import Fields

_SAMPLE_ROWS = 100


@dataclass(frozen=True, slots=True, eq=False)
class InputTable:
    """One table in the user's files, with its columns matched to fields."""

    source: TableSource
    role: Role
    columns: Columns
    sample: list[Fields]  # its first rows
    scan: Scan

    def batches(self) -> Iterator[RowBatch]:
        """Yield the rows. Those of a log may have only the columns that hold its fields."""
        wanted = None
        if self.role is LOG and "attributes" not in self.columns.found:
            with suppress(pa.ArrowException, OverflowError, UnicodeError):  # of mixed types
                cells = {n: [row.get(n) for row in self.sample] for n in self.columns.used}
                wanted = pa.table(cells).schema
        with readable(self.source.name):
            yield from self.scan(wanted)

    def cells(self, batch: RowBatch, field: str) -> Cells:
        return batch.cells(self.columns.picks.get(field, []))


class TableClassifier:
    """Sorts sources into tables, and adds to `skipped` the reason for each that is neither."""

    def __init__(self, reading: ReadOptions, skipped: dict[str, str]) -> None:
        self._reading, self._skipped = reading, skipped
        self._refusals: dict[TableSource, NoTableError] = {}
        self._open = cache(lambda source: _open(source, reading))

    def log(self, sources: Sequence[TableSource], paths: Sequence[Path]) -> list[InputTable]:
        tables = self._tables(sources, paths, LOG, self._as_log)
        main = [table for table in tables if not table.columns.layout.is_side] or tables
        for table in (table for table in tables if table not in main):
            self._skipped[table.source.name] = "tips or tags, beside the reviews"
        return main

    def items(
        self, sources: Sequence[TableSource], paths: Sequence[Path], log: InputTable
    ) -> list[InputTable]:
        """Return the tables of items. With no paths, they are those that lay with the log."""
        key = log.columns.read_from("item_id")[0]
        beside = [s for s, why in self._refusals.items() if isinstance(why, MissingColumnsError)]
        sources = sources if paths else beside
        return self._tables(sources, paths, ITEMS, lambda s: self._as_items(s, key, bool(paths)))

    def _tables(
        self,
        sources: Sequence[TableSource],
        paths: Sequence[Path],
        role: Role,
        table_of: Callable[[TableSource], InputTable],
    ) -> list[InputTable]:
        tables = []
        if is_alone := len(sources) == 1 and bool(paths):  # an archive of one file is that file
            sources[0].is_member = False
        for source in sources:
            try:
                tables.append(table_of(source))
                self._skipped.pop(source.name, None)
            except NoTableError as error:
                is_empty = isinstance(error, EmptyError)
                may_be_items = role is LOG and isinstance(error, MissingColumnsError)
                if is_alone or not (source.is_member or is_empty or may_be_items):
                    raise self._refusals.get(source, error) from None
                why = "not a log" if role is LOG else "neither a log nor items"
                self._skipped[source.name] = "empty" if is_empty else why
                self._refusals[source] = error
        if paths and not tables:
            refusals = (self._refusals[source] for source in sources)
            why = str(next((e for e in refusals if not isinstance(e, EmptyError)), ""))
            chosen = " that --member matches" if self._reading.members else ""
            names = ", ".join(map(str, paths))
            raise InputError(f"{names} holds no {role.name}{chosen}. {why}".rstrip())
        named = self._reading.columns if role is LOG else self._reading.item_columns
        if named and not any(table.columns.is_as_flagged for table in tables):
            raise InputError(f"{role.flag} names columns that none of the files has")
        return tables

    def _as_log(self, source: TableSource) -> InputTable:
        sample, scan = self._open(source)
        try:
            columns = Columns(LOG, source, sample).matched(self._reading.columns)
        except MissingColumnsError as error:
            if not source.is_member and "user_id" in error.found:
                raise InputError(str(error)) from None
            # Nearly a log, it may be a broken part of this one. InstructRec's reviews are not.
            if {"user_id", "item_id"} <= error.found and not source.name.endswith(".text"):
                raise InputError(f"{error} To leave it out, choose files with --member.") from None
            raise
        return InputTable(source, LOG, columns, sample, scan)

    def _as_items(self, source: TableSource, key: str, is_under_flag: bool) -> InputTable:
        sample, scan = self._open(source)
        of_log, is_named = _fields_of_log(source, sample), is_under_flag and not source.is_member
        if not is_named and ("user_id" in of_log or {"timestamp", "text"} <= of_log):
            raise NoTableError(f"{source.name} holds interactions")
        columns = Columns(ITEMS, source, sample).matched(self._reading.item_columns, key)
        if not is_named and not {"title", "brand", "categories", "description"} & {*columns.found}:
            raise NoTableError(f"{source.name} describes no items")
        # One table may serve as both log and items, if it carries the items' own columns.
        is_both = OWN in of_log and {"title", "categories"} & {*columns.found}
        if {*LOG.required} <= of_log and not is_both:
            raise InputError(f"{source.name} holds interactions; --items takes the file of items")
        if "user_id" not in of_log and "attributes" not in self._reading.item_columns:
            columns.take_others_as_attributes()
        return InputTable(source, ITEMS, columns, sample, scan)


def _fields_of_log(source: TableSource, sample: list[Fields]) -> set[str]:
    """Return the log's fields that a table has, and its layout's name if it has all."""
    try:
        columns = Columns(LOG, source, sample).matched({})
    except InputError as error:
        return error.found if isinstance(error, MissingColumnsError) else set()
    return {*columns.found, columns.layout.name}


def _open(source: TableSource, reading: ReadOptions) -> tuple[list[Fields], Scan]:
    """Return the source's first rows and its reader, unless it begins with nothing but bad rows."""
    scan, bad_rows = open_scan(source, reading), list[BadRow]()
    with closing(scan(None)) as batches, readable(source.name):
        for batch in batches:
            if len(batch.lines):
                return list(batch.fields(range(min(len(batch.lines), _SAMPLE_ROWS)))), scan
            if len(bad_rows := [*bad_rows, *batch.bad_rows]) >= _SAMPLE_ROWS:
                break
    if not bad_rows:
        raise EmptyError(f"{source.name} has no rows")
    refusal = NoTableError if source.form.startswith("text") else InputError  # text may be prose
    line, cause, _ = bad_rows[0]
    raise refusal(f"{source.name} has no usable row. The first, on line {line}: {cause}")

"""Reads a column of times, whose unit and order of day and month the whole column may show."""

import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidemem.replay.readers.batches import (
    Cells,
    Errors,
    RowBatch,
    is_text,
    parsed,
    values_of,
    where,
)
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.scratch import cursor
from tidemem.replay.readers.tables import InputTable
from tidemem.schemas import dates
from tidemem.schemas.dates import ORDERS, UNORDERED, Order, date_readings, parse_date
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.names import NO_ID, fold
from tidemem.schemas.parsing import (
    EARLY_SECONDS,
    MILLISECONDS_FROM,
    PER_SECOND,
    fine_unit,
    parse_number,
    parse_time,
)

_Orders = dict[str, Order]  # by the separator of a date's parts

_SERIAL_DAYS = range(25_569, 73_051)  # a spreadsheet's days, from 1970 to 2100
_SERIAL_ZERO, _EPOCH = map(datetime.fromisoformat, ("1899-12-30", "1970-01-01"))
_COMPACT = re.compile(r"((?:19[7-9]|20\d)\d(?:0[1-9]|1[0-2])[0-3]\d)(\d{4}|\d{6})?(?:\.0)?")
_DATE_CELL = re.compile(r"\d{4}-\d\d-\d\d(T[\d:.]+)?")
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+1\d")
_QUARTER_HOUR = 900 * 10**6  # clocks change only on one
_PATTERNS = 4  # the most that DuckDB tries on a column


def with_times(
    tables: Sequence[InputTable], reading: ReadOptions
) -> list[tuple[InputTable, "TimeParser"]]:
    """Pair each table with the reader of its times. What is ambiguous is refused at once."""
    of_all = cache(lambda: _orders_shown("", tables))
    return [(table, TimeParser(table, reading, of_all)) for table in tables]


class TimeParser:
    """Reads one table's times as Unix seconds. `of_all` gives the orders that all tables show."""

    def __init__(
        self, table: InputTable, reading: ReadOptions, of_all: Callable[[], _Orders]
    ) -> None:
        self._source, self._field = table.source, table.role.time_field
        self._zone = reading.timezone
        self._column = " + ".join(table.columns.read_from(self._field))
        self._place = f"{table.source.name}: the column {self._column!r}"
        first_rows = RowBatch(np.arange(len(table.sample)), table.sample)
        sample = values_of(table.cells(first_rows, self._field))
        order = next((order for order in ORDERS if order == reading.date_format), None)
        self._orders: _Orders = dict.fromkeys("./-", order) if order else {}
        self._format = None if order else reading.date_format
        if self._field != "timestamp":  # the flag is for the log, and may not fit its items
            parsed(sample, self._read, pa.float64(), misfits := Errors())
            self._orders, self._format = ({}, None) if misfits else (self._orders, self._format)
        texts = [value.strip() for value in sample if isinstance(value, str)]
        if not (self._format or self._orders) and any(map(UNORDERED.match, texts)):
            self._orders = _orders_shown(self._place, [table], of_all)
        whole = (v for batch in table.batches() for v in values_of(table.cells(batch, self._field)))
        self._format = self._format or _number_format(self._place, sample, whole)
        patterns = (dates.date_pattern(t, self._order(t)) for t in texts if not self._format)
        self._patterns = [*filter(None, dict.fromkeys(patterns))][:_PATTERNS]
        self._describe(sample)

    def seconds(self, cells: Cells, errors: Errors) -> pa.Array:
        """Return the times. Those in a usual form are read together, and the rest one by one."""
        if isinstance(cells, pa.FloatArray):
            cause = "is of 32-bit or 16-bit floats, which are too coarse for Unix time"
            raise InputError(f"{self._place} {cause}; export it as int64 or double")
        if isinstance(cells, pa.TimestampArray):
            known = self._from_micros(cells.cast(pa.int64()), has_zone=cells.type.tz is not None)
        elif is_text(cells) and self._patterns:
            known = pc.coalesce(*self._from_dates(cells))
        elif is_text(cells) or isinstance(cells, pa.IntegerArray | pa.DoubleArray):
            known = self._from_numbers(cells)
        else:
            return parsed(cells, self._read, pa.float64(), errors)
        is_in_range = pc.and_(pc.greater(known, 0), pc.less(known, MILLISECONDS_FROM))
        return parsed(cells, self._read, pa.float64(), errors, where(is_in_range, known))

    def _describe(self, sample: list[object]) -> None:
        if self._source.is_sheet and self._orders and any(parse_date(str(v)) for v in sample):
            self._source.warnings["dates"] = (
                f"{self._place} has both date cells and dates as text. A spreadsheet does that to "
                "dates from another locale, and swaps the day and month of those that it converts."
            )
        numbers = [number for number in map(parse_number, sample) if number is not None]
        is_early = self._format is None and numbers and max(numbers) < EARLY_SECONDS
        if is_early and fold(self._column) not in ("timestamp", "updatedat"):
            self._source.warnings["early"] = (
                f"{self._place} was taken for the time, but its numbers fall in the early 1970s. "
                "If they are durations, name the right column with --columns."
            )
        zone = self._zone is not UTC and self._column and f"in {self._zone} unless they name a zone"
        if said := [part for part in (*{*self._orders.values()}, self._format, zone) if part]:
            self._source.notes["times"] = f"times {', '.join(said)}"

    def _from_numbers(self, cells: pa.Array) -> pa.Array:
        if is_text(cells) and pc.ascii_is_decimal(cells).false_count:
            cells = where(pc.match_substring_regex(cells, r"^\d+(\.\d+)?$"), cells)
        numbers = cells.cast(pa.float64(), safe=False)
        if self._format == "microseconds":
            is_exact = pc.and_(pc.greater_equal(numbers, 1e14), pc.less(numbers, 2.0**53))
            return where(is_exact, pc.divide(numbers, 1e6))
        if self._format not in (None, "unix"):
            return pa.nulls(len(cells), pa.float64())
        return pc.if_else(pc.less(numbers, MILLISECONDS_FROM), numbers, pc.divide(numbers, 1e3))

    def _from_dates(self, cells: pa.Array) -> Iterator[pa.Array]:
        """Yield the seconds that DuckDB reads by each pattern, with nulls where it does not fit."""
        # A pattern has no quote, and nothing of the text but its punctuation.
        each = ", ".join(f"epoch_us(try_strptime(text, '{pattern}'))" for pattern in self._patterns)
        with cursor() as database:
            found = database.from_arrow(pa.table({"text": cells})).select(each).to_arrow_table()
        for pattern, micros in zip(self._patterns, found.columns, strict=True):
            has_zone = "%z" in pattern or pattern.endswith(dates.IN_UTC)
            yield self._from_micros(micros.combine_chunks(), has_zone=has_zone)

    def _from_micros(self, micros: pa.Array, *, has_zone: bool) -> pa.Array:
        """Return seconds from microseconds, which are on the zone's clock if they name none."""

        def offset(quarter: int | None) -> timedelta | None:
            with suppress(OverflowError):
                return self._in_zone(_EPOCH + timedelta(microseconds=quarter or 0)).utcoffset()
            return None

        if not has_zone and self._zone is not UTC:
            quarters = pc.multiply(pc.divide(micros, _QUARTER_HOUR), _QUARTER_HOUR)
            offsets = parsed(quarters, offset, pa.duration("us"), {})
            micros = pc.subtract(micros, offsets.cast(pa.int64()))
        return pc.divide(micros.cast(pa.float64(), safe=False), 1e6)

    def _in_zone(self, moment: datetime) -> datetime:
        moment = moment.replace(tzinfo=self._zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            self._source.warnings.setdefault(
                "clocks",
                f"{self._source.name}: clocks in {self._zone} change at {moment:%Y-%m-%d %H:%M}. "
                "Times that come twice or never were read by the offset before the change.",
            )
        return moment

    def _read(self, value: object) -> float | None:
        if value is None or str(value).strip() in NO_ID:
            return parse_time(None, self._field) if self._field == "timestamp" else None
        moment = value if isinstance(value, date) else self._by_format(value)
        if type(moment) is date:
            moment = datetime.fromisoformat(moment.isoformat())
        if isinstance(moment, datetime) and not moment.tzinfo:
            moment = self._in_zone(moment)
        return parse_time(moment, self._field)

    def _by_format(self, value: object) -> object:
        """Return the date or seconds that the value means in this column, or else the value."""
        form, number = self._format, parse_number(value)
        text = str(value).strip() if isinstance(value, str | int | float | Decimal) else ""
        with suppress(ValueError, ArithmeticError):
            if form and "%" in form:
                is_cell = self._source.is_sheet and _DATE_CELL.fullmatch(text)
                return parse_date(text) if is_cell else datetime.strptime(text, form)  # noqa: DTZ007
            if number is None:
                moment = parse_date(text, order := self._order(text))
                if moment or not (order and date_readings(text)):
                    return moment or value
                form = order
            elif form in (None, "unix"):
                return value
            elif form == "excel" and _is_serial(number):
                return _SERIAL_ZERO + timedelta(seconds=round(number * 86_400))
            elif form in PER_SECOND and fine_unit(number) == form:
                return float(Decimal(text) / PER_SECOND[form])
            elif form == "YYYYMMDD" and (compact := _COMPACT.fullmatch(text)):
                return datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}")
        raise RecordError(f"{self._column} is {reprlib.repr(value)}; expected a time as {form}")

    def _order(self, text: str) -> Order | None:
        return self._orders.get(day[1]) if (day := UNORDERED.match(text)) else None


def _orders_shown(
    place: str, tables: Iterable[InputTable], otherwise: Callable[[], _Orders] | None = None
) -> _Orders:
    """Return the one order that fits the dates. If several do, `otherwise` may settle it."""
    days, possible, narrowed_by = _days(tables), dict[str, set[Order]](), dict[str, str]()
    for (day, mark), example in days.items():
        before = possible.setdefault(mark, set(ORDERS))
        if not (left := before.intersection(date_readings(day) or before)):
            raise InputError(
                f"{place} mixes orders of day and month: {narrowed_by[mark]}, but {example}. "
                "Mend it, or give --date-format day-first or month-first to reject the others."
            )
        if left != before:
            possible[mark], narrowed_by[mark] = left, example
    for (day, mark), example in days.items():
        if len({at for order, at in date_readings(day).items() if order in possible[mark]}) > 1:
            with suppress(InputError):
                if otherwise:
                    return otherwise()
            choices = " or ".join(f"--date-format {o}" for o in ORDERS if o in possible[mark])
            raise InputError(
                f"{place} has dates such as {example}, and none shows which part is the day and "
                f"which the month. Give {choices}."
            )
    return {mark: min(left) for mark, left in possible.items()}


def _days(tables: Iterable[InputTable]) -> dict[tuple[str, str], str]:
    """Return each distinct day whose order is open, with its separator, and where it first is."""
    found: dict[tuple[str, str], str] = {}
    for table, batch in ((each, batch) for each in tables for batch in each.batches()):
        if not is_text(cells := table.cells(batch, table.role.time_field)):
            cells = pa.array([ascii(value).strip("'") for value in values_of(cells)], pa.string())
        starts = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(cells), 0, len("01. 02. 2024"))
        days = starts.fill_null("").dictionary_encode()
        _, firsts = np.unique(days.indices.to_numpy(), return_index=True)
        for text, at in zip(days.dictionary.to_pylist(), firsts, strict=True):
            if day := UNORDERED.match(text):
                found.setdefault((day[0], day[1]), f"{day[0]!r} on line {batch.lines[at]}")
    return found


def _number_format(place: str, sample: list[object], whole: Iterable[object]) -> str | None:
    """Return what most of the numbers plainly are, if not Unix seconds or milliseconds."""
    numbers = [(str(value), n) for value in sample if (n := parse_number(value)) is not None]

    def mostly(found: Iterable[object]) -> bool:
        verdicts = [*map(bool, found)]
        return sum(verdicts) > 0.8 * len(verdicts)

    if mostly(_ROUNDED.fullmatch(text) for text, _ in numbers):
        raise InputError(
            f"{place} has times such as {numbers[0][0]}, which a spreadsheet has rounded. Export "
            "them with all their digits, or give --date-format unix to take them as they are."
        )
    everywhere = (_is_serial(number) for number in map(parse_number, whole) if number is not None)
    if mostly(_is_serial(number) for _, number in numbers) and mostly(everywhere):
        raise InputError(
            f"{place} has numbers such as {numbers[0][0]}, which could be a spreadsheet's "
            "serial dates or seconds. Give --date-format excel or --date-format unix."
        )
    if mostly(_COMPACT.fullmatch(text) for text, _ in numbers):
        return "YYYYMMDD"
    return next((u for u in PER_SECOND if mostly(fine_unit(n) == u for _, n in numbers)), None)


def _is_serial(number: float) -> bool:
    return _SERIAL_DAYS.start <= number < _SERIAL_DAYS.stop

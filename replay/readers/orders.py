"""The order of day and month in dates such as 01/02/2024, as a whole column shows it."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidemem.replay.readers.cells import is_text, picked, values_of
from tidemem.replay.readers.files import read_batches
from tidemem.replay.readers.reading import Reading
from tidemem.replay.readers.tables import Table
from tidemem.schemas.dates import ORDERS, UNORDERED, Order, date_readings
from tidemem.schemas.errors import InputError

Orders = dict[str, Order]  # by the separator of a date's parts

_LONGEST_DAY = len("01. 02. 2024")


class UnsettledError(InputError):
    """No date in the column shows its order."""


def orders_shown(place: str, tables: Iterable[Table], reading: Reading, beside: Orders) -> Orders:
    """Return the one order that fits the dates. `beside` has those of the log's other files."""
    possible: dict[str, set[Order]] = {}
    narrowed_by: dict[str, str] = {}
    doubtful: dict[tuple[str, Order, Order], str] = {}  # a date that the two orders read apart
    for line, separator, day in _days(tables, reading):
        if not (readings := date_readings(day)):
            continue  # it is rejected when its row is read
        example, before = f"{day!r} on line {line}", possible.setdefault(separator, set(ORDERS))
        if not (left := before.intersection(readings)):
            raise InputError(
                f"{place} mixes orders of day and month: {narrowed_by[separator]}, but {example}. "
                "Mend it, or give --date-format day-first or month-first to reject the others."
            )
        if left != before:
            possible[separator], narrowed_by[separator] = left, example
        for one, other in ((a, b) for a in left for b in left if readings[a] < readings[b]):
            doubtful.setdefault((separator, one, other), example)
    for separator, order in beside.items():
        if order in possible.get(separator, ()):
            possible[separator] = {order}
    for (separator, *rivals), example in doubtful.items():
        if possible[separator].issuperset(rivals):
            choices = " or ".join(f"--date-format {o}" for o in ORDERS if o in possible[separator])
            raise UnsettledError(
                f"{place} has dates such as {example}, and none shows which part is the day and "
                f"which the month. Give {choices}."
            )
    return {separator: min(left) for separator, left in possible.items()}


def _days(tables: Iterable[Table], reading: Reading) -> Iterator[tuple[int, str, str]]:
    """Yield each distinct day whose order is open, with its first line and its separator."""
    seen = set()
    for table in tables:
        for batch in read_batches(table.source, reading):
            cells = picked(batch, table.columns.picks[table.role.time_field])
            if not is_text(cells):
                cells = pa.array(
                    [ascii(value).strip("'") for value in values_of(cells)], pa.string()
                )
            starts = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(cells), 0, _LONGEST_DAY)
            days = pc.list_element(
                pc.split_pattern(starts.fill_null(""), ":"), 0
            ).dictionary_encode()
            _, firsts = np.unique(days.indices.to_numpy(), return_index=True)
            for text, at in zip(days.dictionary.to_pylist(), firsts, strict=True):
                if (day := UNORDERED.match(text)) and day[0] not in seen:
                    seen.add(day[0])
                    yield int(batch.lines[at]), day[1], day[0]

"""A batch of a table's rows, and how a rule for one value is applied to a whole column."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tidemem.schemas.errors import NoIdError, RecordError
from tidemem.schemas.parsing import Fields

Cells = Any  # a column: an Arrow array, or a list where the values have no one plain type
Errors = dict[int, RecordError]  # by the row's place in its batch
# The columns that may hold a field, of which the first with a value counts. A list is joined.
Pick = list[str | list[str]]

_ROWS_AT_ONCE = 256
_PLAIN = (pa.NumericArray, pa.StringArray, pa.BooleanArray, pa.NullArray)


class BadRow(NamedTuple):
    line: int  # from 1; in Parquet, a workbook or a JSON array, the row's number
    cause: str
    text: str  # as the file has it


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of a table, each with its line, and the bad rows that lay among them."""

    lines: NDArray[np.int64]
    rows: pa.Table | Sequence[Fields]
    text_of: Callable[[int], str] = lambda at: ""
    bad_rows: Sequence[BadRow] = ()

    def fields(self, places: Sequence[int] | None = None) -> Iterator[Fields]:
        """Yield the rows at the places, or all the rows, as mappings."""
        if isinstance(self.rows, pa.Table):
            rows = self.rows if places is None else self.rows.take(np.array(places, np.int64))
            return (row for part in rows.to_batches(_ROWS_AT_ONCE) for row in part.to_pylist())
        return iter(self.rows) if places is None else (self.rows[at] for at in places)

    def cells(self, pick: Pick) -> Cells:
        """Return the first of the pick's columns that has any value in this batch."""
        for names in ([part] if isinstance(part, str) else part for part in pick):
            columns = (self._column(name) for name in names if name in self._names)
            if parts := [cells for cells in columns if not is_absent(cells)]:
                return parts[0] if len(parts) == 1 else _joined_columns(parts)
        return pa.nulls(len(self.lines))

    @cached_property
    def _names(self) -> set[str]:
        rows = self.rows
        return set(rows.column_names) if isinstance(rows, pa.Table) else set().union(*rows)

    def _column(self, name: str) -> Cells:
        if isinstance(self.rows, pa.Table):
            cells = self.rows[self.rows.schema.get_all_field_indices(name)[-1]].combine_chunks()
            return cells if isinstance(cells, _PLAIN) else cells.to_pylist()
        values = [row.get(name) for row in self.rows]
        if set(map(type, values)) - {type(None)} in ({str}, {int}, {float}, set()):
            with suppress(OverflowError, UnicodeError):
                return pa.array(values)
        return values


def is_absent(cells: Cells) -> bool:
    return isinstance(cells, pa.Array) and cells.null_count == len(cells)


def is_text(cells: Cells) -> bool:
    return isinstance(cells, pa.StringArray)


def values_of(cells: Cells) -> list[Any]:
    return cells if isinstance(cells, list) else list(cells.to_pylist())


def joined(values: Iterable[object]) -> str:
    return " ".join(str(value) for value in values if value is not None)


def _joined_columns(parts: list[Cells]) -> Cells:
    if not all(map(is_text, parts)):
        return [*map(joined, zip(*map(values_of, parts), strict=True))]
    texts = (pc.utf8_trim_whitespace(cells).fill_null("") for cells in parts)
    return reduce(lambda a, b: pc.utf8_trim(pc.binary_join_element_wise(a, b, " "), " "), texts)


def where(is_kept: pa.Array, values: pa.Array) -> pa.Array:
    """Return the values, with nulls for those that are not kept."""
    return values if is_kept.true_count == len(values) else pc.if_else(is_kept, values, None)


def parsed(
    cells: Cells,
    parse: Callable[[Any], object],
    kind: pa.DataType,
    errors: Errors,
    known: pa.Array | None = None,
) -> pa.Array:
    """Call `parse` once for each distinct value, and add each row's first error to `errors`.

    `known` has the results that were found for the whole column at once, and nulls elsewhere.
    """
    places = np.arange(len(cells))
    if known is not None:
        if not known.null_count:
            return known
        cells = cells.take(places := np.flatnonzero(known.is_null().to_numpy(False)))
    if isinstance(cells, list):
        distinct, indices = cells, np.arange(len(cells))
    elif is_absent(cells):
        distinct, indices = [None], np.zeros(len(cells), np.int32)
    else:
        encoded = cells.dictionary_encode("encode")
        distinct, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    results: list[object] = [None] * len(distinct)
    failures = {}
    for at, value in enumerate(distinct):
        try:
            results[at] = parse(value)
        except RecordError as failure:
            failures[at] = failure.with_traceback(None)
    for at in np.flatnonzero(np.isin(indices, [*failures])).tolist() if failures else ():
        row, error = int(places[at]), failures[indices[at]]
        # A guest's row is excused only if it has no other fault.
        if row not in errors or (type(errors[row]), type(error)) == (NoIdError, RecordError):
            errors[row] = error
    values = pa.array(results, kind)
    found = pa.nulls(len(cells), kind) if is_absent(values) else values.take(indices)
    return found if known is None else pc.replace_with_mask(known, known.is_null(), found)

"""Columns parsed by the rules for single values, at the speed of Arrow."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidemem.replay.readers.layouts import Pick
from tidemem.replay.readers.rows import Batch, Cells
from tidemem.schemas.errors import NoIdError, RecordError
from tidemem.schemas.literals import written_list

Errors = dict[int, RecordError]  # by the row's place in its batch


def picked(batch: Batch, pick: Pick) -> Cells:
    """Return a field's cells: the first of its columns that has any. Parts are joined."""
    for part in pick:
        cells = batch.column(part) if isinstance(part, str) else _joined([*map(batch.column, part)])
        if not is_absent(cells):
            return cells
    return pa.nulls(len(batch.lines))


def as_written(cell: object) -> object:
    """Return the cell, as a list if pandas wrote one of texts there."""
    values = written_list(cell) if isinstance(cell, str) else None
    is_list = values is not None and all(isinstance(value, str | list) for value in values)
    return values if is_list else cell


def is_absent(cells: Cells) -> bool:
    return isinstance(cells, pa.Array) and cells.null_count == len(cells)


def is_text(cells: Cells) -> bool:
    return isinstance(cells, pa.StringArray)


def values_of(cells: Cells) -> list[object]:
    return cells if isinstance(cells, list) else list(cells.to_pylist())


def parsed(
    cells: Cells,
    parse: Callable[[object], object],
    kind: pa.DataType,
    errors: Errors,
    plain: pa.Array | None = None,
) -> pa.Array:
    """Parse each distinct value once, and add each row's first error to `errors`.

    `plain` has the results that need no rule, and nulls elsewhere.
    """
    places = np.arange(len(cells))
    if plain is not None:
        if not plain.null_count:
            return plain
        places = np.flatnonzero(plain.is_null().to_numpy(False))
        cells = cells.take(places)
    if isinstance(cells, list):
        distinct, indices = cells, np.arange(len(cells))
    elif is_absent(cells):
        distinct, indices = [None], np.zeros(len(cells), np.int32)
    else:
        encoded = cells.dictionary_encode("encode")
        distinct, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    results: list[object] = []
    failures = {}
    for at, value in enumerate(distinct):
        try:
            results.append(parse(value))
        except RecordError as failure:
            results.append(None)
            failures[at] = failure.with_traceback(None)
    for at in np.flatnonzero(np.isin(indices, [*failures])).tolist() if failures else ():
        row, error = int(places[at]), failures[indices[at]]
        # A guest's row is sound only if it has no other fault.
        if row not in errors or (type(errors[row]), type(error)) == (NoIdError, RecordError):
            errors[row] = error
    found = pa.array(results, kind).take(indices)
    return found if plain is None else pc.replace_with_mask(plain, plain.is_null(), found)


def where(is_kept: pa.Array, values: pa.Array) -> pa.Array:
    """Return the values, with nulls for those that are not kept."""
    return values if is_kept.true_count == len(values) else pc.if_else(is_kept, values, None)


def _joined(parts: list[Cells]) -> Cells:
    parts = [cells for cells in parts if not is_absent(cells)] or parts[:1]
    if len(parts) > 1 and all(map(is_text, parts)):
        texts = (pc.utf8_trim_whitespace(cells).fill_null("") for cells in parts)
        return reduce(lambda a, b: pc.utf8_trim(pc.binary_join_element_wise(a, b, " "), " "), texts)
    rows = zip(*map(values_of, parts), strict=True)
    return parts[0] if len(parts) == 1 else [joined(row) for row in rows]


def joined(values: tuple[object, ...] | list[object]) -> str:
    return " ".join(str(value) for value in values if value is not None)

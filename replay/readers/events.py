"""Reads a log's rows as events, a column at a time, by the rules of `parse_interaction`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_digest

from tidemem.replay.readers.batches import (
    Cells,
    Errors,
    RowBatch,
    is_absent,
    is_text,
    parsed,
    where,
)
from tidemem.replay.readers.reports import FileReport
from tidemem.replay.readers.sources import readable
from tidemem.replay.readers.tables import InputTable
from tidemem.replay.readers.times import TimeParser
from tidemem.schemas import parsing
from tidemem.schemas.errors import RecordError
from tidemem.schemas.limits import ID_CHARACTERS, TEXT_CHARACTERS
from tidemem.schemas.names import NO_ID, NO_TEXT
from tidemem.schemas.wire import PURCHASE

_STRING, _FLOAT, _BOOL = pa.string(), pa.float64(), pa.bool_()
_EXACT_FLOAT32 = 2**24


def read_events(
    table: InputTable, times: TimeParser, report: FileReport
) -> Iterator[tuple[RowBatch, pa.Table]]:
    """Yield each batch and its usable events, each with its `place` in the batch."""
    with readable(name := table.source.name):
        for batch in table.batches():
            events, errors, lost = _events(batch, table, times)
            report.count(name, batch, errors)
            for field, causes in lost.items():
                for at in sorted(causes.keys() - errors.keys()):
                    report.lose(name, batch.lines[at], field, causes[at])
            events = events.append_column("place", [places := np.arange(len(events))])
            yield batch, events.take(np.delete(places, [*errors])) if errors else events


def _events(
    batch: RowBatch, table: InputTable, times: TimeParser
) -> tuple[pa.Table, Errors, dict[str, Errors]]:
    """Return each row's event, the errors that cost a row, and those that cost only a field."""
    cells = partial(table.cells, batch)
    errors: Errors = {}
    lost: dict[str, Errors] = {"rating": {}, "value": {}}
    users, items, given = (_ids(cells(f), f, errors) for f in ("user_id", "item_id", "event_id"))
    seconds = times.seconds(cells("timestamp"), errors)
    ratings = pc.coalesce(
        parsed(cells("rating"), parsing.parse_rating, _FLOAT, lost["rating"]),
        parsed(cells("thumb"), parsing.parse_thumb, _FLOAT, lost["rating"]),
    )
    kinds = parsed(cells("kind"), parsing.parse_kind, _STRING, errors)
    for field, kind, means_it in (
        ("label", table.columns.layout.unchosen, parsing.is_unchosen),
        ("quantity", "cancel", parsing.is_negative),
    ):
        if not is_absent(column := cells(field)):
            is_choice = pc.equal(kinds, PURCHASE).fill_null(True)
            says_so = parsed(column, means_it, _BOOL, errors)
            kinds = pc.if_else(pc.and_(is_choice, says_so), kind, kinds)
    if given.null_count:
        derived = derived_ids(users, items, seconds, kinds)
        given = derived if is_absent(given) else pc.coalesce(given, derived)
    events = {"user_id": users, "item_id": items, "timestamp": seconds, "event_id": given}
    events |= {"rating": ratings, "kind": kinds, "text": _texts(cells("text"), errors)}
    events["list_id"] = _ids(cells("list_id"), "list_id", errors)
    events["value"] = parsed(cells("value"), parsing.parse_revenue, _FLOAT, lost["value"])
    return pa.table(events), errors, lost


def derived_ids(users: pa.Array, items: pa.Array, seconds: pa.Array, kinds: pa.Array) -> pa.Array:
    """Return `derived_id` of each row, by writing the JSON that it hashes for all rows at once."""
    users, items, seconds = users.fill_null(""), items.fill_null(""), seconds.fill_null(0)
    if any(map(_needs_escapes, (users, items, kinds))):
        columns = (column.to_pylist() for column in (users, items, seconds, kinds))
        return pa.array(map(parsing.derived_id, *columns), _STRING)
    micros = pc.cast(np.rint(seconds.to_numpy() * 1e6).astype(np.int64), _STRING)
    end = "]"
    if not is_absent(kinds):
        end = pc.binary_join_element_wise(',"', kinds, '"]', "")
        end = pc.if_else(pc.equal(kinds, PURCHASE), "]", end).fill_null("]")
    keys = pc.binary_join_element_wise('["', users, '","', items, '",', micros, end, "")
    digits = b"".join(map(xxh3_64_digest, keys.view(pa.binary()).to_numpy(False))).hex().encode()
    bounds = np.arange(0, len(digits) + 1, 16, dtype=np.int32)
    return pa.StringArray.from_buffers(len(keys), pa.py_buffer(bounds), pa.py_buffer(digits))


def _needs_escapes(texts: pa.Array) -> bool:
    if is_absent(texts):  # Arrow fills its buffer with zeros
        return False
    codes = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    return bool(((codes < ord(" ")) | (codes == ord('"')) | (codes == ord("\\"))).any())


def _ids(cells: Cells, field: str, errors: Errors) -> pa.Array:
    parse = parsing.parse_real_id if field in ("user_id", "item_id") else parsing.parse_optional_id
    plain, is_coarse = None, isinstance(cells, pa.FloatArray)
    if is_text(cells):
        plain = _plain(cells, pc.utf8_trim_whitespace(cells), NO_ID, ID_CHARACTERS)
    elif isinstance(cells, pa.IntegerArray):
        plain = cells.cast(_STRING)

    def checked(value: object) -> str | None:
        if is_coarse and isinstance(value, float) and abs(value) >= _EXACT_FLOAT32:
            raise RecordError(f"{field} is a 32-bit float that has lost digits; export it as text")
        return parsing.check_id(parse(value, field), field)

    return parsed(cells, checked, _STRING, errors, plain)


def _texts(cells: Cells, errors: Errors) -> pa.Array:
    plain = None
    if is_text(cells):
        trimmed = pc.utf8_trim_whitespace(cells)
        plain = _plain(trimmed, trimmed, NO_TEXT, TEXT_CHARACTERS)
        plain = where(pc.invert(pc.starts_with(trimmed, "[")), plain)
    return parsed(cells, _text, _STRING, errors, plain)


def _text(cell: object) -> str | None:
    return parsing.parse_text(parsing.as_written(cell), "text")


def _plain(texts: pa.Array, trimmed: pa.Array, placeholders: set[str], longest: int) -> pa.Array:
    """Return the texts that need no parsing, with nulls for the others."""
    is_placeholder = pc.is_in(trimmed, pa.array(placeholders, _STRING))
    return where(pc.and_not(pc.less_equal(pc.binary_length(texts), longest), is_placeholder), texts)

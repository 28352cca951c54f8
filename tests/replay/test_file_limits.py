"""Past a limit, or given noise, a reader refuses cleanly and in little memory."""

import contextlib
import gzip
import json
import tracemalloc

import pyarrow as pa
import pytest
from awkward import (
    EVENTS,
    HEADER,
    RECORDS,
    ROWS,
    parquet,
    read,
    save,
    tarred,
    text,
    workbook,
    zipped,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from tidemem.replay.readers.formats import open_scan
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.sources import TableSource
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import MIB, ROW_CHARACTERS

JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
ZEROS = b"0" * (4 * MIB)
BOMBS = {
    "gzip": lambda: gzip.compress(ZEROS),
    "zip": lambda: zipped({"log": ZEROS}),
    "tar": lambda: gzip.compress(tarred({"README": ZEROS, "log": text()})),
    "many small ones": lambda: zipped({f"{n}": gzip.compress(ZEROS[:900_000]) for n in range(3)}),
    "xlsx": lambda: zipped({"xl/workbook.xml": ZEROS}),
    "parquet": lambda: parquet(**{name: pa.repeat(1, 200_000) for name in HEADER}),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_is_refused(monkeypatch, bomb):
    monkeypatch.setattr("tidemem.schemas.limits.FREELY_UNPACKED_BYTES", MIB)
    with pytest.raises(InputError, match="unpacks to more than 200 times its size"):
        read(BOMBS[bomb]())


def test_archives_within_archives_have_an_end():
    packed = text()
    for _ in range(6):
        packed = zipped({"inner": packed})
    with pytest.raises(InputError, match="more than 4 deep"):
        read(packed)


OVERSIZED = {
    "the row is too long": lambda: '{"text": "' + "x" * 3 * ROW_CHARACTERS + '"}',
    "too many values": lambda: '{"a": [' + "[]," * 1_000_000 + "[]]}",
    "nested too deeply": lambda: '{"a": ' + "[" * 2000 + "]" * 2000 + "}",
    "text has 1,000,001 characters": lambda: json.dumps(RECORDS[0] | {"text": "x" * 1_000_001}),
    "item_id has 257 characters": lambda: json.dumps(RECORDS[0] | {"item_id": "x" * 257}),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", OVERSIZED)
def test_an_oversized_row_costs_itself_alone_and_little_memory(cause):
    log = ("\n" + JSONL.replace("}\n", "}\n" + OVERSIZED[cause]() + "\n", 1)).encode()
    tracemalloc.start()
    try:
        found = read(log)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    ((line, told),) = found.rejects
    assert (found.events, line) == (EVENTS, 3)
    assert cause in told
    assert peak < 5 * ROW_CHARACTERS


@pytest.mark.parametrize(
    "options",
    [
        {"store_schema": False},
        {"use_dictionary": False, "column_encoding": {"user": "DELTA_BYTE_ARRAY"}},
    ],
    ids=["dictionary", "delta"],
)
def test_parquet_is_read_a_few_long_texts_at_a_time(tmp_path, monkeypatch, options):
    monkeypatch.setattr("tidemem.replay.readers.formats._BATCH_BYTES", MIB)
    log = parquet(
        options, user=["u"] * 200, item=["i"] * 200, ts=range(200), text=["x" * 10**5] * 200
    )
    path = save(tmp_path / "log", log)
    tracemalloc.start()
    try:
        scan = open_scan(TableSource("log", path, path, tmp_path), ReadOptions())
        rows = sum(1 for batch in scan(None) for _ in batch.fields())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows == 200
    assert peak < 8 * MIB  # of the 20 MB that they come to


def test_a_table_has_a_width():
    with pytest.raises(InputError, match="20,000 columns; the limit"):
        read(json.dumps(dict.fromkeys(range(20_000))))


def test_an_array_that_only_opens_is_refused():
    with pytest.raises(InputError, match="never closed"):
        read("[" * 100_000)


def test_a_long_review_is_within_the_limits():
    review = 'é, "[{x' * 40_000
    assert read(json.dumps([RECORDS[0] | {"text": review}])).events[0].text == review


TRICKY = st.text('ab,;\t|"\\[]{}\n é', max_size=8).map(lambda inner: f"a{inner}z")


@settings(max_examples=12)
@given(st.lists(TRICKY, min_size=1, max_size=4), st.sampled_from(",;\t|"), st.integers(1, 40))
def test_any_text_survives_csv_and_an_array_read_in_any_blocks(texts, separator, block):
    quoted = [("u", "i", n, '"' + t.replace('"', '""') + '"') for n, t in enumerate(texts)]
    table = text(quoted, (*HEADER[:3], "text"), separator)
    array = json.dumps(
        [RECORDS[0] | {"timestamp": n, "text": t, "more": [{}]} for n, t in enumerate(texts)]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tidemem.replay.readers.text.BLOCK", block)
        for log in (table, array):
            assert [event.text for event in read(log).events] == texts


SEEDS = [
    text().encode(),
    text(header=(), separator=";").encode("utf-16"),
    JSONL.encode(),
    json.dumps(RECORDS, indent=1).encode(),
    tarred({"log": text()})[:1600],
    parquet(**dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))),
    zipped({"log": text()}),
    workbook(Log=[HEADER, *ROWS]),
]


@pytest.mark.slow
@settings(max_examples=100)
@given(st.integers(0, len(SEEDS) - 1), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=4))
def test_a_mangled_file_is_read_or_refused_and_never_crashes(seed, place, lost, noise):
    whole = SEEDS[seed]
    at = int(place * len(whole))
    with contextlib.suppress(InputError):
        assert 0 < len(read(whole[:at] + noise + whole[at + lost :]).events) <= len(ROWS)

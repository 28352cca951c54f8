"""Reading a million rows, beside DuckDB's own scan of the same file.

    .venv/bin/python benchmarks/speed/reading.py

Ours checks each row, derives its event id, drops duplicates and counts users and items. DuckDB
only reads the file into an Arrow table. Both run on one thread, in turns, timed in CPU time.
"""

import statistics
import tempfile
import time
from pathlib import Path

import duckdb

from tidemem.replay.readers.dataset import open_dataset

ROWS = 1_000_000
ROUNDS = 5
TARGET = 3
LOG = f"""
    CREATE TABLE log AS
    SELECT 'user' || hash(n) % 50000 AS user_id, 'item' || hash(7 * n) % 20000 AS item_id,
        1600000000 + 100 * n AS timestamp, (1 + n % 5)::DOUBLE AS rating
    FROM range({ROWS}) AS numbers(n)"""
DATED = "SELECT * REPLACE (make_timestamp(timestamp * 1000000) AS timestamp) FROM log"
FILES = {
    "CSV": ("log.csv", "FROM log", "FORMAT csv"),
    "gzipped CSV": ("log.csv.gz", "FROM log", "FORMAT csv"),
    "CSV with ISO dates": ("dated.csv", DATED, "FORMAT csv"),
    "CSV with every cell quoted": ("quoted.csv", "FROM log", "FORMAT csv, FORCE_QUOTE *"),
    "JSON Lines": ("log.jsonl", "FROM log", "FORMAT json"),
    "Parquet": ("log.parquet", "FROM log", "FORMAT parquet"),
}


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as folder, connect() as database:
        database.execute(LOG)
        for name, rows, options in FILES.values():
            database.execute(f"COPY ({rows}) TO '{Path(folder, name)}' ({options})")
        return [compared(form, Path(folder, name)) for form, (name, *_) in FILES.items()]


def connect():
    return duckdb.connect(config={"threads": 1}).execute("SET enable_progress_bar = false")


def compared(form, path):
    turns = [(timed(read, path), timed(scan, path)) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    return {
        "what": f"Reading {ROWS:,} rows of {form}, in CPU time",
        "ours": f"{ours:.2f} s",
        "beside": f"DuckDB's scan: {theirs:.2f} s",
        "result": f"{ours / theirs:.1f} times as long",
        "target": f"At most {TARGET}",
        "met": ours <= TARGET * theirs,
    }


def timed(reader, path):
    began = time.process_time()
    assert reader(path) == ROWS
    return time.process_time() - began


def read(path):
    with open_dataset(path) as dataset:
        return dataset.summary.events


def scan(path):
    with connect() as database:
        return database.sql(f"FROM '{path}'").to_arrow_table().num_rows


if __name__ == "__main__":
    for row in measure():
        print(*row.values(), sep=" | ")

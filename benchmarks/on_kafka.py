"""Replay the Beauty log in one process and through Kafka, and compare the two.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/on_kafka.py

The two replays are kept in runs/benchmarks, and are not run again.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))

from broker import Broker, free_port

KEPT = Path("runs/benchmarks")


def tidemem(*words):
    command = [sys.executable, "-m", "tidemem.cli", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def replayed(name, *flags):
    data, run = Path(os.environ["TIDEMEM_DATA"]) / "beauty-2014", KEPT / name
    if not run.exists():
        files = (data / "interactions.parquet", "--items", data / "items.parquet")
        tidemem("replay", *files, "--sample", 5000, "--out", run, *flags)
    return run


def parity(broker):
    runs = [replayed("beauty-embedded"), replayed("beauty-kafka", "--kafka", broker.address)]
    for run in runs:
        results = json.loads((run / "run.json").read_text())
        found = results["systems"]["tidemem"]
        print(
            f"{run.name}: HR@10 {found['hr@10']:.4f} {found['ci95']['hr@10']}, "
            f"NDCG@10 {found['ndcg@10']:.4f}, {results['memory']['notes']:,} notes, "
            f"{results['events_per_second']} events a second"
        )
    for what, query in {
        "histories": "FROM '{}/memory/events.parquet' ORDER BY ALL",
        "edge counts": "SELECT user_id, item_id, count(*) FROM '{}/memory/events.parquet' "
        "GROUP BY ALL ORDER BY ALL",
        "scored events": "SELECT * EXCLUDE (rank) FROM '{}/ranks.parquet' ORDER BY ALL",
    }.items():
        here, there = (duckdb.sql(query.format(run)).fetchall() for run in runs)
        print(f"{what}: {len(here):,} rows, {'equal' if here == there else 'DIFFERENT'}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder), free_port()) as broker:
        parity(broker)

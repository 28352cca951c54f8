"""RUN folders with ranks of a test's choosing, and no memory."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from builders import DAY, START

from tidemem.replay.evaluation.metrics import summarize

STORED = Path(__file__).parent / "cli" / "stored"


def write_run(folder, ranks, events=None, **fields):
    """Event n is on day n; by default it is the only one of user n. `events` has (user, n)."""
    count = len(next(iter(ranks.values())))
    events = [(f"u{n}", n) for n in range(count)] if events is None else events
    rows = [
        (system, f"e{n}", user, f"i{n}", float(START + n * DAY), rank)
        for system, own in ranks.items()
        for (user, n), rank in zip(events, own, strict=True)
    ]
    schema = pq.read_schema(STORED / "run-v3" / "ranks.parquet")
    folder.mkdir(parents=True)
    table = pa.Table.from_pylist(
        [dict(zip(schema.names, row, strict=True)) for row in rows], schema
    )
    pq.write_table(table, folder / "ranks.parquet")
    systems = summarize(ranks, [user for user, _ in events], seed=0)
    manifest = json.loads((STORED / "run-v3" / "run.json").read_text())
    manifest |= {"systems": systems, "scored": count, "memory": None, "warnings": []}
    manifest |= {"models": {}, "lm_usage": {}, "slices": {}, "lm": dict.fromkeys(manifest["lm"], 0)}
    for key, value in fields.items():
        manifest[key] = manifest[key] | value if isinstance(manifest.get(key), dict) else value
    (folder / "run.json").write_text(json.dumps(manifest))
    return folder

"""RUN folders with ranks of a test's choosing, and no memory."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from builders import DAY, START

from tidemem.replay.drift.measure import measure
from tidemem.replay.drift.planting import Subject, UserChange
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.evaluation.evaluate import Outcome
from tidemem.replay.evaluation.metrics import summarize
from tidemem.schemas.tables import Event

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


class OneAxis:
    """Users and items named `a...` lie at 1, and the others at -1."""

    def of_user(self, name):
        return self.of_items([name])[0]

    def of_items(self, names):
        return np.array([[1.0 if name[0] == "a" else -1.0] for name in names]).reshape(-1, 1)


def measured_drift(times_of, is_hit):
    """`drift` of a run.json: of 80 pairs, the first 40 changed. Both functions take a pair."""
    subjects = {
        f"{own}{pair}": Subject(pair, f"{other}{pair}", pair < 40, times_of(pair))
        for pair in range(80)
        for own, other in ("ab", "ba")
    }
    events = [Event(u, str(t), "x", t, None, 0) for u, s in subjects.items() for t in s.times]
    ranks = [1 if is_hit(subjects[e.user_id].pair, e.timestamp) else None for e in events]
    planting = UserChange(DriftScenario("abrupt"), 0.0, subjects, frozenset(), 0, OneAxis())
    drift = measure(planting, Outcome({"tidemem": ranks}, events), {"tidemem": {}}, None)
    return json.loads(msgspec.json.encode(drift))

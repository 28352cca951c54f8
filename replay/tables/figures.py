"""Building the tables of metrics, comparisons and curves, pooled over seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidemem.replay.evaluation.metrics import METRICS, Resampled, Scores, gains
from tidemem.replay.evaluation.results import Results
from tidemem.replay.shop import CAVEAT
from tidemem.replay.tables.statistics import Bounded, holm, pooled
from tidemem.schemas.estimates import Estimate

CHANGED, CONTROLS = "changed hr@10", "control hr@10"

_Rows = Iterator[tuple[tuple[Any, ...], Bounded]]
_TEXT, _NUMBER = pa.string(), pa.float64()
_BOUNDED = dict.fromkeys(("value", "low", "high"), _NUMBER)
_METRICS = pa.schema({"system": _TEXT, "metric": _TEXT} | _BOUNDED)
_CURVES = pa.schema({"system": _TEXT, "step": pa.int32()} | _BOUNDED)
_COMPARISONS = pa.schema(
    dict.fromkeys(("system", "against", "metric"), _TEXT) | _BOUNDED | {"p": _NUMBER}
)
_CLUSTER_BY_GROUP = {"changed": "user_id", "item_changed": "item_id"}


@dataclass(frozen=True)
class Figures:
    """Metrics, comparisons and curves with 95% intervals, as Arrow tables."""

    metrics: pa.Table
    comparisons: pa.Table  # each system less `against`
    curves: pa.Table  # of a drift experiment: HR@10 as a share of the controls', by step
    against: str
    step_unit: str | None  # None without drift
    caption: str


def figures_of(runs: Sequence[tuple[Results, pa.Table]], against: str) -> dict[str, Any]:
    """Return the fields of `Figures`, from each seed's results and ranks."""
    comparisons = _pooled([_comparisons(*run, against) for run in runs], _COMPARISONS)
    rows, corrected = comparisons.to_pylist(), dict[int, float | None]()
    for metric in {row["metric"] for row in rows}:
        family = [at for at, row in enumerate(rows) if row["metric"] == metric]
        corrected |= zip(family, holm([rows[at]["p"] for at in family]), strict=True)
    p_holm = pa.array([corrected[at] for at in range(len(rows))], _NUMBER)
    first = runs[0][0]
    seeds = f"The mean of {len(runs)} seeds" if len(runs) > 1 else "One seed"
    scenario = f", scenario {first.drift.scenario.name}" if first.drift else ""
    caption = (
        f"{seeds}, with 95% intervals; protocol {first.protocol}, candidates {first.candidates}"
        f"{scenario}." + f" {CAVEAT}" * (CAVEAT in first.warnings)
    )
    return {
        "metrics": _pooled([_metrics(results) for results, _ in runs], _METRICS),
        "comparisons": comparisons.append_column("p_holm", p_holm),
        "curves": _pooled([_curves(results) for results, _ in runs], _CURVES),
        "against": against,
        "step_unit": first.drift.unit if first.drift else None,
        "caption": caption,
    }


def _pooled(by_seed: Sequence[_Rows], schema: pa.Schema) -> pa.Table:
    seeds = [dict(rows) for rows in by_seed]
    named = []
    for key in seeds[0]:
        limits = {"most": 1.0} if schema is _METRICS else {}
        if schema is not _COMPARISONS and key[-1] not in ("drop", "cost"):
            limits["least"] = 0.0
        figure = pooled([own.get(key, (None,) * 3) for own in seeds], **limits)
        named.append(dict(zip(schema.names, (*key, *figure), strict=False)))
    return pa.Table.from_pylist(named, schema)


def _metrics(results: Results) -> _Rows:
    for name, scores in results.systems.items():
        yield from (((name, metric), _of_scores(scores, metric)) for metric in METRICS)
        if results.drift:
            own = results.drift.systems[name]
            yield (name, CHANGED), _of_estimate(own.accuracy.changed)
            yield (name, CONTROLS), _of_estimate(own.accuracy.control)
            yield (name, "drop"), _of_estimate(own.drop)
            yield (name, "cost"), _of_estimate(own.cost)


def _curves(results: Results) -> _Rows:
    for name, own in results.drift.systems.items() if results.drift else ():
        yield from (((name, step.since), _of_estimate(step.accuracy.ratio)) for step in own.curve)


def _comparisons(results: Results, ranks: pa.Table, against: str) -> _Rows:
    systems = list(results.systems)
    for name, gap in _differences(ranks, systems, against, "user_id"):
        yield from (((name, against, metric), _of_scores(gap, metric)) for metric in METRICS)
    for group in _CLUSTER_BY_GROUP.keys() & ranks.column_names:
        changed = ranks.filter(ranks[group])
        for name, gap in _differences(changed, systems, against, _CLUSTER_BY_GROUP[group]):
            yield (name, against, CHANGED), _of_scores(gap, "hr@10")
    for name, own in results.drift.systems.items() if results.drift else ():
        if against in own.cost_beyond:
            yield (name, against, "cost"), _of_estimate(own.cost_beyond[against])


def _differences(
    ranks: pa.Table, systems: Sequence[str], against: str, cluster: str
) -> Iterator[tuple[str, Scores]]:
    if len(ranks) and len(systems) > 1:
        parts = [ranks.filter(pc.equal(ranks["system"], name)) for name in systems]
        gained = np.stack([gains(part["rank"].to_pylist()) for part in parts], axis=1)
        resampled = Resampled.of(gained, parts[0][cluster].to_pylist())
        for at, name in enumerate(systems):
            if name != against:
                yield name, resampled.difference(at, systems.index(against))


def _of_scores(scores: Scores, metric: str) -> Bounded:
    low, high = scores["ci95"][metric] or (None, None)
    return scores[metric], low, high


def _of_estimate(estimate: Estimate) -> Bounded:
    return estimate.value, *estimate.ci95

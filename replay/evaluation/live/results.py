"""What a shadow reports: as one record, to Prometheus, and as a RUN."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec.structs import asdict, replace
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tidemem.inference.account import Usage
from tidemem.replay.drift.results import DriftResults
from tidemem.replay.evaluation.live.feed import Feed
from tidemem.replay.evaluation.live.scores import Counts, Window, WindowScores
from tidemem.replay.evaluation.live.shadow import Shadow
from tidemem.replay.evaluation.metrics import HEADLINE
from tidemem.replay.evaluation.options import Options
from tidemem.replay.evaluation.results import Unscored
from tidemem.replay.evaluation.summary import results_of
from tidemem.replay.readers.dataset import Summary, plain_seconds
from tidemem.replay.runs.run_folder import ranks_table, write_run
from tidemem.schemas.estimates import summed
from tidemem.schemas.settings import DAY, Settings
from tidemem.streams.stage import Topic

_GAUGE_OF = {"hr@10": "hit_rate", "ndcg@10": "ndcg"}


class ShadowResults(Counts, kw_only=True):
    """What `shadow --json` prints. docs/commands.md#shadow describes the fields."""

    topic: str
    caught_up: bool
    broker_up: bool
    waiting: int
    expired: int
    window: Window
    systems: dict[str, dict[str, Any]]
    failed_rankings: dict[str, int]
    lm_usage: dict[str, dict[str, Usage]]
    drift: DriftResults | None

    @classmethod
    def of(cls, feed: Feed, scores: WindowScores, drift: DriftResults | None) -> Self:
        shadow, source = feed.shadow, feed.source
        pipelines = shadow.harness.pipelines.items()
        accounts = shadow.harness.accounts.items() if shadow.harness.models.memory else ()
        return cls(
            **asdict(replace(shadow.counts, scored=scores.scored)),
            topic=source.names[Topic.INTERACTIONS],
            caught_up=feed.is_caught_up,
            broker_up=source.broker_up,
            waiting=source.waiting + feed.buffered,
            expired=source.expired,
            window=scores.window,
            systems=scores.systems,
            failed_rankings={name: p.failed_rankings for name, p in pipelines if p.failed_rankings},
            lm_usage={name: dict(account.by_purpose) for name, account in accounts},
            drift=drift,
        )


class ShadowNode(Collector):
    """Answers /ready and /metrics for a shadow."""

    def __init__(self, results: Callable[[], ShadowResults]) -> None:
        self._results = results
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    async def unready(self) -> str | None:
        results = self._results()
        if not results.broker_up:
            return "the broker does not answer"
        return None if results.caught_up else "it is reading the backlog"

    def lm_outage(self) -> None:
        """Report no outage, since a shadow counts failed rankings in its results."""

    async def scrape(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        results = self._results()
        yield from _accuracy(results)
        dropped = {name: getattr(results, name) for name in ("duplicates", "rejected", "expired")}
        outcomes = {"scored": results.scored, **asdict(results.unscored), **dropped}
        records = _counter("records", "Records, by what became of them", "outcome")
        for outcome, count in outcomes.items():
            records.add_metric([outcome], count)
        yield records
        for name, meaning, value in (
            ("window_events", "Scored events in the window", results.window.events),
            ("lag_records", "Records not yet learned", results.waiting),
            ("caught_up", "Whether the first backlog has been read", results.caught_up),
            ("broker_up", "Whether the broker answers", results.broker_up),
        ):
            yield GaugeMetricFamily(f"tidemem_shadow_{name}", meaning, value)
        for name in Usage.__struct_fields__:
            spent = _counter(f"lm_{name}", "By system", "system")
            for system, by_purpose in results.lm_usage.items():
                spent.add_metric([system], getattr(summed(by_purpose.values(), Usage), name))
            yield spent


def _accuracy(results: ShadowResults) -> Iterator[Metric]:
    """Yield the accuracy metrics. A gauge has no sample until an event has been scored."""
    sums = _counter("gain", "A metric's sum over all scored events", "system", "metric")
    for metric in HEADLINE:
        name = f"tidemem_shadow_{_GAUGE_OF[metric]}"
        value = GaugeMetricFamily(name, f"{metric} over the window", labels=["system"])
        bounds = GaugeMetricFamily(f"{name}_ci95", "Its interval", labels=["system", "bound"])
        for system, found in results.systems.items():
            sums.add_metric([system, metric], (found["overall"][metric] or 0) * results.scored)
            if results.scored:
                value.add_metric([system], found[metric])
                for bound, limit in zip(("low", "high"), found["ci95"][metric], strict=True):
                    bounds.add_metric([system, bound], limit)
        yield from (value, bounds)
    yield sums


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"tidemem_shadow_{name}", meaning, labels=labels)


def save_shadow(
    folder: Path,
    shadow: Shadow,
    found: ShadowResults,
    base: Settings,
    seconds: float,
    *,
    replace: bool,
) -> None:
    """Save a run whose figures are over every scored event, and not only the window's."""
    harness, outcome, left_out = shadow.harness, shadow.outcome, found.unscored
    assert outcome is not None
    lead, outcome.seconds = harness.pipelines.get(harness.lead), seconds
    view, settings = (lead.runtime.view(), lead.settings) if lead else (None, base)
    first = min((event.timestamp for event in outcome.events), default=None)
    unscored = Unscored(
        left_out.no_history, left_out.repeat, left_out.outside_cohorts, left_out.not_a_choice
    )
    results = asdict(results_of(harness, outcome, view, _summary(shadow, found), first, unscored))
    results |= {"protocol": "stream" if shadow.on_demand else "shadow", "drift": found.drift}
    options = asdict(Options(epoch_seconds=DAY, scenario=shadow.scenario))
    options["systems"] = tuple(harness.systems)
    log = {"name": found.topic, "layout": "live", "sha256": shadow.fingerprint()}
    recipe = {"options": options, "settings": settings, "inputs": {"log": log, "items": None}}
    ranks = ranks_table(outcome, shadow.change)
    write_run(folder, results | recipe, ranks, (view, settings) if view else None, replace=replace)


def _summary(shadow: Shadow, found: ShadowResults) -> Summary:
    past = shadow.harness.past
    histories = [past.edges_of(user_id)["time"] for user_id in past.users.ids]
    times, items = np.concatenate([np.zeros(0), *histories]), np.flatnonzero(past.counts())
    return Summary(
        events=found.events,
        users=len(past.users),
        items=len(items),
        duplicates=found.duplicates,
        rejected=found.rejected,
        items_with_metadata=sum(past.catalogue.item_at(i).has_metadata for i in items.tolist()),
        first=plain_seconds(float(times.min()) if len(times) else 0.0),
        last=plain_seconds(float(times.max(initial=0))),
    )

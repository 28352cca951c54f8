"""What `serve` or a worker reports to Prometheus."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tidemem.inference.account import Account, Usage
from tidemem.inference.models import Models
from tidemem.schemas.messages import Query
from tidemem.schemas.settings import Settings
from tidemem.state.view import View
from tidemem.streams.http.activity import Activity
from tidemem.streams.lag import Lag, memory_backlog, memory_staleness
from tidemem.streams.stage import Send, Topic

_REFUSAL_SECONDS = 300
_HTTP_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5, 30)


class _LmUsage(Collector):
    def __init__(self, account: Account) -> None:
        self._account = account

    def collect(self) -> Iterator[Metric]:
        for name in Usage.__struct_fields__:
            family = CounterMetricFamily(f"tidemem_lm_{name}", "By prompt", labels=["purpose"])
            for purpose, usage in list(self._account.by_purpose.items()):
                family.add_metric([purpose], getattr(usage, name))
            yield family


class _Outcomes(Collector):
    def __init__(self, metrics: "Metrics") -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        activity = self._metrics.activity
        for name, meaning, count in (
            ("served_lists", "Lists that this process served", activity.total.lists),
            ("served_scored", "Choices by a user who had been served", activity.total.scored),
            ("served_hits", "Those of an item that had been served", activity.total.hits),
            ("drift_alarms", "Changes of taste detected", self._metrics.drift_alarms),
        ):
            yield CounterMetricFamily(f"tidemem_{name}", meaning, count)
        ticks = activity.timeline()
        if scored := sum(tick.scored for tick in ticks):  # nothing measured is not zero
            rate = sum(tick.hits for tick in ticks) / scored
            yield GaugeMetricFamily("tidemem_served_hit_rate", "Over the last hour", rate)


class _Waiting(Collector):
    """Reports the lag of one scrape. If it could not be read, its figures are absent."""

    def __init__(self, lag: Mapping[Topic, Lag] | None) -> None:
        self._lag = lag

    def collect(self) -> Iterator[Metric]:
        lag = self._lag
        yield GaugeMetricFamily("tidemem_broker_up", "Whether the lag was read", lag is not None)
        if lag is None:
            return
        for name, field, meaning in (
            ("lag_records", "records", "Records waiting, over all workers"),
            ("lag_seconds", "seconds", "How long the oldest has waited"),
            ("lost_records", "lost", "Records that the broker deleted unread, ever"),
        ):
            family = GaugeMetricFamily(f"tidemem_{name}", meaning, labels=["stage"])
            for topic, behind in lag.items():
                family.add_metric([topic], getattr(behind, field))
            yield family
        yield GaugeMetricFamily(
            "tidemem_memory_backlog", "Memory work waiting", memory_backlog(lag)
        )
        yield GaugeMetricFamily(
            "tidemem_memory_staleness_seconds",
            "The longest wait of any work",
            memory_staleness(lag),
        )


class Metrics:
    """The Prometheus registry of one process, and the counters that feed it."""

    def __init__(self, view: View, settings: Settings, account: Account, lms: Models) -> None:
        self.activity, self.drift_alarms = Activity(view, settings.feedback), 0
        self._view, self._refusal = view, (-math.inf, 0, "")  # its time, generation and cause
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_LmUsage(account))
        self.registry.register(_Outcomes(self))

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "tidemem", registry=self.registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "tidemem", registry=self.registry)

        self._records = counter("records", "Records run and stored", "stage")
        self._batch_seconds = Histogram(
            "batch_seconds",
            "From a batch's start until all of it is stored",
            ["stage"],
            "tidemem",
            registry=self.registry,
        )
        http_seconds = Histogram(
            "http_seconds",
            "From a request's headers until its answer is made",
            ["method", "route", "status"],
            "tidemem",
            registry=self.registry,
            buckets=_HTTP_SECONDS,
        )
        self._http_seconds = cache(http_seconds.labels)
        self._dead_letters = counter("dead_letters", "Records refused")
        self.encoded = counter("encoded_texts", "Texts given to the encoder or its cache")
        self.broker_retries = counter("broker_retries", "Calls to the broker that were repeated")
        self.rebuild_seconds = gauge("rebuild_seconds", "Time to load the shared state at start-up")
        self.recovery_seconds = gauge("recovery_seconds", "Time that the last takeover took")

        if lms.memory:
            lm_up = gauge(
                "lm_up", "Whether the language models have passed their check, and answer"
            )
            lm_up.set_function(lambda: lms.outage() is None)

        self._rows = gauge("view_rows", "The memory's size; of notes, those held here", "kind")

    def rows(self) -> dict[str, int]:
        view, (events, users) = self._view, self._view.sizes()
        return {
            "events": events,
            "users": users,
            "items": len(view.catalogue.numbers.in_use()),
            "notes": len(view.memory.notes),
        }

    def last_refusal(self) -> str | None:
        """Return a recent dead letter's cause, unless it may quote someone since forgotten."""
        at, generation, cause = self._refusal
        is_recent = time.monotonic() - at < _REFUSAL_SECONDS
        return cause if is_recent and generation == self._view.forgotten.generation else None

    def observe_batch(self, sizes: Mapping[Topic, int], seconds: float) -> None:
        for stage, records in sizes.items():
            self._records.labels(stage).inc(records)
            self._batch_seconds.labels(stage).observe(seconds)

    def observe_sends(self, queries: Sequence[Query], sends: Sequence[Send]) -> None:
        """Count a batch's drift alarms, dead letters and lists. `queries` are those it answered."""
        for topic, _, record in sends:
            if topic == Topic.DRIFT:
                self.drift_alarms += 1
            elif topic == Topic.DEAD_LETTERS:
                self._dead_letters.inc()
                cause = f"{record.topic}: {record.error}"
                self._refusal = (time.monotonic(), self._view.forgotten.generation, cause)
        if lists := [sent.record for sent in sends if sent.topic == Topic.RECOMMENDATIONS]:
            self.activity.served(lists, queries)

    def observe_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._http_seconds(method, route, status).observe(seconds)

    def scrape(self, lag: Mapping[Topic, Lag] | None) -> bytes:
        for kind, count in self.rows().items():
            self._rows.labels(kind).set(count)
        return generate_latest(self.registry) + generate_latest(_Waiting(lag))

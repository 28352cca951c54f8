"""What a worker reports to Prometheus."""

from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
)
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from tidemem.inference.account import Account, Usage
from tidemem.inference.models import Models
from tidemem.state.view import View


class _LmUsage(Collector):
    def __init__(self, account: Account) -> None:
        self._account = account

    def collect(self) -> Iterator[Metric]:
        for name in Usage.__struct_fields__:
            family = CounterMetricFamily(f"tidemem_lm_{name}", "By prompt", labels=["purpose"])
            for purpose, usage in list(self._account.by_purpose.items()):
                family.add_metric([purpose], getattr(usage, name))
            yield family


class Metrics:
    def __init__(self, view: View, account: Account, lms: Models) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_LmUsage(account))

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
        self.dead_letters = counter("dead_letters", "Records refused")
        self.encoded = counter("encoded_texts", "Texts given to the encoder or its cache")
        self.written = counter("written_notes", "Notes given to the writer")
        self.broker_retries = counter("broker_retries", "Calls to the broker that were repeated")
        self.rebuild_seconds = gauge("rebuild_seconds", "Time to rebuild the view at start-up")

        if lms.memory:
            lm_up = gauge(
                "lm_up", "Whether the language models have passed their check, and answer"
            )
            lm_up.set_function(lambda: lms.outage() is None)

        self.broker_up = gauge("broker_up", "Whether the next four were read at this scrape")
        self.lag = gauge("lag_records", "Records waiting, over all workers", "stage")
        self.lag_seconds = gauge("lag_seconds", "How long the oldest has waited", "stage")
        self.memory_backlog = gauge("memory_backlog", "Memory work waiting")
        self.memory_staleness = gauge(
            "memory_staleness_seconds",
            "The longest wait of anything that memory has yet to take in",
        )

        rows = gauge("view_rows", "What this worker's read view holds", "kind")
        rows.labels("events").set_function(lambda: len(view.events))
        rows.labels("users").set_function(lambda: len(view.events.user_ids()))
        rows.labels("items").set_function(lambda: len(view.catalogue.numbers.in_use()))
        rows.labels("notes").set_function(lambda: len(view.memory.notes))

    def observe_batch(self, stage: str, records: int, seconds: float) -> None:
        self._records.labels(stage).inc(records)
        self._batch_seconds.labels(stage).observe(seconds)

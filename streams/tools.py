"""The encoders and language models of a live runtime, and the `StageContext` that uses them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from tidemem.inference.account import Account
from tidemem.inference.encoder import Encoder
from tidemem.inference.models import Model, Models
from tidemem.operators.ranking.rank import standing_query
from tidemem.schemas.requests import DEFAULT_K
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.input_warnings import InputWarnings
from tidemem.streams.stage import StageContext
from tidemem.streams.stages.serve import answers
from tidemem.streams.view_lock import ViewLock, YieldingEncoder, YieldingModel


class _WarningCounts(Collector):
    def __init__(self, warnings: InputWarnings) -> None:
        self._warnings = warnings

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(
            "tidemem_input_warnings",
            "What was ignored, guessed or dropped in accepted records",
            labels=["topic", "problem", "name"],
        )
        for warning in self._warnings.listed():
            family.add_metric([warning.topic, warning.problem, warning.name], warning.count)
        yield family


@dataclass(frozen=True, slots=True)
class Tools:
    item_encoder: Encoder
    instruction_encoder: Encoder
    lms: Models
    account: Account
    cache: Path
    reflects_on: Callable[[Event], bool] = lambda event: True

    def context(self, lock: ViewLock, settings: Settings, metrics: Metrics) -> StageContext:
        """Return a context whose models unlock the view while they work."""

        def yielding(model: Model | None) -> YieldingModel | None:
            return YieldingModel(model.charged_to(self.account), lock) if model else None

        warnings = InputWarnings(is_logged=True)
        metrics.registry.register(_WarningCounts(warnings))
        return StageContext(
            lock.view,
            settings,
            YieldingEncoder(self.item_encoder, lock, metrics.encoded.inc),
            YieldingEncoder(self.instruction_encoder, lock, metrics.encoded.inc),
            yielding(self.lms.memory),
            yielding(self.lms.rank),
            self.reflects_on,
            lock.released,
            input_warnings=warnings,
            is_live=True,
        )


def warm_up(context: StageContext) -> None:
    """Build and load what the first batch otherwise would, with queries waiting."""
    view = context.view
    if context.settings.method.memory == "atomic-notes" and len(view.catalogue):
        view.item_index.nearest(view.catalogue.vectors([0]), 1)  # no other method searches it
    answers([standing_query("", DEFAULT_K)], context)

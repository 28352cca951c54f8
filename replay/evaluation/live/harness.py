"""The systems of a shadow: baselines, methods, and the settings that a file names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from tidemem.inference.account import Account
from tidemem.inference.encoder import Encoder, item_vectors
from tidemem.inference.models import Models
from tidemem.operators.pruning.absorb import absorb
from tidemem.replay.evaluation.baselines import READ_TEXT
from tidemem.replay.evaluation.harness import Harness
from tidemem.replay.evaluation.options import BASELINES, SYSTEMS, Options, require_lm
from tidemem.replay.evaluation.past import Case, Past
from tidemem.replay.evaluation.systems import TOP, Pipeline, Spending, embedded_runtime
from tidemem.replay.papers.instructions import Instructions
from tidemem.schemas.errors import InputError
from tidemem.schemas.messages import Query
from tidemem.schemas.methods import PRESETS, method_named
from tidemem.schemas.settings import Budget, Settings
from tidemem.schemas.settings_file import SettingsChanges, read_settings_file
from tidemem.schemas.tables import CatalogueItem, Event, Row
from tidemem.schemas.wire import Interaction, Item
from tidemem.streams.stage import Topic

_NO_MODELS, _NO_BUDGET = Models(), Budget()


class _LivePipeline(Pipeline):
    """A pipeline for records that are validated already, with lists as long as a worker's."""

    def learn(self, events: Sequence[Interaction]) -> None:
        for event in events:
            self.runtime.send(Topic.INTERACTIONS_BY_USER, event.user_id, event)
        self.runtime.drain()

    def describe(self, items: Sequence[Item]) -> None:
        for item in items:
            self.runtime.send(Topic.ITEMS_BY_ID, item.item_id, item)
        self.runtime.drain()

    def _query(self, case: Case) -> Query:
        return replace(super()._query(case), k=TOP)


def live_harness(
    systems: Mapping[str, Settings | None],
    encoder: Encoder,
    seed: int = 0,
    models: Models = _NO_MODELS,
    budget: Budget = _NO_BUDGET,
    *,
    detects_drift: bool = False,
) -> Harness:
    """Return these systems with empty memories. Only the first method may run the detector."""
    methods = {name: settings for name, settings in systems.items() if settings}
    require_lm({name: own.method for name, own in methods.items()}, has_lm=bool(models.memory))
    lead = methods.get("tidemem") or next(iter(methods.values()), None)
    options = Options(feedback=lead.feedback) if lead else Options()
    past = Past([], [], encoder.dimension if _reads_text(systems) else 1, options)
    pipelines = {}
    for name, given in methods.items():
        drift = replace(given.drift, detect=detects_drift and given is lead and given.drift.detect)
        own = replace(given, drift=drift, recommend_after_events=False, answer_without_lm=False)
        account = Account(budget.shared(len(methods)), charges_cached=False)
        runtime = embedded_runtime(own, encoder, spending := Spending(models, account, None))
        pipelines[name] = _LivePipeline(runtime, past, own, spending, Instructions())
    return Harness(tuple(systems), pipelines, past, encoder, models, seed)


def restore(harness: Harness, rows: Iterable[Row]) -> Iterator[Event]:
    """Give every system a saved memory, and yield its events."""
    has_vectors, pipelines = _reads_text(harness.systems), harness.pipelines.values()
    for row in rows:
        for pipeline in pipelines:
            pipeline.runtime.view().put(row)
        if isinstance(row, CatalogueItem):
            harness.past.describe(row if has_vectors else replace(row, vector=b""))
        elif isinstance(row, Event):
            harness.past.learn([row.as_interaction()])
            yield row
    for pipeline in pipelines:
        absorb(pipeline.runtime.view(), pipeline.settings)


def describe(harness: Harness, records: Sequence[Item]) -> None:
    """Apply item records to every system's catalogue, as a worker applies them."""
    latest: dict[str, Item] = {}
    catalogue = harness.past.catalogue
    for item in records:
        is_known = item.item_id in latest or catalogue.numbers.find(item.item_id) is not None
        if is_known or not item.partial:
            earlier = latest.get(item.item_id) or catalogue.item(item.item_id)
            latest[item.item_id] = item.applied_to(earlier)
    items, has_vectors = list(latest.values()), _reads_text(harness.systems)
    vectors = item_vectors(items, harness.encoder) if has_vectors else [b""] * len(items)
    for item, vector in zip(items, vectors, strict=True):
        harness.past.describe(CatalogueItem(item, 1, vector))
    for pipeline in harness.pipelines.values():
        pipeline.describe(items)


def _reads_text(names: Iterable[str]) -> bool:
    return any(name in READ_TEXT or name not in BASELINES for name in names)


def systems_named(
    names: Sequence[str] | None, file: Path | None, base: Settings, flags: tuple[str, ...] = ()
) -> dict[str, Settings | None]:
    """Return each system's settings, or None for a baseline.

    With no `names`, the systems are the usual ones and all that the file names.
    """
    common, named = read_settings_file(file) if file else (SettingsChanges(), {})
    if taken := [name for name in named if name in PRESETS or name in BASELINES]:
        raise InputError(f"[{taken[0]}] in {file} is a built-in system's name; choose another")

    def changed(name: str, preset: str, changes: SettingsChanges) -> Settings:
        method = replace(method_named(preset, flags), name=name)
        return changes.applied_to(replace(base, method=method))

    found: dict[str, Settings | None] = {}
    for name in (*SYSTEMS, *filter(None, [common.preset]), *named) if names is None else names:
        if name in named:
            found[name] = changed(name, named[name].preset or "tidemem", named[name])
        elif name in BASELINES:
            found[name] = None
        elif name.partition(":")[0] in PRESETS:
            found[name] = changed(name, name, common)
        else:
            known = ", ".join((*PRESETS, *BASELINES, *named))
            raise InputError(
                f"there is no system {name!r}; choose from {known}, or name it in --settings"
            )
    return found

"""One replay, from a dataset to its results."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace
from threadpoolctl import threadpool_limits

from tidemem.inference.account import Account
from tidemem.inference.encoder import Encoder, item_vectors
from tidemem.inference.models import Models
from tidemem.operators.lm.known_answers import ModelCheck
from tidemem.replay.drift.items import ItemChange, change_items
from tidemem.replay.drift.measure import measure
from tidemem.replay.drift.planting import UserChange, plant
from tidemem.replay.drift.results import DriftResults
from tidemem.replay.drift.stream_file import save_stream
from tidemem.replay.evaluation.baselines import READ_TEXT
from tidemem.replay.evaluation.evaluate import Outcome, evaluate
from tidemem.replay.evaluation.frozen import FrozenPipeline
from tidemem.replay.evaluation.harness import NO_PLUGINS, Harness, Plugins
from tidemem.replay.evaluation.options import BUY_AGAIN, FROZEN, SYSTEMS, Options, require_lm
from tidemem.replay.evaluation.past import Past
from tidemem.replay.evaluation.protocols import Schedule, epoch_seconds, ranker_settings
from tidemem.replay.evaluation.results import LmCheck, Results, Unscored
from tidemem.replay.evaluation.summary import results_of, scoring_warnings
from tidemem.replay.evaluation.systems import Pipeline, Spending, embedded_runtime
from tidemem.replay.papers.diversity import diversity
from tidemem.replay.papers.instructions import Instructions
from tidemem.replay.papers.measures import judgements, method_warnings, simulations
from tidemem.replay.progress import Progress, silent
from tidemem.replay.readers.dataset import Dataset
from tidemem.replay.readers.reports import FileReport
from tidemem.replay.runs.checkpoints import Checkpoints
from tidemem.replay.runs.run_folder import ranks_table, write_run
from tidemem.schemas.batching import batched
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.methods import Method
from tidemem.schemas.settings import Settings
from tidemem.schemas.wire import Item
from tidemem.state.view import View
from tidemem.streams.stage import Runtime
from tidemem.streams.stages.reflect import MOST_RERANKED

_EMBEDDED_AT_ONCE = 512
_NO_MODELS, _NO_INSTRUCTIONS, _NO_CHECK = Models(), Instructions(), ModelCheck()

# The number is the vectors' dimension. The workers' spend is in the account once they have ended.
Deploy = Callable[[Settings, int, Spending], AbstractContextManager[Runtime]]


@dataclass(frozen=True, slots=True)
class Replay:
    """A finished replay."""

    results: Results
    outcome: Outcome
    options: Options
    settings: Settings
    view: View | None  # tidemem's or, without it, that of the first method
    change: UserChange | ItemChange | None  # of a drift experiment
    inputs: dict[str, dict[str, str] | None]

    @property
    def recipe(self) -> dict[str, object]:
        """The options, settings and input files that shaped the results."""
        return {"options": self.options, "settings": self.settings, "inputs": self.inputs}

    def save(self, folder: Path, *, replace: bool = False) -> None:
        memory = (self.view, self.settings) if self.view else None
        ranks = ranks_table(self.outcome, self.change)
        write_run(folder, asdict(self.results) | self.recipe, ranks, memory, replace=replace)


def replay(
    dataset: Dataset,
    options: Options,
    settings: Settings,
    encoder: Encoder,
    progress: Progress = silent,
    deploy: Deploy | None = None,
    models: Models = _NO_MODELS,
    instructions: Instructions = _NO_INSTRUCTIONS,
    checkpoints: Checkpoints | None = None,
    plugins: Plugins = NO_PLUGINS,
    check: ModelCheck = _NO_CHECK,
    stream_file: Path | None = None,
) -> Replay:
    """Score systems on a log. Methods run in this process, or on workers that `deploy` starts.

    It embeds the items, plants any scenario, cuts the log into epochs, and evaluates each in turn.
    """
    settings = replace(
        settings,
        encoder=encoder.name,
        encoder_prompts=encoder.prompts,
        recommend_after_events=False,
        answer_without_lm=False,
        retention_days=None,
        limits=settings.limits if deploy else None,
        ranker=ranker_settings(settings.ranker, options),
    )
    length = epoch_seconds(dataset, options)
    options = replace(options, epoch_seconds=length, feedback=settings.feedback)
    if options.score_repeats and options.systems == (*SYSTEMS, *options.rankers):
        options = replace(options, systems=(*options.systems, BUY_AGAIN))
    methods, keeps_tops = options.methods(), options.diversity or options.scenario is not None
    reads_text = plugins.memories or not READ_TEXT.isdisjoint(options.systems)
    needs_vectors = methods or keeps_tops or options.slices or reads_text
    past = _empty_past(dataset.items, encoder if needs_vectors else None, options, progress)
    change: UserChange | ItemChange | None = None
    if scenario := options.scenario:
        progress("Planting the change", None)
        plant_in = change_items if scenario.is_of_items else plant
        change = plant_in(dataset, scenario, past, settings.seed)
        if stream_file:
            save_stream(stream_file, dataset, change)
        options = replace(options, score_from=change.change_at)
    plan = Schedule(dataset, options, settings.seed, change.scored if change else None)
    budget = check.left_of(options.budget).shared(len(methods) or 1)

    require_lm(methods, has_lm=models.memory is not None)
    with ExitStack() as running:
        pipelines = {}
        for name, method in methods.items():
            own = _settings_for(method, settings, options, plan, budget.calls)
            has_warm_up = options.protocol == "loo" and method.memory != "interests"
            spending = Spending(models, Account(budget), frozenset() if has_warm_up else plan.users)
            if deploy:
                runtime = running.enter_context(deploy(own, encoder.dimension, spending))
            else:
                runtime = embedded_runtime(own, encoder, spending)
            kind = FrozenPipeline if name.endswith(FROZEN) else Pipeline
            pipeline = pipelines[name] = kind(runtime, past, own, spending, instructions)
            pipeline.reasons = [] if models.judge else None
            if isinstance(pipeline, FrozenPipeline) and plan.score_from is not None:
                pipeline.frozen_at = plan.score_from
            if method.memory == "atoms":
                pipeline.begin_with_personas(plan.users, encoder)
        harness = Harness(options.systems, pipelines, past, encoder, models, settings.seed, plugins)
        if keeps_tops:
            harness.keep_tops()
        outcome = Outcome({name: [] for name in harness.systems})
        if checkpoints:
            identity = {
                "files": (dataset.fingerprint, stable_hash(repr(instructions))),
                "flags": options,
                "settings": settings,
                "models": models.names() | check.by_logprobs(),
            }
            outcome = checkpoints.begin(identity, harness.systems) or outcome
        _run_epochs(plan, harness, outcome, dataset.items, checkpoints, progress)
        lead = pipelines.get(harness.lead)
        view, settings = (lead.runtime.view(), lead.settings) if lead else (None, settings)
        alarms = harness.alarms()

    simulation = simulations(harness, outcome.events, progress)
    judged = judgements(harness, progress)
    labels, tops = plan.labels, harness.tops()
    not_sampled = labels["eligible"] - plan.targets
    unscored = Unscored(labels["no_history"], labels["repeat"], not_sampled, labels["not_a_choice"])
    results = results_of(harness, outcome, view, dataset.summary, plan.score_from, unscored)
    if isinstance(change, UserChange):
        drift: DriftResults | None = measure(change, outcome, tops, alarms)
    else:
        drift = change.measure(outcome) if change else None
    results = replace(
        results,
        warnings=[
            *dataset.warnings(),
            *scoring_warnings(plan, outcome, options, past.catalogue),
            *check.remarks,
            *method_warnings(harness, instructions, outcome.events),
            *results.warnings,
        ],
        lm_check=LmCheck(check.calls, check.tokens, check.scoring),
        diversity={
            name: diversity(lists.values(), past.catalogue)
            for name, lists in tops.items()
            if lists and options.diversity
        },
        simulation=simulation,
        judged=judged,
        drift=drift,
    )
    inputs = {"log": _input(dataset.log_report), "items": _input(dataset.items_report)}
    return Replay(results, outcome, options, settings, view, change, inputs)


def _settings_for(
    method: Method, settings: Settings, options: Options, plan: Schedule, calls: int | None
) -> Settings:
    """Return the settings that a method is replayed with. `calls` is its share of the budget."""
    ranker = settings.ranker
    is_reranked = method.ranker != "online" and not method.combines_rankers
    if is_reranked and 0 < options.candidates.negatives < MOST_RERANKED:
        ranker = replace(ranker, examples_per_batch=0)  # its order would never be used
    if method.memory == "interests" and calls is not None:
        # Spread over the whole log, and not spent on its first events.
        affordable = calls / max(plan.reflected_events, 1)
        method = replace(method, calls_per_event=min(method.calls_per_event, affordable))
    is_watched = options.scenario is not None and method.name == "tidemem"
    drift = replace(settings.drift, detect=is_watched)
    return replace(settings, method=method, ranker=ranker, drift=drift)


def _input(report: FileReport | None) -> dict[str, str] | None:
    if report is None:
        return None
    name = os.fsencode(report.path.name).decode(errors="replace")
    return {"name": name, "layout": report.layout, "sha256": report.sha256()}


def _run_epochs(
    plan: Schedule,
    harness: Harness,
    outcome: Outcome,
    items: Sequence[Item],
    checkpoints: Checkpoints | None,
    progress: Progress,
) -> None:
    """Evaluate each epoch that `outcome` lacks. After a resume, the systems have had the rest."""
    step = f"Resuming after {outcome.epochs:,} epochs" if outcome.epochs else "Replaying"
    advance = progress(step, plan.learned + sum(plan.warm_up_events) + plan.targets)
    started = time.perf_counter() - outcome.seconds
    for epoch in itertools.islice(plan.epochs, outcome.epochs):
        harness.past.learn(epoch.events)
        advance(len(epoch.targets) + len(epoch.events) + len(epoch.warm_up))
    # The ranker's sums must not depend on the number of cores.
    with threadpool_limits(1, "blas"):
        # An items file says what is available at the log's end, not what was along the way.
        for pipeline in () if outcome.epochs else harness.pipelines.values():
            pipeline.describe([replace(item, available=True) for item in items])
        for epoch in plan.epochs:
            evaluate(epoch, harness, outcome, advance)
            outcome.seconds = time.perf_counter() - started
            if checkpoints:
                checkpoints.after_epoch(outcome)
        for pipeline in harness.pipelines.values():
            pipeline.describe([item for item in items if not item.available])


def _empty_past(
    items: Sequence[Item], encoder: Encoder | None, options: Options, progress: Progress
) -> Past:
    """Return a past with these items and no events. Without an encoder, they have no vectors."""
    if encoder is None:
        return Past(items, [b""] * len(items), 1, options)
    advance, vectors = progress("Embedding items", len(items)), []
    for batch in batched(items, _EMBEDDED_AT_ONCE):
        vectors += item_vectors(batch, encoder)
        advance(len(batch))
    return Past(items, vectors, encoder.dimension, options)

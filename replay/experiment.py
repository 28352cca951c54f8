"""A replay from its files to its saved run. The commands and the Python API both call this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from tidemem.inference.account import Account
from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.operators.lm.known_answers import check_models
from tidemem.replay.drift.stream_file import STREAM
from tidemem.replay.evaluation.harness import NO_PLUGINS, Plugins
from tidemem.replay.evaluation.options import DRIFT_SYSTEMS, SYSTEMS, Options, require_lm
from tidemem.replay.keywords import ModelChoice, names_of, record_of
from tidemem.replay.papers.estimate import CostEstimate, estimate
from tidemem.replay.papers.instructions import read_instructions
from tidemem.replay.progress import Progress, silent
from tidemem.replay.readers.dataset import Dataset, open_dataset
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.run import Deploy, Replay, replay
from tidemem.replay.runs.checkpoints import Checkpoints
from tidemem.replay.runs.run_folder import check_destination
from tidemem.schemas.errors import InputError
from tidemem.schemas.prompts import load_prompts
from tidemem.schemas.settings import DEFAULT_ENCODER, Settings
from tidemem.schemas.settings_file import SettingsChanges, changes_from, chosen_changes

Warn = Callable[..., None]  # it takes any number of messages


class Setup(Struct, frozen=True):
    """The keywords for a replay's settings, seed and output files."""

    seed: Annotated[int, Meta(ge=0)] = 0
    encoder: str = DEFAULT_ENCODER
    rules: Any = None  # a name or a path
    settings: Any = None  # a path, or its tables
    set: tuple[str, ...] = ()
    prompts: Path | None = None
    instructions: Path | None = None
    out: Path | None = None
    replace: bool = False
    resume: bool = False
    save_stream: Path | None = None

    def changes(self) -> SettingsChanges:
        if isinstance(self.settings, Mapping):
            changes = changes_from(self.settings)
        else:
            changes = chosen_changes(self.settings and str(self.settings))
        if self.rules and changes.rules:
            raise InputError(f"{self.settings} sets rules, and so does --rules; drop one")
        return replace(changes, rules=str(self.rules)) if self.rules else changes


_WORKED_OUT = {"changes", "rankers", "feedback"}
KEYWORDS = frozenset(names_of(ReadOptions, Options, ModelChoice, Setup)) - _WORKED_OUT


def _unheard(*_: str) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Experiment:
    """A replay that is ready to run: its files, and its keywords after they were checked."""

    log: Sequence[Path]
    items: Sequence[Path]
    reading: ReadOptions
    options: Options
    settings: Settings
    models: ModelChoice
    setup: Setup
    plugins: Plugins

    @classmethod
    def of(
        cls,
        log: Sequence[Path],
        items: Sequence[Path],
        keywords: Mapping[str, Any],
        plugins: Plugins = NO_PLUGINS,
    ) -> Self:
        """Check the keywords, before any file of events is read or any model opened."""
        if unknown := keywords.keys() - KEYWORDS:
            known = ", ".join(sorted(KEYWORDS))
            raise InputError(f"there is no keyword {min(unknown)!r}; choose from {known}")
        setup, systems = record_of(Setup, keywords), keywords.get("systems")
        if systems is None:
            systems = DRIFT_SYSTEMS if keywords.get("scenario") else SYSTEMS
        if isinstance(systems, str) or not (systems or plugins.names):
            raise InputError('systems takes a list of names, such as ["tidemem", "star"]')
        changes = setup.changes()
        worked_out = {
            "systems": tuple(dict.fromkeys((*systems, *plugins.names))),
            "rankers": plugins.names,
            "changes": (*setup.set, *changes.method_flags()),
        }
        options = record_of(Options, {**keywords, **worked_out})
        if changes.preset and changes.preset not in options.systems:
            raise InputError(f"{setup.settings} is for {changes.preset}; name that in --systems")
        if (stream := setup.save_stream) and not (options.scenario and stream.suffix == ".parquet"):
            raise InputError("--save-stream takes a scenario, and a name that ends in .parquet")
        if stream and setup.out and stream.resolve().is_relative_to(setup.out.resolve()):
            raise InputError("a run's folder holds nothing else; put --save-stream outside --out")
        if plugins.writer and not options.methods():
            raise InputError("a writer writes tidemem's notes; add tidemem to systems")
        base = Settings(setup.seed, setup.encoder, prompts=load_prompts(setup.prompts))
        reading, models = record_of(ReadOptions, keywords), record_of(ModelChoice, keywords)
        return cls(log, items, reading, options, changes.applied_to(base), models, setup, plugins)

    def estimate(
        self, progress: Progress = silent, warn: Warn = _unheard
    ) -> dict[str, CostEstimate]:
        """Return what each method would spend on language models."""
        with self._dataset(progress) as dataset:
            warn(*dataset.warnings())
            way, judged = self.models.lm_scoring, bool(self.models.judge)
            return estimate(dataset, self.options, self.settings, way, judged=judged)

    def run(
        self,
        finished: Callable[[Replay], object],
        progress: Progress = silent,
        warn: Warn = _unheard,
        deploy: Deploy | None = None,
    ) -> Replay:
        """Replay and save. `finished` is called first, so a failed save loses no result."""
        options, settings, setup = self.options, self.settings, self.setup
        checkpoints = self._checkpoints(warn, is_local=deploy is None)
        if setup.out:
            check_destination(setup.out, replace=setup.replace)
        if setup.save_stream:
            STREAM.check(setup.save_stream)
        models = self.models.open(cache_folder())
        require_lm(options.methods(), has_lm=models.memory is not None)
        methods, account = options.methods().values(), Account(options.budget)
        check = check_models(models, methods, settings, account, self.models.lm_scoring)
        instructions = read_instructions(setup.instructions)
        encoder = CachedEncoder(SentenceEncoder(settings.encoder), cache_folder())
        with self._dataset(progress) as dataset, _resumable(checkpoints, warn):
            # Told now, while the user can still stop and mend the files, or save their money.
            warn(*dataset.warnings(), *check.remarks)
            if models.memory:
                way = (models.rank or models.memory).scoring
                costs = estimate(dataset, options, settings, way, judged=bool(models.judge))
                most = min(sum(c.calls for c in costs.values()), options.budget.calls or 2**63)
                progress(f"Expect up to {most:,} calls; --users and --budget make fewer", None)
            done = replay(
                dataset,
                options,
                settings,
                encoder,
                progress,
                deploy,
                models,
                instructions,
                checkpoints,
                self.plugins,
                check,
                setup.save_stream,
            )
            finished(done)
            if setup.out:
                progress("Saving the run", None)
                done.save(setup.out, replace=setup.replace)
        return done

    def _dataset(self, progress: Progress) -> AbstractContextManager[Dataset]:
        return open_dataset(
            self.log,
            self.items,
            reading=self.reading,
            only_logged_items=self.options.only_logged_items,
            progress=progress,
        )

    def _checkpoints(self, warn: Warn, *, is_local: bool) -> Checkpoints | None:
        out, resume = self.setup.out, self.setup.resume
        if out and is_local and self.plugins == NO_PLUGINS:
            return Checkpoints(out, resume=resume, warn=warn)
        if resume and out and is_local:
            raise InputError("a ranker, memory or writer of your own is not saved; drop resume")
        if resume:
            raise InputError("--resume finishes a replay that had --out RUN, and no --kafka")
        return None


@contextmanager
def _resumable(checkpoints: Checkpoints | None, warn: Warn) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if checkpoints and checkpoints.is_current:
            warn(f"Add --resume to the same command to carry on from {checkpoints.path}.")
        raise
    if checkpoints:
        checkpoints.discard()

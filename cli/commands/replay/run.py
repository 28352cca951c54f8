"""Runs `tidemem replay`."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tidemem.cli.display.lm_results import show_estimate
from tidemem.cli.display.results import show_results, show_slices
from tidemem.cli.display.terminal import command_line, plain, progress_bar, show, show_json, warn
from tidemem.cli.resources.cluster import with_cluster
from tidemem.cli.resources.datasets import dataset_of
from tidemem.cli.resources.models import models_of
from tidemem.cli.resources.settings import changes_of
from tidemem.cli.resources.workers import private_deployment
from tidemem.inference.account import Account
from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.inference.models import Models
from tidemem.operators.lm.known_answers import check_models
from tidemem.replay.drift.scenarios import Scenario
from tidemem.replay.evaluation.options import Options
from tidemem.replay.evaluation.results import Results
from tidemem.replay.papers.estimate import estimate
from tidemem.replay.papers.instructions import read_instructions
from tidemem.replay.progress import Progress
from tidemem.replay.readers.dataset import Dataset
from tidemem.replay.run import Replay, replay
from tidemem.replay.runs.checkpoints import Checkpoints
from tidemem.replay.runs.run_folder import check_destination, save_run
from tidemem.schemas.errors import InputError
from tidemem.schemas.prompts import load_prompts
from tidemem.schemas.settings import Settings
from tidemem.streams.kafka.cluster import Cluster


def run(arguments: Namespace) -> None:
    tell = show_json if arguments.json else show_results
    done = replay_as_flagged(arguments, options_of(arguments), tell)
    if done and not arguments.json:
        show_ending(done, arguments.out)


def show_ending(done: Replay, out: Path | None) -> None:
    if done.options.slices:
        show_slices(done.results)
    else:
        show_slices(done.results, ("feedback", "repeat"))
    if out:
        show("", plain(f"Saved to {out}. Draw it:"))
        show(command_line("report", out, "--html", f"{out}.html"))
    if out and done.view:
        user_id = done.outcome.events[-1].user_id if done.outcome.events else "USER"
        escape = ["--"] * user_id.startswith("-")
        show("See what it remembers of a user:", command_line("explain", out, *escape, user_id))


def options_of(arguments: Namespace, scenario: Scenario | None = None) -> Options:
    """Each option that the command has a flag for."""
    flags: dict[str, Any] = vars(arguments) | {
        "scenario": scenario,
        "changes": (*arguments.set, *changes_of(arguments).method_flags()),
    }
    return Options(**{name: flags[name] for name in Options.__struct_fields__ if name in flags})


def replay_as_flagged(
    arguments: Namespace, options: Options, tell: Callable[[Results], None]
) -> Replay | None:
    """None after a dry run, which prints its own result."""
    changes, prompts = changes_of(arguments), load_prompts(arguments.prompts)
    if changes.preset and changes.preset not in options.systems:
        raise InputError(f"{arguments.settings} is for {changes.preset}; name that in --systems")
    settings = changes.applied_to(Settings(arguments.seed, arguments.encoder, prompts=prompts))
    if arguments.dry_run:
        _dry_run(arguments, options, settings)
        return None
    if arguments.resume and (arguments.out is None or arguments.kafka is not None):
        raise InputError("--resume finishes a replay that had --out RUN, and no --kafka")
    if arguments.kafka is not None:
        methods = options.methods()
        if not methods:
            raise InputError("--kafka replays a memory, and --systems names none; add tidemem")
        if len(methods) > 1 and arguments.prefix is not None:
            raise InputError("--prefix keeps the topics of one memory; name one in --systems")
        with_cluster(arguments, Cluster.refresh)  # a wrong address is told before a log is read
    open_log = partial(dataset_of, arguments, only_logged_items=options.only_logged_items)
    return replay_files(
        open_log, options, settings, tell, arguments.out, arguments.replace, arguments
    )


def replay_files(
    open_log: Callable[[Progress], AbstractContextManager[Dataset]],
    options: Options,
    settings: Settings,
    tell: Callable[[Results], None],
    out: Path | None,
    replace: bool,
    flags: Namespace | None = None,
    caveats: Sequence[str] = (),
) -> Replay:
    """`tell` gets the results once the run is saved, and also if saving it fails.

    `caveats` are warnings that the caller has shown, to be saved with the run.
    """
    if out:
        check_destination(out, replace=replace)
    models = models_of(flags, cache_folder()) if flags else Models()
    options.check_models(has_lm=models.memory is not None)
    methods, scoring = options.methods().values(), getattr(flags, "lm_scoring", None)
    verdict = check_models(models, methods, settings, Account(options.budget), scoring)
    instructions = read_instructions(getattr(flags, "instructions", None))
    encoder = CachedEncoder(SentenceEncoder(settings.encoder), cache_folder())
    with (
        ExitStack() as ending,
        progress_bar() as progress,
        open_log(progress) as dataset,
    ):
        # Told now, while the user can still stop and mend the files, or save their money.
        warn(told := [*dataset.warnings(), *verdict.remarks])
        if models.memory:
            way = (models.rank or models.memory).standing.scoring
            costs = estimate(dataset, options, settings, way, judged=bool(models.judge)).values()
            most = min(sum(cost.calls for cost in costs), options.budget.calls or 2**63)
            progress(f"Expect up to {most:,} calls; --users and --budget make fewer", None)
        deploy = checkpoints = None
        if flags and flags.kafka is not None:
            deploy = partial(private_deployment, flags, progress=progress)
        elif flags and out:
            checkpoints = Checkpoints(out, resume=flags.resume, warn=lambda text: warn([text]))
        with _resumable(checkpoints):
            given = (dataset, options, settings, encoder, progress)
            done = replay(*given, deploy, models, instructions, checkpoints, verdict=verdict)
            ending.callback(tell, done.results)
            ending.callback(warn, [text for text in done.results.warnings if text not in told])
            done.results.warnings[:0] = caveats
            if out:
                progress("Saving the run", None)
                save_run(out, done, dataset, replace=replace)
    return done


@contextmanager
def _resumable(checkpoints: Checkpoints | None) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if checkpoints and checkpoints.is_current:
            warn([f"Add --resume to the same command to carry on from {checkpoints.path}."])
        raise
    if checkpoints:
        checkpoints.discard()


def _dry_run(arguments: Namespace, options: Options, settings: Settings) -> None:
    with (
        progress_bar() as progress,
        dataset_of(arguments, progress) as dataset,
    ):
        warn(dataset.warnings())
        judged = bool(getattr(arguments, "judge", None))
        costs = estimate(dataset, options, settings, arguments.lm_scoring, judged=judged)
    show_estimate(costs, as_json=arguments.json)

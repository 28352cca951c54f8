"""Running a replay in a terminal, for `replay`, `drift`, `paper` and `demo`."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from msgspec.structs import asdict
from rich.console import RenderableType

from tidemem.cli.display import results as display
from tidemem.cli.display.terminal import command_line, progress_bar, show, show_result, warn
from tidemem.cli.resources.cluster import with_cluster
from tidemem.cli.resources.workers import private_deployment
from tidemem.replay.evaluation.results import Results
from tidemem.replay.experiment import KEYWORDS, Experiment
from tidemem.replay.papers.estimate import CostEstimate
from tidemem.replay.papers.published import differences, published
from tidemem.replay.run import Replay
from tidemem.schemas.errors import InputError
from tidemem.schemas.estimates import summed
from tidemem.streams.kafka.cluster import Cluster


def run_replay(arguments: Namespace, paper: str | None = None) -> None:
    """Run the replay that the flags describe, and print its results, beside a paper's if named."""

    def tell(results: Results) -> None:
        fields, parts = asdict(results), [*display.results_report(results)]
        if arguments.slices or not paper:
            parts += display.slices_report(results, in_full=arguments.slices)
        if paper:
            theirs = published(paper)
            fields |= {"published": theirs, "differences": differences(theirs, results)}
            parts += display.paper_report(theirs, results, methods)
        show_result(arguments, fields, *parts)

    keywords = {name: value for name, value in vars(arguments).items() if name in KEYWORDS}
    experiment = Experiment.of(arguments.log, arguments.items or (), keywords)
    methods = list(experiment.options.methods())
    if arguments.dry_run:
        with progress_bar() as progress:
            costs = experiment.estimate(progress, warn)
        total = summed(costs.values(), CostEstimate)
        fields = {"dry_run": True, "lm": total, "systems": costs}
        show_result(arguments, fields, *display.estimate_report(costs | {"all": total}))
        return
    if on_kafka := arguments.kafka is not None:
        if not methods:
            raise InputError("--kafka replays a memory, and --systems names none; add tidemem")
        if len(methods) > 1 and arguments.prefix is not None:
            raise InputError("--prefix keeps the topics of one memory; name one in --systems")
        if not arguments.resume:  # which is refused in any case
            with_cluster(arguments, Cluster.refresh)  # a wrong address is told before a log is read
    done = watch(experiment, tell, arguments if on_kafka else None)
    if arguments.out and not arguments.json:
        show(*_next_steps(done, arguments.out))


def watch(
    experiment: Experiment,
    tell: Callable[[Results], None],
    kafka: Namespace | None = None,
    caveats: Sequence[str] = (),
) -> Replay:
    """Run a replay under a progress bar. `tell` then gets the results, even if saving them failed.

    `caveats` are warnings that the caller has shown, to be saved with the run.
    """
    told = set(caveats)

    def warn_once(*texts: str) -> None:
        warn(*(text for text in texts if text not in told))
        told.update(texts)

    def finished(done: Replay) -> None:
        done.results.warnings[:0] = caveats
        ending.callback(tell, done.results)
        ending.callback(warn_once, *done.results.warnings)

    with ExitStack() as ending, progress_bar() as progress:
        deploy = partial(private_deployment, kafka, progress) if kafka else None
        return experiment.run(finished, progress, warn_once, deploy)


def _next_steps(done: Replay, out: Path) -> Iterator[RenderableType]:
    yield from (
        "",
        f"Saved to {out}. Draw it:",
        command_line("report", out, "--html", f"{out}.html"),
    )
    if done.view:
        user_id = done.outcome.events[-1].user_id if done.outcome.events else "USER"
        yield "See what it remembers of a user:"
        yield command_line("explain", out, *["--"] * user_id.startswith("-"), user_id)

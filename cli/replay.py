"""`tidemem replay`"""

from argparse import Namespace
from pathlib import Path

from tidemem.cli.results import show_results
from tidemem.cli.terminal import command_line, plain, progress_bar, show, show_json, warn
from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.replay.options import Options
from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.run import Replay, replay
from tidemem.replay.run_folder import check_destination, save_run
from tidemem.schemas.rules import load_rules
from tidemem.schemas.settings import Settings


def run(arguments: Namespace) -> None:
    options = Options(
        systems=arguments.systems,
        protocol=arguments.protocol,
        candidates=arguments.candidates,
        score_from=arguments.score_from,
        sample=arguments.sample,
        epoch_seconds=arguments.epoch,
        only_logged_items=arguments.only_logged_items,
    )
    settings = Settings(arguments.seed, arguments.encoder, load_rules(arguments.rules))
    out = arguments.out
    done = replay_files(arguments.log, arguments.items, options, settings, out, arguments.replace)
    if arguments.json:
        show_json(done.results)
        return
    show_results(done.results)
    if out:
        show("", plain(f"Saved to {out}."))
    if out and done.view:
        user_id = done.outcome.events[-1].user_id if done.outcome.events else "USER"
        escape = ["--"] * user_id.startswith("-")
        show("See what it remembers of a user:", command_line("explain", out, *escape, user_id))


def replay_files(
    log: Path,
    items: Path | None,
    options: Options,
    settings: Settings,
    out: Path | None,
    replace: bool,
) -> Replay:
    if out:
        check_destination(out, replace=replace)
    encoder = CachedEncoder(SentenceEncoder(settings.encoder), cache_folder())
    with (
        progress_bar() as progress,
        open_dataset(
            log, items, only_logged_items=options.only_logged_items, progress=progress
        ) as dataset,
    ):
        # Told now, while the user can still stop and mend the files.
        warn(told := dataset.warnings())
        done = replay(dataset, options, settings, encoder, progress)
        if out:
            progress("Saving the run", None)
            save_run(out, done, dataset, replace=replace)
    warn(warning for warning in done.results.warnings if warning not in told)
    return done

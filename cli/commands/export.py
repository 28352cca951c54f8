"""Back up a live memory as a run, which serve and warm-start restore."""

from __future__ import annotations

import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tidemem.cli.display.terminal import counted, progress_bar, show_result, warn
from tidemem.cli.flags import Flags
from tidemem.replay.progress import Progress
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Table

if TYPE_CHECKING:
    from tidemem.state.view import View
    from tidemem.streams.kafka.cluster import Cluster


class _Found(NamedTuple):
    view: View
    settings: Settings
    waiting: int  # records that the tables had yet to take in


def add_flags(add: Flags) -> None:
    add("--data-dir DIR", "the folder of `serve`, running or not", Path)
    add.kafka("the broker of the workers, running or not")
    add("--out RUN", "where to save it", Path, required=True)
    add("--replace", "replace an earlier run at --out")
    add.json()


def run(arguments: Namespace) -> None:
    from tidemem.cli.resources.cluster import with_cluster
    from tidemem.inference.encoder import SentenceEncoder
    from tidemem.replay.evaluation.summary import memory_summary
    from tidemem.replay.runs.run_folder import check_destination, write_run

    if (arguments.kafka is None) == (arguments.data_dir is None):
        raise InputError("name the memory to export with either --data-dir or --kafka")
    check_destination(arguments.out, replace=arguments.replace)
    with progress_bar() as progress:
        began = time.time()
        if arguments.kafka is None:
            view, settings, waiting = _in_folder(arguments.data_dir, progress)
        else:
            view, settings, waiting = with_cluster(arguments, partial(_on_kafka, progress))
        progress("Saving the run", None)
        memory = memory_summary(view, settings, SentenceEncoder(settings.encoder))
        fields = {"backup": {"at": began, "waiting": waiting}, "memory": memory}
        fields["settings"] = settings
        write_run(arguments.out, fields, None, (view, settings), replace=arguments.replace)
    if waiting:
        warn(f"The backup may lack what follows from {counted(waiting, 'waiting record')}.")
    counts = {table: sum(1 for _ in view.rows(table)) for table in Table}
    rows = counted(sum(counts.values()), "row")
    done = f"Saved {rows} to {arguments.out}. `serve` and `warm-start` restore it."
    show_result(arguments, {"rows": counts, "waiting": waiting}, done)


def _in_folder(folder: Path, progress: Progress) -> _Found:
    from tidemem.streams.local.database import FILE_NAME, Database, open_database
    from tidemem.streams.local.reopen import reopened

    if (folder / FILE_NAME).is_file():
        progress(f"Reading {folder}", None)
        with open_database(folder) as database:
            if (manifest := database.manifest()) and database.is_outdated():
                with database.copy() as copy:  # the earlier release may still be serving from it
                    view = reopened(copy, manifest, progress, Database.streamed_view)
                    return _Found(view, manifest.settings, len(copy.queued()))
            if manifest:
                with database.transaction():
                    waiting = len(database.queued())
                    return _Found(database.streamed_view(manifest), manifest.settings, waiting)
    raise InputError(f"{folder} holds no memory of `tidemem serve`; check --data-dir")


async def _on_kafka(progress: Progress, cluster: Cluster) -> _Found:
    from tidemem.streams.kafka.changelog import read_view
    from tidemem.streams.kafka.manifest import require_manifest
    from tidemem.streams.kafka.status import read_status
    from tidemem.streams.lag import FEEDS_NOTES

    manifest = await require_manifest(cluster)
    if (await cluster.workers())[0]:
        progress("Waiting for the records that have been sent", None)
        await cluster.barrier(FEEDS_NOTES)
    status = await read_status(cluster)
    view = await read_view(cluster, manifest, progress("Reading the changelog", None))
    return _Found(view, manifest.settings, sum(lag.records for lag in status.lag.values()))

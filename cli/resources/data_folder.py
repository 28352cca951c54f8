"""The data folder of `serve`, opened as a node."""

import gc
import logging
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from tidemem.cli.display.terminal import progress_bar
from tidemem.cli.resources.node import open_encoder, open_tools, revision_of
from tidemem.inference.cache import cache_folder
from tidemem.replay.keywords import open_models
from tidemem.replay.progress import Progress
from tidemem.replay.runs.saved_run import fingerprint_of, open_memory
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import DEFAULT_ENCODER, Budget, Settings
from tidemem.schemas.settings_file import check_revision
from tidemem.schemas.tables import Table
from tidemem.state.view import View
from tidemem.streams.local.database import Database, FolderManifest
from tidemem.streams.local.journal import FolderLedger, Journal, own_database
from tidemem.streams.local.node import LocalNode
from tidemem.streams.local.reopen import reopened
from tidemem.streams.tools import warm_up

log = logging.getLogger(__name__)


def open_node(arguments: Namespace, folder: Path, stack: ExitStack) -> LocalNode:
    """Load the memory, and return a node that is ready to run. `stack` closes its files."""
    revise, models = revision_of(arguments), open_models(vars(arguments), cache_folder())
    database = stack.enter_context(own_database(folder))
    gc.disable()  # nothing that is loaded is garbage
    stack.callback(gc.enable)
    with progress_bar() as progress:
        view, settings = _memory(database, folder, arguments, revise, progress)
    journal = stack.enter_context(closing(Journal(database)))
    tools = open_tools(settings, models, arguments.budget, cache_folder())
    if arguments.budget != Budget():
        tools.account.ledger = FolderLedger(journal)
    # No topic has a subscriber here, so a list is made only when it is asked for.
    node = LocalNode(journal, view, replace(settings, recommend_after_events=False), tools)
    warm_up(node.context)
    gc.freeze()  # a pass over all that has been loaded would stall every request
    gc.enable()
    rows, method = node.metrics.rows(), settings.method.name
    counts = ", ".join(f"{rows[kind]:,} {kind}" for kind in ("events", "users", "items"))
    log.info("%s holds %s; %s method, %s encoder", folder, counts, method, settings.encoder)
    return node


def _memory(
    database: Database,
    folder: Path,
    arguments: Namespace,
    revise: Callable[[Settings], Settings],
    progress: Progress,
) -> tuple[View, Settings]:
    """Return the memory to serve: the data folder's, a run's, or an empty one.

    Nothing is stored until the flags have been found to suit that memory.
    """

    def revision(stored: Settings) -> Settings:
        name = arguments.encoder
        if name and open_encoder(cache_folder(), name).name != stored.encoder:
            raise InputError(f"this memory was embedded by {stored.encoder}; drop --encoder")
        check_revision(stored, settings := revise(stored))
        return settings

    origin = fingerprint_of(arguments.run) if arguments.run else None
    if manifest := database.manifest():
        if origin and origin != manifest.origin:
            raise InputError(
                f"{folder} holds a memory that did not begin with {arguments.run}; "
                "leave the run out to go on with it, or choose a new --data-dir"
            )
        progress(f"Reading {folder}", None)
        manifest = replace(manifest, settings=revision(manifest.settings))
        return reopened(database, manifest, progress), manifest.settings
    if arguments.run:
        progress(f"Copying {arguments.run} into {folder}", None)
        saved = open_memory(arguments.run, tuple(Table), progress)
        view, settings = saved.view, revision(saved.settings.for_live())
    else:
        encoder = open_encoder(cache_folder(), arguments.encoder or DEFAULT_ENCODER)
        settings = revise(Settings(encoder=encoder.name, encoder_prompts=encoder.prompts))
        view = View(encoder.dimension)
    database.begin(FolderManifest(view.catalogue.dimension, settings, origin), view)
    return view, settings

"""The memory that `recommend` and `explain` read: a run's, or the live one."""

from argparse import Namespace
from dataclasses import dataclass

from tidemem.cli.display.terminal import progress_bar
from tidemem.cli.resources.cluster import with_cluster
from tidemem.operators.explain.explanation import writers_of
from tidemem.replay.runs.saved_run import open_for_user, open_memory
from tidemem.schemas.settings import Settings
from tidemem.state.view import View
from tidemem.streams.kafka.changelog import read_view
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.manifest import require_manifest
from tidemem.streams.kafka.one_user import read_user


@dataclass(frozen=True, slots=True)
class OpenedMemory:
    name: str
    view: View
    settings: Settings
    writer: str


def memory_of(arguments: Namespace, only_user: str | None = None) -> OpenedMemory:
    """Open the memory that the flags name. With `only_user`, load only what their lists read."""
    if arguments.kafka is not None:
        return _live(arguments, only_user)
    with progress_bar() as progress:
        if only_user is None:
            saved = open_memory(arguments.run, progress=progress)
        else:
            saved = open_for_user(arguments.run, only_user, progress)
    return OpenedMemory(str(arguments.run), saved.view, saved.settings, saved.summary.writer)


def _live(arguments: Namespace, only_user: str | None) -> OpenedMemory:
    async def read(cluster: Cluster) -> OpenedMemory:
        manifest = await require_manifest(cluster)
        with progress_bar() as progress:
            advance = progress("Reading the changelog", None)
            if only_user is None:
                view = await read_view(cluster, manifest, advance)
            else:
                view = await read_user(cluster, manifest, only_user, advance)
        return OpenedMemory("the live memory", view, manifest.settings, writers_of(view))

    return with_cluster(arguments, read)

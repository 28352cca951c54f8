"""Opening a data folder of any released format."""

from collections.abc import Callable
from functools import partial

from tidemem.state.view import View
from tidemem.streams.local.database import Database, FolderManifest
from tidemem.streams.upgrade import upgrades


def reopened(
    database: Database,
    manifest: FolderManifest,
    progress: Callable[[str, int | None], Callable[[int], None]],
    load: Callable[[Database, FolderManifest], View] = Database.load_view,
) -> View:
    """Store the manifest and bring the rows up to date, in one transaction. Return their view."""
    with database.transaction():
        database.set_fact("manifest", manifest)
        database.migrate()
        view = load(database, manifest)
        begin = partial(progress, "Retraining an earlier release's ranker", len(view.events))
        view.apply(writes := upgrades(view, manifest.settings, begin))
        database.store((), (), writes)
    return view

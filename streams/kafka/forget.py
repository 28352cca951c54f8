"""Asking the workers to forget a user, and waiting until they have."""

import asyncio
from collections.abc import Callable

from tidemem.schemas.errors import InputError
from tidemem.schemas.tables import ERASER, Forgotten
from tidemem.state.view import View
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.manifest import require_manifest
from tidemem.streams.kafka.replica import Replica, open_replica
from tidemem.streams.kafka.sender import open_sender
from tidemem.streams.shared_view import SharedView
from tidemem.streams.stage import Send, Topic
from tidemem.streams.stages.erase import erasure_of, is_done

_WATCH_SECONDS = 5.0


async def forget_live(
    cluster: Cluster, user_id: str, until: float | None, tell: Callable[[str], object]
) -> tuple[Forgotten, bool] | None:
    """The marker, and whether it was there and done already; None for an unknown user."""
    manifest = await require_manifest(cluster)
    if not (await cluster.workers())[0]:
        raise InputError(
            "no worker is running on this prefix, and workers do the erasing; "
            "start `tidemem worker`, and run this again once it is ready"
        )
    async with open_replica(
        cluster, SharedView(View(manifest.dimension)), manifest.settings
    ) as replica:
        try:
            async with asyncio.TaskGroup() as group:
                beside = [group.create_task(w) for w in (replica.follow(), _watch(cluster, tell))]
                outcome = await forget_with(cluster, replica, user_id, until, tell)
                for task in beside:
                    task.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return outcome


async def forget_with(
    cluster: Cluster,
    replica: Replica,
    user_id: str,
    until: float | None,
    tell: Callable[[str], object],
) -> tuple[Forgotten, bool] | None:
    """The same, given a replica that is following the changelog."""
    shared, view = replica.shared, replica.shared.view
    tell("Waiting for the events and preferences that have been sent")
    await cluster.barrier((Topic.INTERACTIONS, Topic.INTERACTIONS_BY_USER))
    await cluster.barrier((Topic.PREFERENCES, Topic.SAID, Topic.MEMORY_JOBS))
    tell("Reading the changelog")
    await replica.catch_up()
    erasure = await shared.run(lambda: erasure_of(user_id, view, until))
    if erasure is None:
        return None
    if not (was_done := is_done(erasure, view)):
        async with open_sender(cluster) as sender:
            await sender.deliver(sender.parcel_of_sends([Send(Topic.ERASURES, ERASER, erasure)]))
        tell("Erasing; the workers finish it even if this command stops")
        await replica.until(lambda: is_done(erasure, view))
        # Until the notice is out, and so every answer that was made before it.
        await cluster.barrier((Topic.ERASURES, Topic.QUERIES, Topic.RERANKS))
    return view.forgotten.rows[erasure.user_hash,], was_done


async def _watch(cluster: Cluster, tell: Callable[[str], object]) -> None:
    """Say why the wait is long. It raises if the broker has gone."""
    had_workers = True
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        has_workers = (await cluster.workers())[0] > 0
        if had_workers and not has_workers:
            tell("The workers have stopped; waiting for one to start")
        had_workers = has_workers

"""Asking the workers to forget a user, and waiting until they have."""

import asyncio
from collections.abc import Callable
from functools import partial

from tidemem.schemas.errors import InputError
from tidemem.schemas.messages import Erasure
from tidemem.schemas.tables import ERASER, Forgotten
from tidemem.streams.kafka.asked import ToForget
from tidemem.streams.kafka.calls import Caller, open_caller
from tidemem.streams.kafka.cluster import Cluster, patiently
from tidemem.streams.kafka.homes import partition_of_id
from tidemem.streams.kafka.manifest import require_manifest
from tidemem.streams.kafka.sender import Sender, open_sender
from tidemem.streams.kafka.topics import CHANGELOG
from tidemem.streams.stage import Send, Topic
from tidemem.streams.stages.erase import is_done

_POLL_SECONDS = 0.1
_WATCH_SECONDS = 5.0


async def forget_live(
    cluster: Cluster, user_id: str, until: float | None, tell: Callable[[str], object]
) -> tuple[Forgotten, bool] | None:
    """The marker, and whether it was there and done already; None for an unknown user."""
    await require_manifest(cluster)
    if not (await cluster.workers())[0]:
        raise InputError(
            "no worker is running on this prefix, and workers do the erasing; "
            "start `tidemem worker`, and run this again once it is ready"
        )
    async with open_sender(cluster) as sender, open_caller(cluster, sender) as caller:
        try:
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(_watch(cluster, tell))
                outcome = await forget_with(cluster, sender, caller, user_id, until, tell)
                watching.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return outcome


async def forget_with(
    cluster: Cluster,
    sender: Sender,
    caller: Caller,
    user_id: str,
    until: float | None,
    tell: Callable[[str], object],
) -> tuple[Forgotten, bool] | None:
    home = partition_of_id(user_id, cluster.partition_counts[CHANGELOG])
    ask = partial(
        caller.call, home, ToForget(user_id, until), tuple[Erasure | None, Forgotten | None]
    )
    tell("Waiting for the events and preferences that have been sent")
    await cluster.barrier((Topic.INTERACTIONS, Topic.INTERACTIONS_BY_USER))
    await cluster.barrier((Topic.PREFERENCES, Topic.SAID, Topic.MEMORY_JOBS))
    erasure, marker = await patiently(ask)
    if erasure is None:
        return None
    if marker and is_done(erasure, marker):
        return marker, True
    await sender.deliver(sender.parcel_of_sends([Send(Topic.ERASURES, ERASER, erasure)]))
    tell("Erasing; the workers finish it even if this command stops")
    while not (marker and is_done(erasure, marker)):
        await asyncio.sleep(_POLL_SECONDS)
        _, marker = await patiently(ask)
    # Until the notice is out, and so every answer that was made before it.
    await cluster.barrier((Topic.ERASURES, Topic.QUERIES, Topic.RERANKS))
    return marker, False


async def _watch(cluster: Cluster, tell: Callable[[str], object]) -> None:
    """Say why the wait is long. It raises if the broker has gone."""
    had_workers = True
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        has_workers = (await cluster.workers())[0] > 0
        if had_workers and not has_workers:
            tell("The workers have stopped; waiting for one to start")
        had_workers = has_workers

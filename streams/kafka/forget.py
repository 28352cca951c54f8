"""Asking the workers to forget a user, and waiting until they have."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from types import NoneType

from msgspec.structs import replace

from tidemem.schemas.errors import InputError
from tidemem.schemas.messages import Erasure
from tidemem.schemas.tables import ERASER, Forgotten
from tidemem.streams.kafka.cluster import Cluster, with_retries
from tidemem.streams.kafka.manifest import require_manifest
from tidemem.streams.kafka.partitioner import partition_of_id
from tidemem.streams.kafka.rpc import RpcClient, open_rpc_client
from tidemem.streams.kafka.rpc_requests import CancelModelCalls, PlanErasure
from tidemem.streams.kafka.sender import Sender, open_sender
from tidemem.streams.kafka.topics import CHANGELOG
from tidemem.streams.lag import MERGING
from tidemem.streams.stage import Send, Topic
from tidemem.streams.stages.erase import is_done
from tidemem.streams.tasks import running

_POLL_SECONDS = 0.1
_WATCH_SECONDS = 5.0
_UNHURRIED_SECONDS = 1.0


async def forget_live(
    cluster: Cluster, user_id: str, until: float | None, tell: Callable[[str], object]
) -> tuple[Forgotten, bool] | None:
    """Forget a user from a command, with clients of its own. See `forget_with`."""
    await require_manifest(cluster)
    if not (await cluster.workers())[0]:
        raise InputError(
            "no worker is running on this prefix, and workers do the erasing; "
            "start `tidemem worker`, and run this again once it is ready"
        )
    async with (
        open_sender(cluster) as sender,
        open_rpc_client(cluster, sender) as rpc,
        running(_watch(cluster, tell)),
    ):
        return await forget_with(cluster, sender, rpc, user_id, until, tell)


async def forget_with(
    cluster: Cluster,
    sender: Sender,
    rpc: RpcClient,
    user_id: str,
    until: float | None,
    tell: Callable[[str], object],
) -> tuple[Forgotten, bool] | None:
    """Have the workers forget a user, and wait until they have.

    Return the marker and whether they were forgotten already, or None for an unknown user.
    """
    home = partition_of_id(user_id, cluster.partition_counts[CHANGELOG])
    ask = partial(
        rpc.call, home, PlanErasure(user_id, until), tuple[Erasure | None, Forgotten | None, bool]
    )

    async def wait_for(*topics: Topic) -> None:
        partitions = range(cluster.partition_counts[CHANGELOG])
        async with running(*(_hurry(rpc, partition) for partition in partitions)):
            await cluster.barrier(topics)

    tell("Waiting for the events and preferences that have been sent")
    await cluster.barrier((Topic.INTERACTIONS, Topic.INTERACTIONS_BY_USER))
    await wait_for(Topic.PREFERENCES, Topic.SAID, Topic.MEMORY_JOBS, *MERGING)
    erasure, marker, is_erasing = await with_retries(ask)
    if erasure is None:
        return None
    if marker and is_done(erasure, marker) and not is_erasing:
        return marker, True
    erasure = replace(erasure, asked_at=time.time())
    await sender.publish([Send(Topic.ERASURES, ERASER, erasure)])
    tell("Erasing; the workers finish it even if this command stops")
    # The erasures of the user's guests may end after the user's own.
    while is_erasing or not (marker and is_done(erasure, marker)):
        await asyncio.sleep(_POLL_SECONDS)
        _, marker, is_erasing = await with_retries(ask)
    # Until the notice is out, and so every answer that was made before it.
    await wait_for(Topic.ERASURES, Topic.QUERIES, Topic.RERANKS)
    return marker, False


async def _hurry(rpc: RpcClient, partition: int) -> None:
    """Keep the partition's owner from waiting for a slow model, until cancelled."""
    await asyncio.sleep(_UNHURRIED_SECONDS)
    while True:
        await with_retries(partial(rpc.call, partition, CancelModelCalls(), NoneType))


async def _watch(cluster: Cluster, tell: Callable[[str], object]) -> None:
    """Tell the user when the workers have stopped. It raises if the broker has gone."""
    had_workers = True
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        has_workers = (await cluster.workers())[0] > 0
        if had_workers and not has_workers:
            tell("The workers have stopped; waiting for one to start")
        had_workers = has_workers

"""Carrying a deployment of changelog format 2 over to this release."""

import asyncio
import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from tidemem.operators.ranking.learn import is_current
from tidemem.schemas.errors import InputError
from tidemem.schemas.messages import MemoryJob
from tidemem.schemas.tables import Table, Write
from tidemem.streams.kafka.cluster import WORKERS, Cluster
from tidemem.streams.kafka.codec import decode_record
from tidemem.streams.kafka.manifest import FORMAT_VERSION, stored_manifest, write_manifest
from tidemem.streams.kafka.replica import read_view
from tidemem.streams.kafka.sender import Sender, open_sender
from tidemem.streams.kafka.topics import keep_unread
from tidemem.streams.relearn import relearn
from tidemem.streams.stage import Send, Topic
from tidemem.streams.stages.catalogue import redated

_PROPOSALS = "proposals"
_SENT_AT_ONCE = 1000


class _Proposal(Struct):
    """Format 2 sent notes to their owner by a topic. Each record holds the job behind it."""

    job: MemoryJob


async def migrate_live(
    cluster: Cluster, progress: Callable[[str, int | None], Callable[[int], None]]
) -> bool:
    """Return whether there was anything to do. The manifest changes last, so it can be rerun."""
    manifest = await stored_manifest(cluster)
    if manifest.format_version == FORMAT_VERSION:
        return False
    await _refuse_workers(cluster)
    await keep_unread(cluster)
    view = await read_view(cluster, manifest, progress("Reading the changelog", None))
    async with open_sender(cluster) as sender:
        await _requeue_proposals(cluster, sender)
        items = redated(view.catalogue.rows.values(), time.time())
        await sender.deliver(sender.parcel_of_writes(items))
        if view.weights and not is_current(view.weights):
            advance = progress("Retraining the ranker", len(view.events))
            weights = await asyncio.to_thread(relearn, view, manifest.settings, advance)
            await _refuse_workers(cluster)
            row = Write(Table.WEIGHTS, weights.key, weights)
            await sender.deliver(sender.parcel_of_writes([row]))
    await write_manifest(cluster, replace(manifest, format_version=FORMAT_VERSION))
    return True


async def _refuse_workers(cluster: Cluster) -> None:
    if (workers := (await cluster.workers())[0]) > 0:
        raise InputError(f"stop the workers first; {workers} of them are running on this prefix")


async def _requeue_proposals(cluster: Cluster, sender: Sender) -> None:
    if _PROPOSALS not in cluster.partition_counts:
        return
    spans, sends = await cluster.unread([_PROPOSALS]), []
    async for record in cluster.read(spans):
        job = decode_record(record, _Proposal).job
        sends.append(Send(Topic.MEMORY_JOBS, job.owner, job))
        if len(sends) == _SENT_AT_ONCE:
            await sender.deliver(sender.parcel_of_sends(sends))
            sends.clear()
    await sender.deliver(sender.parcel_of_sends(sends))
    if spans:
        async with cluster.connection.consumer(group_id=cluster.name(WORKERS)) as consumer:
            consumer.assign(list(spans))
            await consumer.commit({tp: span.stop for tp, span in spans.items()})

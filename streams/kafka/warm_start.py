"""Begin a deployment with a saved memory, by writing its rows into the changelog."""

import itertools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from tidemem.operators.pruning.absorb import absorb
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Table, Write
from tidemem.state.view import View
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.manifest import Manifest, holds_memory, read_manifest, write_manifest
from tidemem.streams.kafka.sender import open_sender
from tidemem.streams.kafka.shared.checkpoints import begin_shared_log
from tidemem.streams.kafka.shared.partial_view import is_shared
from tidemem.streams.kafka.topics import CHANGELOG

_ROWS_AT_ONCE = 4096


async def warm_start(
    cluster: Cluster,
    writes: Iterator[Write],
    settings: Settings,
    dimension: int,
    fingerprint: str,
    advance: Callable[[int], None],
) -> None:
    """Workers refuse a half-loaded changelog, and a second call with the same run completes it."""
    found = await read_manifest(cluster)
    if await holds_memory(cluster) and not (found and found.loading == fingerprint):
        raise InputError(
            f"{cluster.name(CHANGELOG)} already holds a memory; warm-start a new --prefix"
        )
    if (workers := (await cluster.workers())[0]) > 0:
        raise InputError(f"stop the workers first; {workers} of them are running on this prefix")
    manifest = Manifest(
        partitions=cluster.partition_counts[CHANGELOG], dimension=dimension, settings=settings
    )
    await write_manifest(cluster, replace(manifest, loading=fingerprint))
    view = View(dimension)  # of what the shared state is made from
    async with open_sender(cluster) as sender:
        while batch := list(itertools.islice(writes, _ROWS_AT_ONCE)):
            await sender.deliver(sender.parcel_of_writes(batch))
            view.apply(
                w for w in batch if w.table == Table.EVENTS or is_shared(w.table, w.key, settings)
            )
            advance(len(batch))
        absorb(view, settings)
        await begin_shared_log(cluster, sender, view, settings)
    await write_manifest(cluster, manifest)

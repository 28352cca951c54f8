"""Carrying a deployment of an earlier changelog format over to this release."""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from msgspec import Struct
from msgspec.structs import replace

from tidemem.schemas.messages import MemoryJob
from tidemem.schemas.tables import Table, Write
from tidemem.schemas.upgrades import LINEAGE_TABLE, stored_note
from tidemem.streams.kafka.changelog import live_records
from tidemem.streams.kafka.cluster import WORKERS, Cluster
from tidemem.streams.kafka.codec import RawRecord, decode_key, decode_record, decode_write
from tidemem.streams.kafka.manifest import (
    FORMAT_VERSION,
    MIGRATION,
    Manifest,
    stored_manifest,
    write_manifest,
)
from tidemem.streams.kafka.partitioner import partition_of_row
from tidemem.streams.kafka.sender import ProduceBatch, Sender, open_sender
from tidemem.streams.kafka.shared.checkpoints import begin_shared_log, has_usable_checkpoint
from tidemem.streams.kafka.topics import ensure_topics, upgrade_topics
from tidemem.streams.stage import Send, Topic
from tidemem.streams.upgrade import upgrades
from tidemem.streams.view_builder import ViewBuilder

_PROPOSALS = "proposals"
_SENT_AT_ONCE = 1000


class _Proposal(Struct):
    """Format 2 sent notes to their owner by a topic. Each record holds the job behind it."""

    job: MemoryJob


async def migrate_live(
    cluster: Cluster, progress: Callable[[str, int | None], Callable[[int], None]]
) -> bool:
    """Migrate the deployment, or derive a lost shared state anew. Return False if there is no need.

    Each step can be cut short, and taken again.
    """
    manifest = await stored_manifest(cluster)
    is_new = manifest.format_version == FORMAT_VERSION and not manifest.loading
    if is_new and await has_usable_checkpoint(cluster):
        return False
    await cluster.require_no_workers()
    await write_manifest(cluster, replace(manifest, loading=MIGRATION))
    await cluster.require_no_workers()
    await upgrade_topics(cluster)
    await ensure_topics(cluster)
    async with open_sender(cluster) as sender:
        rows = await _rewritten(cluster, sender, manifest, progress("Reading the changelog", None))
        await _requeue(cluster, sender, Topic.MEMORY_JOBS, lambda r: decode_record(r, MemoryJob))
        await _requeue(cluster, sender, _PROPOSALS, lambda r: decode_record(r, _Proposal).job)
        view = await asyncio.to_thread(rows.build, manifest.settings)
        begin = partial(progress, "Retraining the ranker", len(view.events))
        writes = await asyncio.to_thread(upgrades, view, manifest.settings, begin)
        await sender.deliver(sender.batch_of_writes(writes))
        view.apply(writes)
        await begin_shared_log(cluster, sender, view, manifest.settings)
    done = replace(manifest, format_version=FORMAT_VERSION, loading=None)
    await write_manifest(cluster, replace(done, identity=secrets.token_hex(8)))
    return True


async def _rewritten(
    cluster: Cluster, sender: Sender, manifest: Manifest, advance: Callable[[int], None]
) -> ViewBuilder:
    """Delete the rows that are now derived, rewrite each note, and return the rows that stay.

    Format 2 kept a user's notes in another partition than their events. Each is copied to its
    owner's partition, and only then deleted.
    """
    rows, copies, deletions = ViewBuilder(manifest.dimension), list[Write](), list[RawRecord]()

    async def flush() -> None:
        outgoing: ProduceBatch = {}
        for old in deletions:
            tp = TopicPartition(old.topic, old.partition)
            outgoing.setdefault(tp, []).append((old.key, None))
        await sender.deliver(sender.batch_of_writes(copies))
        await sender.deliver(outgoing)
        copies.clear()
        deletions.clear()

    async for record in live_records(cluster, advance):
        write = _current(record)
        home = write and partition_of_row(write.table, write.key, manifest.partitions)
        if write and write.row:
            rows.put(write.row)
        if write and (write.table == Table.NOTES or home != record.partition):
            copies.append(write)
        if home != record.partition:
            deletions.append(record)
        if len(copies) + len(deletions) >= _SENT_AT_ONCE:
            await flush()
    await flush()
    return rows


def _current(record: RawRecord) -> Write | None:
    """Return the record's row as it is stored now, if it still is."""
    table = decode_key(record.key)[0]
    if table == Table.NOTES:
        note = stored_note(msgspec.msgpack.decode(record.value))
        return Write(Table.NOTES, note.key, note) if note else None
    return None if table == LINEAGE_TABLE else decode_write(record)


async def _requeue(
    cluster: Cluster, sender: Sender, topic: str, job_of: Callable[[ConsumerRecord], MemoryJob]
) -> None:
    """Send the jobs that wait there to their owners' new partitions."""
    if topic not in cluster.partition_counts:
        return
    spans = await cluster.unread([topic])
    jobs = (job_of(record) async for record in cluster.read(spans))
    # An empty job only formed notes that are now derived.
    await sender.publish_all(
        Send(Topic.MEMORY_JOBS, job.owner, job) async for job in jobs if job != MemoryJob(job.owner)
    )
    await cluster.skip(spans, WORKERS)

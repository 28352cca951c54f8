"""Periodic work of a partition's owner: trimming topics, and writing checkpoints."""

import asyncio
import math
import time
from contextlib import suppress
from functools import partial

from aiokafka.admin import RecordsToDelete

from tidemem.streams.kafka.cluster import Cluster, Offsets
from tidemem.streams.kafka.progress import ReadPosition, batch_of_progress
from tidemem.streams.kafka.shared.checkpoints import write_checkpoint
from tidemem.streams.kafka.shared.shared_log import SharedLog
from tidemem.streams.kafka.topics import (
    CHECKPOINTS,
    INTERNAL,
    LOGS,
    PUBLIC_SECONDS,
    SHARED,
    ours_to_trim,
)
from tidemem.streams.kafka.worker.dead_letter_renewal import renew_letters
from tidemem.streams.kafka.worker.disk import Disk
from tidemem.streams.kafka.worker.rebalancing import RebalanceListener
from tidemem.streams.kafka.worker.transactions import write_markers
from tidemem.streams.loop import PartitionsRevokedError
from tidemem.streams.stage import INPUTS

_TRIM_SECONDS = 300.0
_LOOK_SECONDS = 1.0
_LEAST_LOG_BYTES = 32 * 2**20  # between checkpoints


class Upkeep:
    def __init__(
        self, cluster: Cluster, shared_log: SharedLog, listener: RebalanceListener, disk: Disk
    ) -> None:
        self._cluster, self._log, self._listener, self._disk = cluster, shared_log, listener, disk
        self._checkpointed: Offsets = {}  # where the logs are needed from, by our last checkpoint

    async def trim_regularly(self) -> None:
        """Save progress and delete what has been read, at the start and every few minutes."""
        cluster, ownership = self._cluster, self._listener.ownership
        needed_from: Offsets = {}  # a round behind, so that every worker has read that far
        while True:
            if (lease := ownership.lease) is None:
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            with suppress(PartitionsRevokedError):
                read_to = dict(self._listener.positions.read_to)
                if progress := self._listener.positions.unsaved():
                    await lease.commit(progress)
                await cluster.retrying(partial(trim, cluster, read_to | needed_from))
                await cluster.retrying(self._log.catch_up)
                if ownership.serves(0):
                    forgotten = self._log.view.forgotten
                    await cluster.retrying(partial(renew_letters, cluster, lease.commit, forgotten))
                if ownership.lease:  # and so no partition is about to be opened
                    ownership.store.delete_unassigned()
                    self._disk.mark_current()
            needed_from = self._checkpointed
            await asyncio.sleep(_TRIM_SECONDS)

    async def write_checkpoints(self) -> None:
        """As partition 0's owner, write one when the log outgrows the last, or after an erasure."""
        cluster, shared_log, ownership = self._cluster, self._log, self._listener.ownership
        log_tp, checkpoints = cluster.partitions(SHARED, CHECKPOINTS)
        forgotten, generation, ended_at = shared_log.view.forgotten, 0, -math.inf
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            is_long = shared_log.bytes_read > max(shared_log.checkpoint_bytes, _LEAST_LOG_BYTES)
            has_erased = generation != forgotten.generation and not forgotten.under_way
            is_due = is_long or (has_erased and time.monotonic() > ended_at + _TRIM_SECONDS)
            if not (is_due and ownership.serves(0) and (lease := ownership.lease)):
                continue
            with suppress(PartitionsRevokedError):
                began_in = forgotten.generation
                await cluster.retrying(shared_log.catch_up)
                offset, frames = await shared_log.checkpoint()
                start, size = await write_checkpoint(cluster, lease.commit, frames)
                # From this commit on, workers start from the new checkpoint.
                await lease.commit(batch_of_progress(cluster, {checkpoints: ReadPosition(start)}))
                self._checkpointed = {log_tp: offset, checkpoints: start}
                generation, ended_at, shared_log.checkpoint_bytes = began_in, time.monotonic(), size


async def trim(cluster: Cluster, read_to: Offsets) -> None:
    """Delete internal records that have been read, and inputs that are also a week old."""
    internal = {tp: read_to[tp] for tp in cluster.partitions(*INTERNAL, *LOGS) if tp in read_to}
    ours = cluster.partitions(*await ours_to_trim(cluster, INPUTS))
    inputs = [tp for tp in ours if tp in read_to]
    recent = await cluster.offsets_at(inputs, time.time() - PUBLIC_SECONDS)
    due = internal | {tp: min(read_to[tp], recent.get(tp, read_to[tp])) for tp in inputs}
    firsts, ends = await cluster.beginnings(due), await cluster.ends(due)
    spans = {tp: range(firsts[tp], at) for tp, at in due.items() if firsts[tp] < at <= ends[tp]}
    # A broker keeps a partition's last segment on its disk, until a write closes it.
    emptied = {tp: spans[tp] for tp in inputs if tp in spans and due[tp] == ends[tp]}
    if await cluster.has_records(emptied):
        await write_markers(cluster, emptied)
    if spans:
        await cluster.admin.delete_records({tp: RecordsToDelete(due[tp]) for tp in spans})

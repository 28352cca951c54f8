"""How far a lease has read its partitions, and what the broker deleted before it got there."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence

from aiokafka import ConsumerRecord, TopicPartition

from tidemem.streams.kafka.cluster import WORKERS, Cluster, Offsets
from tidemem.streams.kafka.progress import ReadPosition, batch_of_progress, read_progress
from tidemem.streams.kafka.sender import ProduceBatch

log = logging.getLogger(__name__)


class Positions:
    def __init__(self, cluster: Cluster) -> None:
        self.read_to: Offsets = {}  # by the batches that are committed
        self._cluster = cluster
        self._saved: dict[TopicPartition, ReadPosition] = {}

    async def begin(self, partitions: Collection[TopicPartition]) -> Offsets:
        """Return where to read from. Call it once the last owner has been fenced."""
        if not partitions:
            return {}
        cluster, starts = self._cluster, {}
        found, saved = await cluster.commits(partitions, WORKERS), await read_progress(cluster)
        firsts, ends = await cluster.beginnings(partitions), await cluster.ends(partitions)
        self._saved = {tp: saved[tp] for tp in partitions if tp in saved}
        for tp in partitions:
            at = found[tp].offset
            if at < 0:  # the group's offsets have expired, or it never had any
                at = saved[tp].read_to if tp in saved else firsts[tp]
            starts[tp] = at = at if at <= ends[tp] else firsts[tp]  # a topic made anew
            # Behind a group that was rewound lie records that were read, and may have been trimmed.
            self.read_to[tp] = max(at, min(saved[tp].read_to, firsts[tp])) if tp in saved else at
        return starts

    def unsaved(self) -> ProduceBatch:
        """Return the `progress` records that have changed. The caller must commit them."""
        rows = {tp: ReadPosition(at, self._lost(tp)) for tp, at in self.read_to.items()}
        rows = {tp: row for tp, row in rows.items() if row != self._saved.get(tp)}
        self._saved |= rows
        return batch_of_progress(self._cluster, rows)

    async def losses(self, records: Sequence[ConsumerRecord], ends: Offsets) -> ProduceBatch:
        """Return `progress` records that count what the broker deleted in a batch's gaps."""
        had = Counter((record.topic, record.partition) for record in records)
        gaps = [tp for tp, end in ends.items() if end - self.read_to[tp] > had[tp]]
        rows = {}
        for tp, first in (await self._cluster.beginnings(gaps) if gaps else {}).items():
            gone = range(max(self.read_to[tp], self._saved[tp].read_to), min(first, ends[tp]))
            read = sum((r.topic, r.partition) == tp and r.offset in gone for r in records)
            if (lost := len(gone) - read) > 0:
                log.error("%d records of %s were deleted before they were read", lost, tp.topic)
                rows[tp] = ReadPosition(gone.stop, self._lost(tp) + lost)
                self.read_to[tp] = gone.stop
        self._saved |= rows
        return batch_of_progress(self._cluster, rows)

    def _lost(self, tp: TopicPartition) -> int:
        return self._saved[tp].lost if tp in self._saved else 0

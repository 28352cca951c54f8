"""Keeping dead letters until someone has dealt with them, except those of forgotten users.

No letter stays in place for over a week. One that still waits is then written again, and the old
ones are deleted, so a forgotten user's letters leave the disk though others' are kept for ever.
"""

import logging
import time

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.admin import RecordsToDelete

from tidemem.schemas.wire import DeadLetter
from tidemem.state.markers import Markers
from tidemem.streams.dead_letters import is_about
from tidemem.streams.kafka.cluster import Cluster, Offsets
from tidemem.streams.kafka.dead_letters import RETRIES
from tidemem.streams.kafka.sender import BATCH_BYTES, Message, size_of
from tidemem.streams.kafka.shared.checkpoints import Deliver
from tidemem.streams.kafka.topics import PUBLIC_SECONDS, ours_to_trim
from tidemem.streams.kafka.worker.transactions import write_markers
from tidemem.streams.stage import Topic

log = logging.getLogger(__name__)


async def renew_letters(cluster: Cluster, deliver: Deliver, forgotten: Markers) -> None:
    """Delete the letters that are a week old, once those that still wait are written again."""
    held = await cluster.spans(Topic.DEAD_LETTERS)
    recent = await cluster.offsets_at(held, time.time() - PUBLIC_SECONDS)
    old = {tp: range(span.start, recent.get(tp, span.stop)) for tp, span in held.items()}
    # Markers alone are not worth deleting, since that would write another.
    if not (await cluster.has_records(old) and await ours_to_trim(cluster, [Topic.DEAD_LETTERS])):
        return
    dealt_with = await cluster.committed(old, RETRIES)
    for tp, span in old.items():
        waiting = range(max(dealt_with[tp], span.start), span.stop)
        await _write_again(cluster, deliver, tp, waiting, forgotten)
    await _delete(cluster, {tp: span.stop for tp, span in old.items() if span})


async def _delete(cluster: Cluster, before: Offsets) -> None:
    """Delete the records before those offsets.

    A broker keeps a partition's last segment, so an emptied partition gets a marker to close it.
    """
    ends = await cluster.ends(before)
    if emptied := [tp for tp in before if before[tp] == ends[tp]]:
        await write_markers(cluster, emptied)
    await cluster.admin.delete_records({tp: RecordsToDelete(at) for tp, at in before.items()})


async def _write_again(
    cluster: Cluster, deliver: Deliver, tp: TopicPartition, span: range, forgotten: Markers
) -> None:
    kept: list[Message] = []
    size = dropped = 0
    async for record in cluster.read({tp: span}):
        if forgotten.rows and is_about(record.key, _letter_in(record), forgotten.of):
            dropped += 1
            continue
        kept.append((record.key, record.value))
        if (size := size + size_of(kept[-1])) > BATCH_BYTES:
            await deliver({tp: kept})
            kept, size = [], 0
    if kept:
        await deliver({tp: kept})
    if dropped:
        log.info("Deleted %d dead letters of forgotten users", dropped)


def _letter_in(record: ConsumerRecord) -> DeadLetter:
    try:
        return msgspec.json.decode(record.value or b"", type=DeadLetter)
    except ValueError:  # another program's, which is kept as if it were a payload
        return DeadLetter("", -1, -1, "", record.value or b"", truncated=False)

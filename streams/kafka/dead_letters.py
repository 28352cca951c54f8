"""Reading the dead letters, and retrying or dismissing them."""

from collections.abc import AsyncIterator, Mapping

from aiokafka import TopicPartition

from tidemem.schemas.messages import Envelope
from tidemem.schemas.wire import DeadLetter
from tidemem.streams.dead_letters import Dismissed, Retried
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.codec import decode_public
from tidemem.streams.kafka.sender import open_sender
from tidemem.streams.stage import INPUTS, Send, Topic

RETRIES = "dead-letter-retries"  # a consumer group, whose offsets say what has been dealt with


async def waiting_letters(cluster: Cluster) -> dict[TopicPartition, range]:
    """Return the offsets of the letters that have been neither retried nor dismissed."""
    held = await cluster.spans(Topic.DEAD_LETTERS)
    dealt_with = await cluster.committed(held, RETRIES)
    spans = {tp: range(max(span.start, dealt_with[tp]), span.stop) for tp, span in held.items()}
    return {tp: span for tp, span in spans.items() if span}


async def list_letters(cluster: Cluster, *, retried_too: bool) -> list[DeadLetter]:
    cluster.require(Topic.DEAD_LETTERS)
    spans = await (cluster.spans(Topic.DEAD_LETTERS) if retried_too else waiting_letters(cluster))
    letters = [letter async for _, letter in _letters(cluster, spans)]
    return sorted(letters, key=lambda letter: (letter.topic, letter.partition, letter.offset))


async def retry_letters(cluster: Cluster) -> Retried:
    """Send each waiting letter's record to its topic again. A bad one becomes a new letter."""
    cluster.require(Topic.DEAD_LETTERS, *INPUTS)
    inputs = {cluster.name(topic): topic for topic in INPUTS}
    spans = await waiting_letters(cluster)
    incomplete = 0

    async def originals() -> AsyncIterator[Send]:
        nonlocal incomplete
        async for key, letter in _letters(cluster, spans):
            if letter.truncated or letter.topic not in inputs:
                incomplete += 1
            else:
                yield Send(inputs[letter.topic], key, Envelope(letter.payload))

    async with open_sender(cluster) as sender:
        sent = await sender.publish_all(originals())
    await cluster.skip(spans, RETRIES)
    return Retried(sent, incomplete)


async def dismiss_letters(cluster: Cluster) -> Dismissed:
    """Let the waiting letters expire."""
    cluster.require(Topic.DEAD_LETTERS)
    spans = await waiting_letters(cluster)
    count = sum([1 async for _ in _letters(cluster, spans)])
    await cluster.skip(spans, RETRIES)
    return Dismissed(count)


async def _letters(
    cluster: Cluster, spans: Mapping[TopicPartition, range]
) -> AsyncIterator[tuple[bytes | None, DeadLetter]]:
    """Yield each letter with its key. A letter that was written twice is yielded once."""
    seen = set()
    async for record in cluster.read(spans):
        letter = decode_public(record, DeadLetter, "Only tidemem may write to that topic.")
        place = (letter.topic, letter.partition, letter.offset, hash(letter.payload))
        if place not in seen:
            seen.add(place)
            yield record.key, letter

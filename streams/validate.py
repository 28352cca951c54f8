"""The edge of the pipeline: parse public records, and re-key them or dead-letter them."""

from collections.abc import Callable, Sequence

from tidemem.schemas.errors import RecordError
from tidemem.schemas.messages import Envelope, Query
from tidemem.schemas.parsing import (
    Fields,
    parse_id,
    parse_interaction,
    parse_item,
    parse_json_object,
    parse_request,
)
from tidemem.schemas.wire import DeadLetter, Item
from tidemem.streams.stage import Effects, Send, Topic, Worker

_DEAD_LETTER_BYTES = 64 * 1024


def validate_interactions(batch: Sequence[Envelope], worker: Worker) -> Effects:
    skew = worker.settings.max_clock_skew_seconds

    def route(envelope: Envelope) -> Send:
        seen = parse_interaction(_fields(envelope))
        if envelope.received_at is not None and seen.timestamp > envelope.received_at + skew:
            raise RecordError(
                f"timestamp is more than {skew:.0f} seconds after the record was received; "
                "check the producer's clock"
            )
        return Send(Topic.INTERACTIONS_BY_USER, seen.user_id, seen)

    return _route_all(batch, Topic.INTERACTIONS, route)


def validate_items(batch: Sequence[Envelope], worker: Worker) -> Effects:
    def route(envelope: Envelope) -> Send:
        if envelope.payload is None:
            # A removed item keeps a bare row: its events alone would bring it back.
            key = (envelope.key or b"").decode(errors="surrogateescape")
            item = Item(parse_id(key, "the key of a null value"), available=False)
        else:
            item = parse_item(_fields(envelope))
        return Send(Topic.ITEMS_BY_ID, item.item_id, item)

    return _route_all(batch, Topic.ITEMS, route)


def validate_requests(batch: Sequence[Envelope], worker: Worker) -> Effects:
    def route(envelope: Envelope) -> Send:
        request = parse_request(_fields(envelope))
        query = Query(request.request_id, request.user_id, None, request.k, request.candidates)
        return Send(Topic.QUERIES, request.user_id, query)

    return _route_all(batch, Topic.REQUESTS, route)


def _fields(envelope: Envelope) -> Fields:
    if envelope.payload is None:
        raise RecordError("the value is null; expected a JSON object")
    return parse_json_object(envelope.payload)


def _route_all(
    batch: Sequence[Envelope], topic: Topic, route: Callable[[Envelope], Send]
) -> Effects:
    effects = Effects()
    for envelope in batch:
        try:
            effects.sends.append(route(envelope))
        except RecordError as error:
            payload = envelope.payload or b""
            letter = DeadLetter(
                topic.value,
                envelope.partition,
                envelope.offset,
                str(error),
                payload[:_DEAD_LETTER_BYTES],
                truncated=len(payload) > _DEAD_LETTER_BYTES,
            )
            effects.send(Topic.DEAD_LETTERS, envelope.key, letter)
    return effects

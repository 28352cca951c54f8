"""The edge of the pipeline: parse public records, and re-key them or dead-letter them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from tidemem.operators.feedback import top_rating_in
from tidemem.operators.notes.stated import job_for
from tidemem.schemas.envelopes import id_of_key, unwrapped
from tidemem.schemas.errors import RecordError
from tidemem.schemas.feedback import MEANINGS
from tidemem.schemas.fields import fields_of
from tidemem.schemas.limits import Limits
from tidemem.schemas.messages import Envelope, MemoryJob, Utterance
from tidemem.schemas.names import fold
from tidemem.schemas.parsing import (
    EARLY_SECONDS,
    PER_SECOND,
    Fields,
    check_ids,
    fine_unit,
    parse_flag,
    parse_interaction,
    parse_item,
    parse_number,
    parse_preference,
    removed_item,
)
from tidemem.schemas.requests import Request
from tidemem.schemas.spellings import fits, respelled
from tidemem.schemas.tables import Merge, user_owner
from tidemem.schemas.wire import DeadLetter, Interaction, Item, Preference, Understood
from tidemem.streams.input_warnings import Problem, RecordWarning
from tidemem.streams.stage import Effects, Send, StageContext, Topic
from tidemem.streams.stages.queries import query_for

# Of a dead letter, which may be the only copy of its record.
_PAYLOAD_BYTES, _KEY_BYTES, _CAUSE_CHARACTERS = Limits().record_bytes, 64 * 1024, 2000
_PREFERENCE_CHARACTERS = 1000
_LEAST_SCALE = 5


def validate_interactions(batch: Sequence[Envelope], context: StageContext) -> Effects:
    limits = context.settings.limits

    def route(envelope: Envelope, findings: list[RecordWarning]) -> Send:
        fields = _fields(envelope, Interaction, limits, findings)
        seen = parse_interaction(fields, partial(_lose, findings))
        findings += _event_findings(seen, context)
        check_ids(seen, limits)
        _check_clock(seen.timestamp, envelope, context)
        return Send(Topic.INTERACTIONS_BY_USER, seen.user_id, seen)

    return _route_all(batch, Topic.INTERACTIONS, route, context)


def validate_preferences(batch: Sequence[Envelope], context: StageContext) -> Effects:
    limits = context.settings.limits

    def route(envelope: Envelope, findings: list[RecordWarning]) -> Send:
        stated = parse_preference(_fields(envelope, Preference, limits, findings))
        check_ids(stated, limits)
        _check_clock(stated.timestamp, envelope, context)
        if guest := stated.merge_from:
            merge = Merge(user_owner(guest), guest, stated.user_id, stated.timestamp)
            return Send(Topic.MEMORY_JOBS, merge.owner, MemoryJob(merge.owner, merge=merge))
        if len(text := stated.text or "") > _PREFERENCE_CHARACTERS:
            raise RecordError(
                f"text has {len(text):,} characters; the limit is {_PREFERENCE_CHARACTERS:,}"
            )
        if stated.remove:  # it needs no reading, so it must not queue behind a model's calls
            job = job_for(stated, Understood(), ())
            return Send(Topic.MEMORY_JOBS, job.owner, job)
        return Send(Topic.SAID, stated.user_id, Utterance(stated.user_id, text, stated))

    return _route_all(batch, Topic.PREFERENCES, route, context)


def validate_items(batch: Sequence[Envelope], context: StageContext) -> Effects:
    limits = context.settings.limits

    def route(envelope: Envelope, findings: list[RecordWarning]) -> Send:
        if envelope.payload is None:
            item = removed_item(id_of_key(envelope.key or b""))
        else:
            item = parse_item(_fields(envelope, Item, limits, findings), partial(_lose, findings))
        ignored = [finding.name for finding in findings if finding.problem == Problem.IGNORED_FIELD]
        if item.partial and ignored:  # a misspelt field would leave the item as it is, unnoticed
            known = ", ".join(fields_of(Item))
            raise RecordError(f"{ignored[0][:80]!r} is not read as a field; choose from {known}")
        check_ids(item, limits)
        if envelope.received_at is not None:
            item = item.as_received(envelope.received_at)
        return Send(Topic.ITEMS_BY_ID, item.item_id, item)

    return _route_all(batch, Topic.ITEMS, route, context)


def validate_requests(batch: Sequence[Envelope], context: StageContext) -> Effects:
    limits = context.settings.limits

    def route(envelope: Envelope, findings: list[RecordWarning]) -> Send:
        query = query_for(_fields(envelope, Request, limits, findings), context.settings)
        return Send(Topic.QUERIES, query.user_id, query)

    return _route_all(batch, Topic.REQUESTS, route, context)


def dead_letter(envelope: Envelope, topic: str, cause: str) -> Send:
    """Return the dead letter of a refused record, cut to the size limits."""
    payload = envelope.payload or b""
    key = envelope.key and envelope.key[:_KEY_BYTES]
    kept, cause = payload[:_PAYLOAD_BYTES], cause[:_CAUSE_CHARACTERS]
    truncated = kept != payload or key != envelope.key
    letter = DeadLetter(topic, envelope.partition, envelope.offset, cause, kept, truncated)
    return Send(Topic.DEAD_LETTERS, key, letter)


def refused_preference(preference: Preference, cause: str) -> Send:
    """Return the dead letter of a preference that a later stage could not act on."""
    record = Envelope(msgspec.json.encode(preference), preference.user_id.encode(), -1, -1)
    return dead_letter(record, Topic.PREFERENCES, cause)


def _fields(
    envelope: Envelope, record: type[Struct], limits: Limits | None, findings: list[RecordWarning]
) -> Fields:
    """Return the record under its fields' own names, and add to `findings` what that took."""
    if envelope.payload is None:
        raise RecordError("the value is null; expected a JSON object")
    if limits and (size := len(envelope.payload)) > limits.record_bytes:
        raise RecordError(
            f"the record is too large: {size:,} bytes, and the limit is {limits.record_bytes:,}"
        )
    fields, taken = respelled(sent := unwrapped(envelope.payload), record)
    for key, field in taken.items():
        if field:
            findings.append(
                RecordWarning(Problem.RENAMED_FIELD, key, f"{key[:80]!r} is read as {field}.")
            )
        elif fold(key) == "deleted" and fits("deleted", sent[key]) and parse_flag(sent[key], key):
            raise RecordError("only an item can be marked as deleted; a refund takes an event back")
        elif not (key.startswith("__") or key in record.__struct_fields__):  # Debezium's, or ours
            cure = " An item's own facts go in attributes." * (record is Item)
            message = f"The field {key[:80]!r} is ignored.{cure}"
            findings.append(RecordWarning(Problem.IGNORED_FIELD, key, message))
    time_field = "updated_at" if record is Item else "timestamp"
    if (time := parse_number(fields.get(time_field))) and (unit := fine_unit(time)):
        return {**fields, time_field: time / PER_SECOND[unit]}
    return fields


def _lose(findings: list[RecordWarning], field: str, error: RecordError) -> None:
    cure = " From Kafka Connect, set decimal.handling.mode=double." * ("='" in str(error))
    message = f"A record was kept without some or all of its {field}: {error}.{cure}"
    findings.append(RecordWarning(Problem.LOST_VALUE, field, message))


def _event_findings(seen: Interaction, context: StageContext) -> Iterator[RecordWarning]:
    feedback = context.settings.feedback
    if seen.kind and seen.kind not in MEANINGS and seen.kind not in feedback.kinds:
        yield RecordWarning(
            Problem.UNKNOWN_KIND,
            seen.kind,
            f"The kind {seen.kind!r} is not known, and counts as a purchase. "
            "Say what it means under [feedback.kinds] in the settings file.",
        )
    if (rating := seen.rating or 0) > (feedback.rating_scale or _LEAST_SCALE):
        top = top_rating_in(context.view.shared, feedback)
        if top and rating > top:
            yield RecordWarning(
                Problem.ABOVE_SCALE,
                "rating",
                f"A rating of {rating:g} is above the scale of {top:g}, and counts as a liking. "
                "If the scale is another, set feedback.rating_scale in the settings file.",
            )
    if seen.timestamp < EARLY_SECONDS:
        yield RecordWarning(
            Problem.EARLY_TIME,
            "timestamp",
            "A timestamp is read as Unix seconds, and falls before 1974. "
            "If it is a count of days or a date such as 20240131, send ISO 8601.",
        )


def _check_clock(timestamp: float, envelope: Envelope, context: StageContext) -> None:
    skew = context.settings.max_clock_skew_seconds
    if envelope.received_at is not None and timestamp > envelope.received_at + skew:
        raise RecordError(
            f"timestamp is more than {skew:.0f} seconds after the record was received; "
            "check the producer's clock"
        )


def _route_all(
    batch: Sequence[Envelope],
    topic: Topic,
    route: Callable[[Envelope, list[RecordWarning]], Send],
    context: StageContext,
) -> Effects:
    effects = Effects()
    for envelope in batch:
        findings: list[RecordWarning] = []
        try:
            effects.sends.append(route(envelope, findings))
        except RecordError as error:
            effects.sends.append(dead_letter(envelope, envelope.topic or topic.value, str(error)))
        else:
            for finding in findings:
                context.input_warnings.add(topic.value, finding)
    return effects

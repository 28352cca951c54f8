"""The catalogue stage: keep each item's latest record, and embed its text once."""

import math
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from tidemem.inference.encoder import item_text, item_vectors
from tidemem.schemas.attributes import LIMIT, is_within_limits
from tidemem.schemas.limits import ATTRIBUTES
from tidemem.schemas.messages import Envelope
from tidemem.schemas.tables import CatalogueItem, Table, Write
from tidemem.schemas.wire import Item, attribute_slot
from tidemem.streams.input_warnings import OLDER_ITEM
from tidemem.streams.stage import Effects, Send, StageContext, Topic
from tidemem.streams.stages.concepts import round_if_due
from tidemem.streams.stages.validate import dead_letter


def catalogue(batch: Sequence[Item], context: StageContext) -> Effects:
    """Apply item records to the stored items, and embed those whose text is new."""
    stored, numbers = context.view.catalogue.rows, context.view.catalogue.numbers
    latest = {item.item_id: stored[item.item_id].item for item in batch if item.item_id in stored}
    effects = Effects()
    for item in batch:
        is_known = item.item_id in latest or numbers.find(item.item_id) is not None
        merged = item.applied_to(earlier := latest.get(item.item_id))
        if merged == earlier and (item.updated_at or math.inf) < (merged.updated_at or 0):
            context.input_warnings.add(Topic.ITEMS, OLDER_ITEM)
        if item.partial and not is_known:  # a feed of prices must not add nameless items to lists
            effects.sends.append(_refusal(item, "is no known item, so it cannot be changed"))
        elif item.partial and _has_outgrown(merged):
            effects.sends.append(_refusal(item, f"cannot take more attributes, since {LIMIT}"))
        else:
            latest[item.item_id] = merged
    changed = [
        item for id_, item in latest.items() if id_ not in stored or stored[id_].item != item
    ]

    for item, vector in zip(changed, _vectors(changed, context), strict=True):
        previous = stored.get(item.item_id)
        added_at = previous.added_at if previous else context.view.shared.stream_time
        row = CatalogueItem(item, previous.version + 1 if previous else 1, vector, added_at)
        effects.put(Table.ITEMS, row)
    effects.sends += round_if_due(context, new_items=len(changed))
    return effects


def redated(rows: Iterable[CatalogueItem], now: float) -> list[Write]:
    """Return writes that set `updated_at` to now, for the items in which it is in the future."""
    items = ((row, row.item.as_received(now)) for row in rows)
    return [
        Write(Table.ITEMS, row.key, replace(row, item=item))
        for row, item in items
        if item != row.item
    ]


def _has_outgrown(item: Item) -> bool:
    """Return whether the item has too many attributes, or too many dates of cleared ones."""
    return not is_within_limits(item.attributes) or len(item.dates) > 2 * ATTRIBUTES


def _refusal(item: Item, cause: str) -> Send:
    """Return a dead letter of a partial record, written out again so that it can be retried."""
    fields = {field: getattr(item, field) for field in item.partial if "." not in field}
    cleared = set(item.partial).difference(fields, map(attribute_slot, item.attributes))
    attributes = dict.fromkeys(slot.partition(".")[2] for slot in sorted(cleared)) | item.attributes
    if attributes or "attributes" in fields:
        fields["attributes"] = attributes or None
    payload = msgspec.json.encode(fields | {"partial": True})
    record = Envelope(payload, item.item_id.encode(), -1, -1)
    return dead_letter(record, Topic.ITEMS, f"{item.item_id!r} {cause}; send its whole record")


def _vectors(items: Sequence[Item], context: StageContext) -> list[bytes]:
    """Return the items' vectors. Only a new text is embedded, so a change of stock never waits."""
    rows = (context.view.catalogue.rows.get(item.item_id) for item in items)
    known = {item_text(row.item): row.vector for row in rows if row}
    new = [item for item in items if item_text(item) not in known]
    known.update(zip(map(item_text, new), item_vectors(new, context.encoder), strict=True))
    return [known[item_text(item)] for item in items]

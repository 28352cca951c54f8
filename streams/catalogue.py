"""The catalogue stage: keep each item's latest record, and embed its text once."""

from collections.abc import Sequence

from tidemem.inference.encoder import item_vectors
from tidemem.schemas.messages import MemoryJob
from tidemem.schemas.tables import CatalogueItem, Table, item_owner
from tidemem.schemas.wire import Item
from tidemem.streams.stage import Effects, Topic, Worker


def catalogue(batch: Sequence[Item], worker: Worker) -> Effects:
    stored = worker.view.catalogue.rows
    latest = {item.item_id: stored[item.item_id].item for item in batch if item.item_id in stored}
    for item in batch:
        if item.replaces(latest.get(item.item_id, item)):
            latest[item.item_id] = item
    changed = [
        item for id_, item in latest.items() if id_ not in stored or stored[id_].item != item
    ]

    effects = Effects()
    for item, vector in zip(changed, item_vectors(changed, worker.encoder), strict=True):
        previous = stored.get(item.item_id)
        row = CatalogueItem(item, previous.version + 1 if previous else 1, vector)
        owner = item_owner(item.item_id)
        effects.put(Table.ITEMS, row)
        effects.send(Topic.MEMORY_JOBS, owner, MemoryJob(owner, item=row))
    return effects

"""One user's live memory, read from the broker with no worker."""

from collections.abc import Callable

from tidemem.schemas.tables import Table, user_owner
from tidemem.state.view import View
from tidemem.streams.kafka.cluster import TRANSACTION_SECONDS, Cluster
from tidemem.streams.kafka.codec import encode_key, key_prefix
from tidemem.streams.kafka.manifest import Manifest
from tidemem.streams.kafka.partitioner import partition_of_id
from tidemem.streams.kafka.shared.partial_view import PartialView
from tidemem.streams.kafka.shared.shared_log import open_shared_log
from tidemem.streams.kafka.topics import CHANGELOG
from tidemem.streams.tasks import running


class HeldRows(dict[bytes, bytes | None]):
    """Changelog rows in a dictionary, in the place of a worker's tables."""

    def get_row(self, partition: int, table: Table, *key: str) -> bytes | None:
        return self.get(encode_key(table, key))

    def values_of(self, partition: int, table: Table, owner: str) -> list[bytes]:
        prefix = key_prefix(table, owner)
        return [value for key, value in self.items() if value and key.startswith(prefix)]


async def read_user(
    cluster: Cluster, manifest: Manifest, user_id: str, advance: Callable[[int], None]
) -> View:
    """Return a view of the shared state and of one user's rows."""
    home, rows = partition_of_id(user_id, manifest.partitions), HeldRows()
    theirs = (key_prefix(Table.EVENTS, user_id), key_prefix(Table.NOTES, user_owner(user_id)))
    spans = {tp: span for tp, span in (await cluster.spans(CHANGELOG)).items() if tp[1] == home}
    async for record in cluster.read(spans):
        if record.key.startswith(theirs):
            rows[record.key] = record.value
        advance(1)
    view = PartialView(manifest.dimension, manifest.settings, manifest.partitions, rows)
    async with open_shared_log(cluster, view) as log, running(log.follow()):
        await log.load(TRANSACTION_SECONDS)
        await log.lock.run(lambda: view.hold([user_id]))
    return view

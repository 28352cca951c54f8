"""Reading the changelog with no worker."""

from collections.abc import AsyncIterator, Callable
from typing import cast

from tidemem.schemas.tables import Row
from tidemem.state.view import View
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.codec import RawRecord, decode_write
from tidemem.streams.kafka.manifest import Manifest
from tidemem.streams.kafka.topics import CHANGELOG
from tidemem.streams.view_builder import ScratchFile, ViewBuilder


async def live_records(
    cluster: Cluster, advance: Callable[[int], None]
) -> AsyncIterator[RawRecord]:
    """Yield the latest version of each row that has not been deleted, a partition at a time."""
    for tp, span in (await cluster.spans(CHANGELOG)).items():
        latest = ScratchFile("offset INTEGER PRIMARY KEY, key UNIQUE, value")
        async for record in cluster.read({tp: span}):
            latest.run(
                "REPLACE INTO rows VALUES (?, ?, ?)", record.offset, record.key, record.value
            )
            advance(1)
        for found in latest.run("SELECT * FROM rows WHERE value IS NOT NULL"):
            yield RawRecord(tp.topic, tp.partition, *found)


async def read_view(cluster: Cluster, manifest: Manifest, advance: Callable[[int], None]) -> View:
    """Return every table as it stands, with item rows derived from all the events."""
    builder = ViewBuilder(manifest.dimension)
    async for record in live_records(cluster, advance):
        builder.put(cast(Row, decode_write(record).row))
    return builder.build(manifest.settings)

"""Runs `tidemem publish`."""

from argparse import Namespace

from tidemem.cli.display.terminal import counted, plain, progress_bar, show, show_json, warn
from tidemem.cli.resources.cluster import with_cluster
from tidemem.cli.resources.datasets import dataset_of
from tidemem.replay.publish import Published, publish
from tidemem.schemas.settings import Limits
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.topics import ensure_topics
from tidemem.streams.stage import Topic


def run(arguments: Namespace) -> None:
    async def send(cluster: Cluster) -> Published:
        with (
            progress_bar() as progress,
            dataset_of(
                arguments, progress, only_logged_items=arguments.only_logged_items
            ) as dataset,
        ):
            warn(dataset.warnings())
            await ensure_topics(cluster, (Topic.ITEMS, Topic.INTERACTIONS))
            if not (await cluster.workers())[0]:
                warn(["No worker is running on this prefix; the records will wait for one."])
            return await publish(cluster, dataset, arguments.speed, progress)

    done = with_cluster(arguments, send)
    if done.too_large:
        records = counted(done.too_large, "record")
        warn([f"Not sent: {records} over the limit of {Limits().record_bytes:,} bytes."])
    if arguments.json:
        show_json(done)
    else:
        show(plain(f"Published {counted(done.items, 'item')} and {counted(done.events, 'event')}."))

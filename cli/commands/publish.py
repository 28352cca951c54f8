"""Send a log to Kafka or to `serve`, as a stream."""

import asyncio
from argparse import Namespace

from msgspec.structs import asdict

from tidemem.cli.display.terminal import counted, progress_bar, show_result, warn
from tidemem.cli.flags import Flags, number
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import Limits


def add_flags(add: Flags) -> None:
    add.files()
    add.json()
    speed = "times real time: at 86400, a day takes a second (default: flat out)"
    add("--speed X", speed, number(1e-6, 1e12))
    add.only_logged_items()
    add("--url URL", "of `tidemem serve`, in place of --kafka")
    add.kafka("the broker")


def run(arguments: Namespace) -> None:
    if (arguments.kafka is None) == (arguments.url is None):
        raise InputError("say where to publish with either --kafka HOST:PORT, or --url for `serve`")
    counts = asyncio.run((_to_kafka if arguments.url is None else _to_server)(arguments))
    if counts["too_large"]:
        records = counted(counts["too_large"], "record")
        warn(f"Not sent: {records} over the limit of {Limits().record_bytes:,} bytes.")
    items, events = counted(counts["items"], "item"), counted(counts["events"], "event")
    show_result(arguments, counts, f"Published {items} and {events}.")


async def _to_kafka(arguments: Namespace) -> dict[str, int]:
    from tidemem.cli.resources.cluster import connection_of
    from tidemem.cli.resources.datasets import dataset_of
    from tidemem.replay.publish import publish
    from tidemem.streams.kafka.cluster import open_cluster
    from tidemem.streams.kafka.topics import ensure_topics
    from tidemem.streams.stage import Topic

    async with open_cluster(connection_of(arguments)) as cluster:
        with progress_bar() as progress, dataset_of(arguments, progress) as dataset:
            await ensure_topics(cluster, (Topic.ITEMS, Topic.INTERACTIONS))
            if not (await cluster.workers())[0]:
                warn("No worker is running on this prefix; the records will wait for one.")
            return asdict(await publish(cluster, dataset, arguments.speed, progress))


async def _to_server(arguments: Namespace) -> dict[str, int]:
    from tidemem.cli.resources.datasets import dataset_of
    from tidemem.replay.publish import HttpSink, publish_to
    from tidemem.streams.http.client import open_client
    from tidemem.streams.kafka.connection import load_config

    async with open_client(arguments.url, load_config(arguments.config).http_token) as client:
        await (server := HttpSink(client)).check()
        with progress_bar() as progress, dataset_of(arguments, progress) as dataset:
            done = await publish_to(server, dataset, arguments.speed, progress)
            progress("Waiting for the server to take the events in", None)
            await server.settle()
    warn(*(f"The server says: {warning}" for warning in server.warnings))
    if server.refused:
        refused = counted(server.refused, "record")
        warn(f"The server refused {refused}. The first: {server.first_refusal}")
    return asdict(done) | {"refused": server.refused}

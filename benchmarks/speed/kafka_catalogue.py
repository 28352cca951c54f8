"""What a large catalogue costs a worker: memory, time to start, and time to change one item.

    .venv/bin/python benchmarks/speed/kafka_catalogue.py [--items N]

The shop is generated, and has as many events as items. The worker's memory is read after it has
given a list for each of 2,000 more events.
"""

import argparse
import gc
import sys
import time
from contextlib import nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from generated import BATCH, Shop, enveloped, opened, run
from kafka_rig import Deployment, local_broker, row

from tidemem.schemas.parsing import parse_interaction
from tidemem.schemas.settings import Settings
from tidemem.streams.stage import Topic

ITEMS, EVENTS_PER_USER, LATER_EVENTS = 200_000, 8, 2000
MOST_BYTES = 1.2e9


def measure(items=ITEMS) -> list[dict]:
    shop = Shop(items // EVENTS_PER_USER, items)
    pipeline = opened(shop)
    for _ in range(items // BATCH):
        run(pipeline, Topic.INTERACTIONS, enveloped(shop.events(shop.choices(BATCH))))
    rewording = reworded_in(pipeline, shop.items()[0])
    placing = placed_in(pipeline.view())
    later = list(map(parse_interaction, shop.events(shop.choices(LATER_EVENTS))))
    with local_broker() as broker, Deployment(*broker) as deployment:
        deployment.warm_start(pipeline.view(), Settings())
        del pipeline, shop
        gc.collect()
        began = time.monotonic()
        (worker,) = deployment.start_workers(1)
        starting = time.monotonic() - began
        deployment.work_off(later, deployment.is_drained)
        resident = worker.resident_bytes()
    return [
        row(
            f"A worker's memory, with {items:,} items and as many events",
            f"{resident / 1e9:.2f} GB",
            "",
            f"{resident / items / 1e3:.1f} KB an item",
            f"{MOST_BYTES / 1e9} GB",
            resident <= MOST_BYTES,
        ),
        row("Its start, on an empty disk", f"{starting:.0f} s", "", ""),
        row("Placing every item under a new round, beside the stages", f"{placing:.1f} s", "", ""),
        row(
            "Indexing anew after a batch that changes an item's text", f"{rewording:.2f} s", "", ""
        ),
    ]


def reworded_in(pipeline, item):
    """Return the CPU seconds until the view can rank again."""
    pipeline.view().items()
    began = time.process_time()
    run(pipeline, Topic.ITEMS, enveloped([item | {"title": f"{item['title']}, improved"}]))
    pipeline.view().items()
    return time.process_time() - began


def placed_in(view):
    """Return the CPU seconds that taking up a round takes."""
    began = time.process_time()
    view.shared.concepts.catch_up(nullcontext)
    return time.process_time() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=ITEMS)
    for found in measure(parser.parse_args().items):
        print(" | ".join(map(str, found.values())))

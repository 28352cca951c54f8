"""Whether facts from a newcomer's first reviews help to predict their next items.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/facts.py MODEL [--log L] [--users N]

The log is streamed a day at a time. The model reads the first two reviews of the sampled users, and
no other. Each of their events that follows one or two earlier ones is ranked in the whole
catalogue, with their facts and without. Users who began in the earlier half are for tuning.
"""

import argparse
import itertools
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from tidemem.inference.account import Account
from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.inference.models import ModelLimits, open_model
from tidemem.replay.evaluation.metrics import Resampled, gains
from tidemem.replay.evaluation.protocols import EVENT_ORDER
from tidemem.replay.readers.dataset import open_dataset
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import Envelope, Query
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import DAY, Settings
from tidemem.schemas.tables import NoteKind, user_owner
from tidemem.state.view import View
from tidemem.streams.embedded import EmbeddedRuntime
from tidemem.streams.stage import StageContext, Topic
from tidemem.streams.stages.serve import answers

READ = 2  # of each user's reviews
METRICS = ("hr@10", "ndcg@10")


def load(log, users):
    """The items, the events with only the reviews to read, and those by user and then by day."""
    files = Path(os.environ["TIDEMEM_DATA"]) / log
    with open_dataset(files / "interactions.parquet", files / "items.parquet") as dataset:
        rows = dataset.interactions("SELECT *, NULL AS label FROM events", EVENT_ORDER)
        items, events = list(dataset.items), [event for event, _ in rows]
    sampled = set(sorted({event.user_id for event in events}, key=stable_hash)[:users])
    read = defaultdict(list)
    for at, event in enumerate(events):
        if event.user_id in sampled and len(read[event.user_id]) < READ:
            read[event.user_id].append(event)
        else:
            events[at] = msgspec.structs.replace(event, text=None)
    return items, events, {user: by_day(own) for user, own in read.items()}


def by_day(events):
    return [list(day) for _, day in itertools.groupby(events, lambda e: e.timestamp // DAY)]


def pipeline(worker, items):
    runtime = EmbeddedRuntime(replace(worker, view=View(worker.encoder.dimension)))
    publish(runtime, Topic.ITEMS, items)
    return runtime


def publish(runtime, topic, records):
    for record in records:
        runtime.send(topic, None, Envelope(msgspec.json.encode(record)))
    runtime.drain()


def fill_the_cache(worker, items, read):
    """Ask in two large batches what the stream would ask a few at a time."""
    runtime = pipeline(worker, items)
    for turn in itertools.zip_longest(*read.values(), fillvalue=()):
        publish(runtime, Topic.INTERACTIONS, itertools.chain(*turn))


def ranks(event, worker):
    """The item's rank without the user's facts, and with them."""

    def rank():
        query = Query(event.event_id, event.user_id, event.timestamp, 100, with_reasons=False)
        listed = [item.item_id for item in answers([query], worker)[0].items]
        return listed.index(event.item_id) + 1 if event.item_id in listed else None

    memory = worker.view.memory
    facts = [n for n in memory.of(user_owner(event.user_id)) if n.kind == NoteKind.FACT]
    with_facts = rank()
    for fact in facts:
        memory.remove(*fact.key)
    without = rank()
    for fact in facts:
        memory.put(fact)
    return without, with_facts, len(facts)


def measure(worker, items, events, read, score=ranks):
    runtime, scored = pipeline(worker, items), []
    for day in by_day(events):
        for event in day:
            earlier = len(runtime.view().users.history(event.user_id))
            is_liked = not event.rating or event.rating > 2
            if event.user_id in read and 0 < earlier <= READ and is_liked:
                scored.append((event.user_id, *score(event, runtime.context)))
        publish(runtime, Topic.INTERACTIONS, day)
    return scored


def show(name, scored):
    users, without, with_facts, facts = zip(*scored, strict=True)
    resampled = Resampled.of(np.stack([gains(without), gains(with_facts)], axis=1), users)
    before, gain = resampled.scores(0), resampled.difference(1, 0)
    cells = (
        f"{before[m]:.3f} | {gain[m]:+.3f} [{low:+.3f}, {high:+.3f}]"
        for m in METRICS
        for low, high in [gain["ci95"][m]]
    )
    print(f"| {name} | {len(users):,} | {np.mean(np.array(facts) > 0):.0%} | {' | '.join(cells)} |")


def prepare():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lm", metavar="MODEL", help="as for tidemem replay --lm")
    parser.add_argument("--log", default="steam-2018", help="a folder in TIDEMEM_DATA")
    parser.add_argument("--users", type=int, default=300)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    method = method_named("tidemem", ("calls_per_event=1", *given.set))
    settings = Settings(method=method, recommend_after_events=False)
    model = open_model(given.lm, "TIDEMEM_LM_API_KEY", cache_folder(), ModelLimits(128, 7200))
    encoder = CachedEncoder(SentenceEncoder(settings.encoder), cache_folder())
    worker = StageContext(View(1), settings, encoder, memory_lm=model.charged_to(Account()))
    return worker, *load(given.log, given.users)


def main():
    worker, items, events, read = prepare()
    fill_the_cache(worker, items, read)
    scored, tuning = measure(worker, items, events, read), set(list(read)[: len(read) // 2])
    heads = " | ".join(f"{metric.upper()} | With facts" for metric in METRICS)
    print(f"| Users | Events | Had a fact | {heads} |\n{'|---' * 7}|")
    show("Earlier half", [row for row in scored if row[0] in tuning])
    show("Later half", [row for row in scored if row[0] not in tuning])


if __name__ == "__main__":
    main()

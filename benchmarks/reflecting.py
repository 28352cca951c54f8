"""LM_Mem reading a review of each of Beauty's first events: what the two LM benchmarks time."""

import itertools
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from generated import BATCH, INGESTING, run

from tidemem.inference.account import Account, Usage
from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.inference.models import Model, ModelLimits, open_model
from tidemem.operators.lm.prompting.evidence import title_of
from tidemem.operators.lm.quota import surprise
from tidemem.replay.evaluation.protocols import EVENT_ORDER
from tidemem.replay.readers.dataset import open_dataset
from tidemem.schemas.messages import Envelope, Reflection
from tidemem.schemas.methods import Method
from tidemem.schemas.settings import DEFAULT_ENCODER
from tidemem.schemas.tables import Event
from tidemem.state.view import View
from tidemem.streams.embedded import EmbeddedRuntime
from tidemem.streams.stage import StageContext, Topic

REVIEW = "It works well on my curly hair, and I am glad that it has no perfume."  # Beauty has none
TIMEOUT = 3600.0  # on a slow server, a call that was given up would pass for a quick one


@dataclass
class Reflector:
    context: StageContext
    model: Model
    unused: list  # of events, no two with the same user or title, so that few prompts repeat

    def take(self, count):
        events, self.unused = self.unused[:count], self.unused[count:]
        if len(events) < count:
            sys.exit(f"only {len(events)} events are left to reflect on, of the {count} wanted")
        view = self.context.view
        return [Reflection(Event.of(e), REVIEW, surprise(Event.of(e), view)) for e in events]

    def time(self, count, batch):
        """The seconds from the first reflection sent to the last note stored, and the usage."""
        causes, account, view = self.take(count), Account(), self.context.view
        runtime = EmbeddedRuntime(replace(self.context, memory_lm=self.model.charged_to(account)))
        edits, began = len(view.edits), time.perf_counter()
        for first in range(0, count, batch):
            for cause in causes[first : first + batch]:
                runtime.send(Topic.REFLECTIONS, cause.event.user_id, cause)
            runtime.drain()
        seconds, usage = time.perf_counter() - began, account.by_purpose.get("facts", Usage())
        if usage.calls == usage.invalid:
            sys.exit(f"no call got a valid reply: {usage}")
        # A repeated prompt is no call, and so only lowers a rate of calls.
        if usage.cached > count / 100 or len(view.edits) == edits:
            sys.exit(f"{len(view.edits) - edits} edits were stored, after {usage}")
        return seconds, usage


@contextmanager
def reflector(url, concurrency, events):
    """The caches of replies and of their vectors start empty."""
    encoder = SentenceEncoder(DEFAULT_ENCODER)
    cached = CachedEncoder(encoder, cache_folder())
    settings = msgspec.structs.replace(INGESTING, method=Method(calls_per_event=1))
    context = StageContext(View(cached.dimension), settings, cached)
    items, log = _first(events)
    runtime = EmbeddedRuntime(context)
    for topic, records in ((Topic.ITEMS, list(items.values())), (Topic.INTERACTIONS, log)):
        for first in range(0, len(records), BATCH):
            batch = records[first : first + BATCH]
            run(runtime, topic, [Envelope(msgspec.json.encode(record)) for record in batch])
    with tempfile.TemporaryDirectory() as name:
        model = open_model(url, "TIDEMEM_LM_API_KEY", Path(name), ModelLimits(concurrency, TIMEOUT))
        context = replace(context, instruction_encoder=CachedEncoder(encoder, Path(name)))
        yield Reflector(context, model, _distinct(log, items))


def _first(count):
    files = Path(os.environ["TIDEMEM_DATA"]) / "beauty-2014"
    with open_dataset(files / "interactions.parquet", files / "items.parquet") as dataset:
        rows = dataset.interactions("SELECT *, NULL AS label FROM events", EVENT_ORDER)
        events = [event for event, _ in itertools.islice(rows, count)]
        chosen = {event.item_id for event in events}
        return {item.item_id: item for item in dataset.items if item.item_id in chosen}, events


def _distinct(events, items):
    """Return events of different users and titles, the latest first."""
    users, titles, kept = set(), set(), []
    for event in reversed(events):
        title = title_of(items[event.item_id])
        if event.user_id not in users and title not in titles:
            users.add(event.user_id)
            titles.add(title)
            kept.append(event)
    return kept

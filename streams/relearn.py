"""Training a ranker anew from stored events, for a memory whose ranker has other features."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from msgspec.structs import replace

from tidemem.inference.encoder import SentenceEncoder
from tidemem.operators.ranking.learn import untrained
from tidemem.schemas.settings import RankerSettings, Settings
from tidemem.schemas.tables import Event, Table, Write
from tidemem.state.owned.events import Events
from tidemem.state.view import View
from tidemem.streams.embedded import EmbeddedRuntime
from tidemem.streams.stage import StageContext, Topic

_BATCHES = 500


def whole_moments(events: Iterable[Event], size: float) -> Iterator[list[Event]]:
    """Cut events in time order into batches of about that size, and never within one timestamp."""
    batch: list[Event] = []
    for _, moment in itertools.groupby(events, attrgetter("timestamp")):
        batch += moment
        if len(batch) >= size:
            yield batch
            batch = []
    if batch:
        yield batch


def relearn(stored: View, settings: Settings, advance: Callable[[int], None]) -> list[Write]:
    """Run the events through a scratch pipeline in time order, with no encoder or model.

    Return the ranker and the concepts that it has learned.
    """
    view, quiet = View(stored.catalogue.dimension), replace(settings.drift, detect=False)
    for row in stored.rows(Table.ITEMS):
        view.put(row)
    ranker = RankerSettings(knows_request_time=settings.ranker.knows_request_time)
    settings = replace(settings, ranker=ranker, recommend_after_events=False, drift=quiet)
    encoder = SentenceEncoder(settings.encoder)  # never loaded
    runtime = EmbeddedRuntime(StageContext(view, settings, encoder))
    for events in whole_moments(stored.events.in_time_order(), len(stored.events) / _BATCHES):
        for event in events:
            runtime.send(Topic.INTERACTIONS_BY_USER, event.user_id, event.as_interaction())
        runtime.drain()
        view.events = Events()  # training reads the histories alone, and no event comes twice
        advance(len(events))
    view.weights = view.weights or untrained(settings.ranker.hidden, settings.seed)
    tables = (Table.WEIGHTS, Table.CONCEPTS)
    return [Write(table, row.key, row) for table in tables for row in view.rows(table)]

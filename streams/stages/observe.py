"""The fast path: record each new event once, and set off all that follows from it."""

from collections.abc import Iterator, Sequence

from tidemem.operators.lm.interests import surprise
from tidemem.operators.ranking.learn import capture, choose_examples, parts_read
from tidemem.operators.retrieval.gather import gather
from tidemem.operators.retrieval.history import history_of
from tidemem.schemas.messages import Evidence, Example, MemoryJob, Query, Reflection
from tidemem.schemas.tables import RANKER, Event, Source, Table, item_owner, user_owner
from tidemem.schemas.wire import DEFAULT_K, Interaction
from tidemem.state.view import View
from tidemem.streams.stage import Effects, Topic, Worker

_EVIDENCE_CHARACTERS = 2000

Visits = dict[str, list[Event]]  # new events by user, in event order


def observe(batch: Sequence[Interaction], worker: Worker) -> Effects:
    effects = Effects()
    visits: Visits = {}
    method = worker.settings.method
    for event, text in _new_events(batch, worker.view):
        earlier = visits.setdefault(event.user_id, [])
        text = text and text[:_EVIDENCE_CHARACTERS]
        if method.memory == "interests":
            for job in _memory_jobs(event, text, earlier, worker.view):
                effects.send(Topic.MEMORY_JOBS, job.owner, job)
        if worker.memory_lm and (worker.reflects_on is None or worker.reflects_on(event)):
            reflection = Reflection(event, text, surprise(event, worker.view))
            effects.send(Topic.REFLECTIONS, event.user_id, reflection)
        earlier.append(event)
        effects.put(Table.EVENTS, event)
    # The view does not hold this batch yet, so no example can see its own label.
    for example in _examples(visits, worker):
        effects.send(Topic.EXAMPLES, RANKER, example)
    if worker.settings.recommend_after_events:
        for user_id, events in visits.items():
            query = Query(events[-1].event_id, user_id, None, DEFAULT_K, unobserved=tuple(events))
            effects.send(Topic.QUERIES, user_id, query)
    return effects


def _new_events(batch: Sequence[Interaction], view: View) -> list[tuple[Event, str | None]]:
    new: dict[tuple[str, ...], tuple[Event, str | None]] = {}
    for seen in batch:
        if view.forgotten.covers(seen.user_id, seen.timestamp):
            continue
        event = Event.of(seen)
        rival = new[event.key][0] if event.key in new else view.events.get(event.key)
        if rival is None or event.content < rival.content:
            new[event.key] = (event, seen.text)
    return sorted(new.values(), key=lambda pair: (pair[0].timestamp, pair[0].event_id))


def _memory_jobs(
    event: Event, text: str | None, earlier: Sequence[Event], view: View
) -> Iterator[MemoryJob]:
    """The user learns of the item; the item learns what this user had before it."""

    def source(item_id: str) -> Source:
        return Source(event.user_id, event.event_id, item_id, event.timestamp)

    evidence = Evidence(source(event.item_id), event.rating, text)
    yield MemoryJob(user_owner(event.user_id), (evidence,))
    previous = _previous_item(event, earlier, view)
    if previous is not None and previous != event.item_id:
        yield MemoryJob(item_owner(event.item_id), (Evidence(source(previous)),))


def _previous_item(event: Event, earlier: Sequence[Event], view: View) -> str | None:
    if earlier:
        return earlier[-1].item_id
    user = view.graph.users.find(event.user_id)
    if user is None:
        return None
    items, times = view.graph.items_of.of(user)
    count = int(times.searchsorted(event.timestamp, side="right"))
    if not count or view.forgotten.covers(event.user_id, times[count - 1]):
        return None
    return view.catalogue.numbers.ids[int(items[count - 1])]


def _examples(visits: Visits, worker: Worker) -> Iterator[Example]:
    view, settings = worker.view, worker.settings
    parts = parts_read(view.weights, settings)
    if "communities" in parts and settings.ranker.examples_per_batch:
        view.graph.communities()  # refreshed here, so that when does not turn on who is asking
    with_past = (
        event
        for events in visits.values()
        for event in events
        # A rival version of an event is in the view already, label and all.
        if event.key not in view.events
        and (events[0].timestamp < event.timestamp or view.graph.has_past(event))
    )
    for event in choose_examples(with_past, view.weights, settings):
        history = history_of(
            view,
            event.user_id,
            event.timestamp,
            visits[event.user_id],
            knows_request_time=settings.ranker.knows_request_time,
        )
        context = gather(history, view, settings.rules, parts)
        if example := capture(event, context, view, settings):
            yield example

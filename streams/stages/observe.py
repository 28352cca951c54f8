"""The fast path: record each new event once, and set off all that follows from it."""

from collections.abc import Iterator, Sequence

from tidemem.operators.feedback import low_rating_in, meaning
from tidemem.operators.history import previous_item
from tidemem.operators.lm.interests import surprise
from tidemem.operators.ranking.examples import examples_of
from tidemem.schemas.feedback import Effect
from tidemem.schemas.messages import Evidence, MemoryJob, Query, Reflection
from tidemem.schemas.tables import RANKER, Event, Source, Table, item_owner, user_owner
from tidemem.schemas.wire import DEFAULT_K, Interaction
from tidemem.state.view import View
from tidemem.streams.stage import Effects, Topic, Worker

_EVIDENCE_CHARACTERS = 2000


def observe(batch: Sequence[Interaction], worker: Worker) -> Effects:
    view, settings, effects = worker.view, worker.settings, Effects()
    new, has_interests = _new_events(batch, view), settings.method.memory == "interests"
    low = low_rating_in(view.shared, settings.feedback, [event.rating for event, _ in new])
    visits: dict[str, list[Event]] = {}  # by user, in event order
    latest: dict[str, str | None] = {}  # by user, the last item that they were for
    choices = []
    for event, text in new:
        user_id, means = event.user_id, meaning(event.kind, event.rating, low, settings.feedback)
        visits.setdefault(user_id, []).append(event)
        effects.put(Table.EVENTS, event)
        text = text and text[:_EVIDENCE_CHARACTERS]
        if means.is_for and event.key not in view.events:  # a rival is there already, label and all
            choices.append(event)
        if means.is_for and has_interests:
            if user_id not in latest:
                latest[user_id] = previous_item(event, view, low, settings.feedback)
            for job in _memory_jobs(event, text, latest[user_id]):
                effects.send(Topic.MEMORY_JOBS, job.owner, job)
            latest[user_id] = event.item_id
        # A dislike feeds no interest for a model to reword. Other memories read its rating.
        is_news = means.is_for or (
            means.effect == Effect.DISLIKE and event.rating and not has_interests
        )
        if (
            is_news
            and worker.memory_lm
            and (worker.reflects_on is None or worker.reflects_on(event))
        ):
            effects.send(Topic.REFLECTIONS, user_id, Reflection(event, text, surprise(event, view)))
    # The view does not hold this batch yet, so no example can see its own label.
    for example in examples_of(choices, visits, view, settings):
        effects.send(Topic.EXAMPLES, RANKER, example)
    if settings.recommend_after_events:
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


def _memory_jobs(event: Event, text: str | None, previous: str | None) -> Iterator[MemoryJob]:
    """The user learns of the item; the item learns what this user had before it."""
    source = Source(event.user_id, event.event_id, event.item_id, event.timestamp)
    yield MemoryJob(user_owner(event.user_id), (Evidence(source, event.rating, text),))
    if previous is not None and previous != event.item_id:
        source = Source(event.user_id, event.event_id, previous, event.timestamp)
        yield MemoryJob(item_owner(event.item_id), (Evidence(source),))

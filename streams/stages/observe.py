"""The fast path: record each new event once, and set off all that follows from it."""

from collections.abc import Sequence

from tidemem.operators.erasure.expiry import horizon_of
from tidemem.operators.feedback import low_rating_in, meaning
from tidemem.operators.lm.prompting.evidence import REVIEW_CHARACTERS
from tidemem.operators.lm.quota import surprise
from tidemem.operators.merging import merged_event
from tidemem.operators.notes.drift import drifts
from tidemem.operators.ranking.examples import examples_of
from tidemem.operators.splits import measured
from tidemem.schemas.batching import batched
from tidemem.schemas.feedback import Effect
from tidemem.schemas.messages import Examples, Query, Reflection, UserJob
from tidemem.schemas.requests import DEFAULT_K
from tidemem.schemas.tables import RANKER, Event, Exposure, Key, Table
from tidemem.schemas.text import abridged
from tidemem.schemas.wire import Interaction
from tidemem.streams.input_warnings import EXPIRED_EVENT, OLDER_EVENT
from tidemem.streams.stage import Effects, StageContext, Topic
from tidemem.streams.stages.concepts import round_if_due

_EXAMPLES_AT_ONCE = 16  # in a record
_MOVED_AT_ONCE = 500  # stored events, so that no batch holds the view for long

_Arrivals = dict[Key, tuple[Event, str | None]]  # with their reviews


def observe(batch: Sequence[Interaction | UserJob], context: StageContext) -> Effects:
    """Store the new events, and send their examples, queries, drift alarms and reflections."""
    view, settings, effects = context.view, context.settings, Effects()
    low = low_rating_in(view.shared, settings.feedback)
    visits: dict[str, list[Event]] = {}  # by user, in event order
    choices = []
    new = _new_events(batch, context)
    jobs = [sent for sent in batch if isinstance(sent, UserJob) and not sent.event]
    swept = {job.user_id for job in jobs if not job.exposure}
    _hand_over(new, swept, context, effects)
    _measure_splits([job.exposure for job in jobs if job.exposure], new, swept, context, effects)
    for event, text in sorted(new.values(), key=lambda pair: (pair[0].timestamp, pair[0].event_id)):
        means = meaning(event.kind, event.rating, low, settings.feedback)
        visits.setdefault(event.user_id, []).append(event)
        effects.put(Table.EVENTS, event)
        # A corrected event, or a merged guest's, has been counted already.
        is_first_seen = event.key not in view.events and event.merged_at is None
        if is_first_seen and means.is_for:
            choices.append(event)
        is_news = means.is_for or means.effect == Effect.DISLIKE
        if is_news and context.memory_lm and context.reflects_on(event):
            review = text and abridged(text, REVIEW_CHARACTERS)
            cause = Reflection(event, review, surprise(event, view))
            effects.send(Topic.REFLECTIONS, event.user_id, cause)
    # The view does not hold this batch yet, so no example can see its own label.
    examples = tuple(examples_of(choices, visits, view, settings))
    for some in batched(examples, _EXAMPLES_AT_ONCE):
        effects.send(Topic.EXAMPLES, RANKER, Examples(some))
    for drift in drifts(choices, visits, view, settings):
        effects.send(Topic.DRIFT, drift.user_id, drift)
    if settings.recommend_after_events:
        for user_id, events in visits.items():
            query = Query(events[-1].event_id, user_id, None, DEFAULT_K, unobserved=tuple(events))
            effects.send(Topic.QUERIES, user_id, query)
    effects.sends += round_if_due(context, new_events=len(new))
    return effects


def _new_events(batch: Sequence[Interaction | UserJob], context: StageContext) -> _Arrivals:
    """Return the events that are not duplicates, older versions, expired or forgotten."""
    view, horizon = context.view, horizon_of(context.view, context.settings)
    new: _Arrivals = {}
    for seen in batch:
        event, text = (
            (seen.event, None) if isinstance(seen, UserJob) else (Event.of(seen), seen.text)
        )
        if event is None or view.forgotten.covers(event.user_id, event.timestamp):
            continue
        rival = new[event.key][0] if event.key in new else view.events.get(event.key)
        if event.timestamp < horizon:
            context.input_warnings.add(Topic.INTERACTIONS, EXPIRED_EVENT)
        elif rival is None or event.corrects(rival):
            new[event.key] = (event, text)
        elif event.timestamp < rival.timestamp:
            context.input_warnings.add(Topic.INTERACTIONS, OLDER_EVENT)
    return new


def _measure_splits(
    sent: list[Exposure], new: _Arrivals, swept: set[str], context: StageContext, effects: Effects
) -> None:
    """Store the new exposures, credit them with the new events, and delete those that expired."""
    view, settings = context.view, context.settings
    for row in (row for user_id in sorted(swept) for row in view.exposures.of(user_id)):
        if row.at < horizon_of(view, settings):
            effects.delete(Table.EXPOSURES, row.key)
    for row in measured(sent, (event for event, _ in new.values()), view, settings):
        effects.put(Table.EXPOSURES, row)


def _hand_over(new: _Arrivals, guests: set[str], context: StageContext, effects: Effects) -> None:
    """Move merged guests' events to their accounts, from `new` and from the guests' histories.

    A stored event that has expired is only deleted.
    """
    view, horizon = context.view, horizon_of(context.view, context.settings)

    def has_sent(event: Event) -> bool:
        if merge := view.merges.taking(event.user_id, event.timestamp, event.merged_at):
            job = UserJob(merge.user_id, merged_event(event, merge))
            effects.send(Topic.INTERACTIONS_BY_USER, merge.user_id, job)
            if event.key in view.events:
                effects.delete(Table.EVENTS, event.key)
        return merge is not None

    for guest_id in sorted(guests):
        # The latest first, as each is retracted from the history before it.
        for event in reversed(view.events.history_of(guest_id)):
            if len(effects.writes) >= _MOVED_AT_ONCE:
                effects.send(Topic.INTERACTIONS_BY_USER, guest_id, UserJob(guest_id))
                break
            if event.key in new or view.forgotten.covers(guest_id, event.timestamp):
                continue
            if event.timestamp < horizon:
                effects.delete(Table.EVENTS, event.key)
            else:
                has_sent(event)
    for key in [key for key, (event, _) in new.items() if has_sent(event)]:
        del new[key]

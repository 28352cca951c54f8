"""Measuring a split: who has had one of its lists, and what they did after it."""

from collections.abc import Iterable

from msgspec.structs import replace

from tidemem.operators.feedback import low_rating_in, meaning
from tidemem.schemas.feedback import Effect, FeedbackSettings
from tidemem.schemas.requests import Recommendation
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Exposure
from tidemem.state.view import View


def latest_time(user_id: str, unobserved: Iterable[Event], view: View) -> float:
    """Return the time of the user's latest event that a list knows of, or -1 if there is none."""
    stored = view.users.history(user_id)["time"][-1:].tolist()
    return float(max([*stored, *(event.timestamp for event in unobserved)], default=-1))


def exposure_to(
    answer: Recommendation, unobserved: Iterable[Event], view: View, settings: Settings
) -> Exposure | None:
    """Return the exposure to store, if the list is its user's first in an experiment."""
    if not answer.arm:
        return None
    user_id, split = answer.user_id, settings.lists.split_of(answer.arm)
    known, experiment = latest_time(user_id, unobserved, view), settings.lists.experiment(split)
    at = max(known, view.shared.stream_time)
    exposure = Exposure(user_id, split, experiment, answer.arm, known, at)
    return exposure if _is_new(exposure, view) else None


def measured(
    sent: Iterable[Exposure], events: Iterable[Event], view: View, settings: Settings
) -> list[Exposure]:
    """Return the rows that new exposures and events change. The view has stored neither."""
    changed: dict[str, dict[str, Exposure]] = {}  # by user and split
    for row in sent:
        if _is_new(row, view):
            # An exposure travels apart from its user's events, which may have overtaken it.
            for event in view.events.history_of(row.user_id):
                if event.timestamp > row.known:
                    row = _credited(row, event, None, view, settings.feedback)
            changed.setdefault(row.user_id, {}).setdefault(row.split, row)
    for event in events if settings.lists.splits else ():
        own, earlier = changed.setdefault(event.user_id, {}), view.events.get(event.key)
        stored = {row.split: row for row in view.exposures.of(event.user_id)}
        for split, row in (stored | own).items():
            credited = _credited(row, event, earlier, view, settings.feedback)
            if credited != row and not view.forgotten.covers(row.user_id, row.known):
                own[split] = credited
    return [row for own in changed.values() for row in own.values()]


def _is_new(exposure: Exposure, view: View) -> bool:
    """Return whether the user is yet to be counted. One who was forgotten must first act again."""
    is_counted = exposure.experiment in (r.experiment for r in view.exposures.of(exposure.user_id))
    return not (is_counted or view.forgotten.covers(exposure.user_id, exposure.known))


def _credited(
    row: Exposure, event: Event, earlier: Event | None, view: View, feedback: FeedbackSettings
) -> Exposure:
    """Count an event that follows the first list. A correction adds only its change in value."""
    means = meaning(event.kind, event.rating, low_rating_in(view.shared, feedback), feedback)
    responds = means.is_for and (event.list_id or "").partition(".")[2] == row.arm
    if event.merged_at is not None or not (responds or event.timestamp > row.known):
        return row
    revenue = row.revenue + _revenue(event, feedback) - _revenue(earlier, feedback)
    return replace(row, has_responded=row.has_responded or responds, revenue=revenue)


def _revenue(event: Event | None, feedback: FeedbackSettings) -> float:
    """Return what was paid or refunded. The value of a view or a cart is neither."""
    if not (event and event.value):
        return 0.0
    effect = feedback.meaning_of(event.kind or "").effect
    return {Effect.CHOICE: event.value, Effect.TAKES_BACK: -abs(event.value)}.get(effect, 0.0)

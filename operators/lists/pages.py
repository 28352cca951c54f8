"""From the ranker's scores to the page that is shown, for every route and topic alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from tidemem.operators.lists.arrange import EMPTY, MOST_FOR_TWINS, Choices, Constraints, arrange
from tidemem.operators.lists.eligible import is_among
from tidemem.operators.lists.plans import Plan
from tidemem.operators.ranking.pool import FILLED_AT_ONCE, CandidatePool, tie_salt, top_k
from tidemem.schemas.cursors import MARK_BYTES, MOST_SEEN, cursor_of, marks_of
from tidemem.schemas.hashing import stable_hash, stable_id
from tidemem.schemas.messages import Query
from tidemem.schemas.requests import Recommendation
from tidemem.schemas.settings import Settings
from tidemem.state.arrays import Ints, Record
from tidemem.state.kernels import kernel
from tidemem.state.shared.catalogue import ItemMetadata
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats

# One list in so many, if it has so many places, gives its last to an item with fewer events.
_TRIAL_LISTS, _TRIAL_FROM_PLACES, _TRIED_AFTER_EVENTS = 4, 5, 3
_TRIED_IN_TURN = 3
_MOST_WARNINGS = 10
_WIDEST_DEVIATION = 1.5  # so that twins fall far less than an instruction lifts


@dataclass(frozen=True, slots=True)
class Page:
    """The items that one answer shows, as rows of its candidate pool."""

    plan: Plan
    pool: CandidatePool
    rows: Ints  # of the pool, in the order shown
    scores: Floats  # never rising, so that a subscriber may sort by them
    seen: bytes = b""  # the marks of this page and those before, if there is a next

    def claim(self, item: int) -> str:
        """Return why a pin or the scenario put the item here, if either did."""
        if item in self.pool.pins:
            return "featured"
        return self.pool.merit.claim(item) if self.pool.merit else ""

    def stamped(self, answer: Recommendation) -> Recommendation:
        if self.plan.is_plain:
            return answer
        warnings = tuple(dict.fromkeys(self.plan.warnings))[:_MOST_WARNINGS]
        answer = replace(answer, arm=self.plan.arm or UNSET, warnings=warnings or UNSET)
        return _identified(answer, self.seen)


def repaged(longer: Recommendation, query: Query) -> Recommendation:
    """Cut the query's page from a longer list that a model has reordered."""
    end = query.offset + query.k
    page = replace(longer, items=longer.items[query.offset : end])
    if not longer.list_id:
        return page
    seen = query.seen + marks_of(stable_hash(item.item_id) for item in longer.items[:end])
    return _identified(page, seen if longer.cursor or len(longer.items) > end else b"")


def _identified(answer: Recommendation, seen: bytes) -> Recommendation:
    """Return the answer with its `list_id`, and the cursor of the page after those `seen`."""
    item_ids = (item.item_id for item in answer.items)
    list_id = stable_id(answer.user_id, answer.trigger, answer.as_of, *item_ids)
    has_next = answer.items and 0 < len(seen) <= MOST_SEEN * MARK_BYTES
    return replace(
        answer,
        list_id=f"{list_id}.{answer.arm}" if answer.arm else list_id,
        cursor=cursor_of(seen) if has_next else UNSET,
    )


def page_of(
    plan: Plan,
    pool: CandidatePool,
    scores: Floats,
    history: Record,
    shared: Items,
    settings: Settings,
) -> Page:
    """Return the page to show, from the ranker's score for each item of the pool."""
    query, items = plan.query, pool.items
    salt = tie_salt(settings.seed, query.user_id, query.trigger)
    hashes = shared.metadata.hashes[items]
    if plan.is_plain or not len(items):
        scores = _adjusted(scores, pool, 0.0)
        best = top_k(scores, hashes, salt, query.offset + query.k)[query.offset :]
        return Page(plan, pool, best.astype(np.int32), scores[best])

    if pool.merit:
        tilts = np.tanh(
            (scores - scores[: pool.leading].mean()) / (2 * _deviation(scores[: pool.leading]))
        )
        scores = pool.merit.of(items) + pool.merit.tilt * bool(history["count"]) * tilts
    spread = plan.spread * min(_deviation(scores[: pool.leading]), _WIDEST_DEVIATION)
    scores = _adjusted(scores, pool, spread)
    order = top_k(scores, hashes, salt, len(items)).astype(np.int32)
    fill = _arranger(plan, pool, scores, order, spread, shared.metadata)
    places = fill(_pinned(plan, pool))
    # A GET always has the same trigger, so the draw also follows the clock and the user's events.
    draw = stable_hash("trial", salt, int(shared.clock["elapsed"][0]), int(history["events"]))
    if draw % _TRIAL_LISTS == 0 and _has_trials(plan, pool):
        slot = min(query.offset or query.k, query.k) - 1
        untried = order[pool.fatigue.falls[order] == 0]
        row = _on_trial(pool, untried, places[: slot + 1], draw // _TRIAL_LISTS, shared)
        if row is not None and slot + 1 >= _TRIAL_FROM_PLACES:
            places = fill({row: slot})

    placed, rows = places[places != EMPTY], places[query.offset :]
    rows = rows[rows != EMPTY]
    seen = query.seen + marks_of(hashes[placed].tolist()) if len(placed) < len(items) else b""
    return Page(plan, pool, rows, _falling(scores[rows], rows, pool), seen)


@kernel
def _deviation(scores: Floats) -> float:
    return float(scores.std()) + 1e-6


def _adjusted(scores: Floats, pool: CandidatePool, spread: float) -> Floats:
    """Return the scores with the pool's lifts and falls, and with its fillers last."""
    items = pool.items
    scores = np.asarray(scores if pool.lift is None else scores + pool.lift, np.float32)
    # A block at a time, so that no page repeats an item of an earlier one.
    for first in range(pool.leading, len(items), FILLED_AT_ONCE):
        block = scores[first : first + FILLED_AT_ONCE]
        block -= max(block.max() - scores[:first].min() + 1 + spread * MOST_FOR_TWINS, 0)
    return scores - pool.fatigue.falls


def _pinned(plan: Plan, pool: CandidatePool) -> dict[int, int]:
    """Return each pinned row's place. One past the end of a short list takes the last."""
    places: dict[int, int] = {}
    for item, position in sorted(pool.pins.items(), key=lambda pin: pin[1]):
        place = min(position - len(plan.query.seen) // MARK_BYTES, len(pool.items)) - 1
        place = max(place, max(places.values(), default=-1) + 1)
        places[int(np.flatnonzero(pool.items == item)[0])] = place
    return places


def _arranger(
    plan: Plan,
    pool: CandidatePool,
    scores: Floats,
    order: Ints,
    spread: float,
    metadata: ItemMetadata,
) -> Callable[[dict[int, int]], Ints]:
    """Return a function that gives a row to each place, around some rows in fixed places."""
    query, items, repeats = plan.query, pool.items, pool.fatigue.is_repeat
    groups, starts, caps = pool.caps.groups(items)
    limits = Constraints(
        caps, query.k, query.offset, float(plan.repeat_share), spread, pool.leading
    )

    def fill(fixed: dict[int, int]) -> Ints:
        places = np.full(query.offset + query.k, EMPTY, np.int32)
        is_taken = np.zeros(len(items), np.bool_)
        for row, place in fixed.items():
            is_taken[row], places[place : place + 1] = True, row
        choices = Choices(items, scores, order, repeats, is_taken, groups, starts)
        arrange(places, choices, limits, metadata)
        return places

    return fill


def _has_trials(plan: Plan, pool: CandidatePool) -> bool:
    query = plan.query
    is_narrowed = query.instruction or query.candidates is not None or query.seen or pool.pins
    return plan.is_personal and not (is_narrowed or query.is_scored) and query.k < pool.first_filler


def _on_trial(
    pool: CandidatePool, order: Ints, first_page: Ints, draw: int, shared: Items
) -> int | None:
    """Return one of the best of the least tried, unless the first page has one already."""
    events = shared.rows.counters["events"][pool.items]
    order = order[order < pool.first_filler]
    fewest = events[order].min(initial=_TRIED_AFTER_EVENTS)
    if fewest == _TRIED_AFTER_EVENTS or fewest in events[first_page[first_page != EMPTY]]:
        return None
    best = order[events[order] == fewest][:_TRIED_IN_TURN]
    return int(best[draw % len(best)])


def _falling(scores: Floats, rows: Ints, pool: CandidatePool) -> Floats:
    """Lower each score to those before it, and give a pin the score of the item after it."""
    if not pool.pins or (is_pinned := is_among(pool.items[rows], np.array([*pool.pins]))).all():
        return np.minimum.accumulate(scores)
    lowered = np.minimum.accumulate(np.where(is_pinned, np.inf, scores))
    lowered[is_pinned] = lowered[-1]
    return np.asarray(np.maximum.accumulate(lowered[::-1])[::-1], np.float32)

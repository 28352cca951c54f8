"""One user's history and neighbours, for the slow path."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidemem.operators.feedback import low_rating_in, meaning
from tidemem.operators.pruning.rules import MEMORY_SIMILARITY, compiled
from tidemem.operators.pruning.user_lists import NeighborPool, compare, fill_pool, keep_best
from tidemem.operators.retrieval.contexts import UserContexts, user_contexts
from tidemem.schemas.feedback import Effect
from tidemem.schemas.messages import Query
from tidemem.schemas.rules import Rules
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Stance, is_item, item_owner, owner_id, user_owner
from tidemem.state.arrays import Records
from tidemem.state.owned.users import NEIGHBOR, user_key
from tidemem.state.shared.item_rows import VISITORS
from tidemem.state.vectors import Floats, unit, unpack
from tidemem.state.view import View

_MET_AT = 24  # of the user's latest items, whose users join the pool
_UNPRUNED = Rules("none", (), k=150, min_users=0, min_items=0)


@dataclass(frozen=True, slots=True)
class History:
    user_id: str
    events: Sequence[Event]  # one for each of their latest likes and dislikes, the latest first
    ever: frozenset[str]  # the items that they have had or dislike
    query: UserContexts


def history_of(
    view: View,
    settings: Settings,
    user_id: str,
    before: float | None,
    unobserved: Sequence[Event] = (),
) -> History:
    """Return the user's history from strictly before a time, or all of it if that is None."""
    query = user_contexts(
        [Query("", user_id, before, 0, unobserved=tuple(unobserved))], view, settings
    )
    history, ever = query.histories[0], query.own["item"][: query.own_from[1]]
    ids, low = view.catalogue.numbers.ids, low_rating_in(view.shared, settings.feedback)
    liked = {ids[item] for item in history["items"][: history["count"]]}
    disliked = {ids[item] for item in history["disliked"][: history["disliked_count"]]}
    telling = {}
    # An event with a rating tells more than a later one without.
    for event in sorted({*view.events.of_users([user_id]), *unobserved}, key=_rated_last):
        means = meaning(event.kind, event.rating, low, settings.feedback)
        side = liked if means.is_for else disliked if means.effect == Effect.DISLIKE else ()
        if event.item_id in side and (before is None or event.timestamp < before):
            telling[event.item_id] = event
    events = sorted(telling.values(), key=lambda e: (e.timestamp, e.event_id), reverse=True)
    return History(user_id, events, frozenset(ids[item] for item in ever), query)


def _rated_last(event: Event) -> tuple[bool, float, str]:
    return bool(event.rating), event.timestamp, event.event_id


def curated(history: History, rules: Rules | None, view: View) -> Records:
    """Return MemRec's curated neighbours, the best first. With no rules, none is pruned.

    The pool is wider than on the fast path, and `memory_similarity` is between the owners' notes.
    """
    query, ruleset = history.query, compiled(rules or _UNPRUNED)
    record, kept = query.histories[0], query.neighbors[0, : query.neighbor_counts[0]]
    if record["events"] < len(view.users.history(history.user_id)):
        kept = kept[:0]  # they were chosen after later events
    pool = NeighborPool.for_up_to(
        int(record["count"]) + len(kept) + _MET_AT * VISITORS, view.catalogue.dimension
    )
    shared, user = view.items(), user_key(history.user_id)
    size = fill_pool(pool, user, record, kept, _MET_AT, shared.rows, shared.scratch.slots)
    compare(pool, size, record, shared.metadata)
    owners = [user_owner(history.user_id), *(owner_of(n, view) for n in pool.neighbors[:size])]
    directions = _directions(owners, view)
    have_notes = directions[1:].any(axis=1) & directions[0].any()
    similarities = pool.features[:size, MEMORY_SIMILARITY]
    np.copyto(similarities, directions[1:] @ directions[0], where=have_notes)
    best = np.zeros(ruleset.k, NEIGHBOR)
    return best[: keep_best(pool, size, record, ruleset, best)]


def owner_of(neighbor: np.void, view: View) -> str:
    if neighbor["is_user"]:
        return user_owner(view.users.names[neighbor["node"]])
    return item_owner(view.catalogue.numbers.ids[neighbor["node"]])


def _directions(owners: Sequence[str], view: View) -> Floats:
    """Return the calibrated direction of each owner's notes, and of an item's text with them."""
    catalogue = view.catalogue
    sums = np.zeros((len(owners), catalogue.dimension), np.float32)
    for total, owner in zip(sums, owners, strict=True):
        row = catalogue.rows.get(owner_id(owner)) if is_item(owner) else None
        vectors = [note.vector for note in view.memory.of(owner) if note.stance == Stance.LIKES]
        for vector in filter(None, [*vectors, row.vector if row else b""]):
            total += unpack(vector)
    return catalogue.calibration().vectors(unit(sums))

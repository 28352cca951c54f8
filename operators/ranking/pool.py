"""Which items are scored for a query, and which of them are shown."""

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.steering.steer import Steering
from tidemem.schemas.hashing import Hashes, salted, stable_hash
from tidemem.schemas.messages import Query
from tidemem.state.arrays import Ints, Records
from tidemem.state.shared.item_rows import HEAT_PERIODS
from tidemem.state.vectors import Floats
from tidemem.state.view import View

_STEERED_CANDIDATES = 200
_FILLED_AT_ONCE = 256
_LATELY = HEAT_PERIODS.index(30)
# One list in so many, if it has so many places, gives its last to an item with fewer events.
_TRIAL_LISTS, _TRIAL_FROM_PLACES, _TRIED_AFTER_EVENTS = 4, 5, 3
_TRIED_IN_TURN = 3


def tie_salt(seed: int, user_id: str, trigger: str) -> int:
    return stable_hash("tie", seed, user_id, trigger)


def top_k(scores: NDArray[np.number], hashes: Hashes, salt: int, k: int) -> NDArray[np.intp]:
    """Positions of the k best scores. Ties fall by a salted hash, never by position."""
    contenders = np.arange(len(scores))
    if len(scores) > k:
        contenders = (scores >= np.partition(scores, -k)[-k]).nonzero()[0]
    best = scores[contenders]
    order = best.argsort()[::-1]
    if (best[order[1:]] == best[order[:-1]]).any():
        order = np.lexsort((salted(hashes[contenders], salt), -best))
    return contenders[order[:k]]


def pool(
    query: Query, retrieved: Ints, owns: Records, steering: Steering | None, view: View
) -> tuple[Ints, int]:
    """The items to score, and how many come before those that only fill the list up."""
    catalogue = view.catalogue
    if query.candidates is not None:
        items = _numbers(query.candidates, view)
        items = items[~catalogue.withdrawn[items]]
        items = items[steering.allowed[items]] if steering else items
        return items, len(items)
    is_listed_only = not query.is_scored and catalogue.has_unlisted
    items = retrieved[catalogue.listed[retrieved]] if is_listed_only else retrieved
    if query.context:
        items = np.setdiff1d(items, _numbers(query.context, view))
    if steering is None and len(items) >= query.offset + query.k:
        return items, len(items)

    is_free = ~catalogue.withdrawn[: len(catalogue)]
    is_free[owns["item"][owns["is_barred"]]] = is_free[_numbers(query.context, view)] = False
    if is_listed_only:
        is_free &= catalogue.listed[: len(catalogue)]
    merit = _popularity(view)
    if steering:
        is_free, merit = is_free & steering.allowed, merit + steering.lift
        items = np.union1d(items[is_free[items]], _best(is_free, merit, _STEERED_CANDIDATES, view))
    is_free[items], short = False, max(query.offset + query.k - len(items), 0)
    fillers = _best(is_free, merit, -(-short // _FILLED_AT_ONCE) * _FILLED_AT_ONCE, view)
    return np.concatenate((items, fillers), dtype=np.int32), len(items)


def shown(
    query: Query, items: Ints, scores: Floats, first_filler: int, salt: int, view: View
) -> Ints:
    """Positions among the pool, the best first. It may lower scores, to keep them in order."""
    # Fillers come last, a block at a time, so that no page repeats an item of an earlier one.
    for first in range(first_filler or _FILLED_AT_ONCE, len(items), _FILLED_AT_ONCE):
        block = scores[first : first + _FILLED_AT_ONCE]
        block -= max(block.max() - scores[:first].min() + 1, 0)
    hashes = view.catalogue.hashes[items]
    best = top_k(scores, hashes, salt, query.offset + query.k)[query.offset :]
    is_trial = salt % _TRIAL_LISTS == 0 and _TRIAL_FROM_PLACES <= len(best) < first_filler
    if is_trial and query.is_open_ended:
        best[-1] = _on_trial(items[:first_filler], scores, best, salt // _TRIAL_LISTS, view)
    return best.astype(np.int32)


def _on_trial(items: Ints, scores: Floats, best: NDArray[np.intp], draw: int, view: View) -> int:
    """One of the best of the least tried, for the last place, unless the list has one already."""
    events = view.shared.rows.counters["events"][items]
    fewest = events.min()
    if fewest >= _TRIED_AFTER_EVENTS or fewest in events[best]:
        return int(best[-1])
    untried = np.flatnonzero(events == fewest)
    drawn = top_k(scores[untried], view.catalogue.hashes[items[untried]], draw, _TRIED_IN_TURN)
    return int(untried[drawn[draw % len(drawn)]])


def _numbers(item_ids: tuple[str, ...], view: View) -> Ints:
    found = map(view.catalogue.numbers.find, item_ids)
    return np.unique(np.array([item for item in found if item is not None], np.int32))


def _popularity(view: View) -> Floats:
    counters = view.shared.rows.counters[: len(view.catalogue)]
    age = np.maximum(view.shared.pace["elapsed"] - counters["base"], 0)
    lately = counters["heat"][:, _LATELY] * np.exp(-age / HEAT_PERIODS[_LATELY])
    return np.asarray(np.log1p(lately) + np.log1p(counters["ever"]) / 4, np.float32)


def _best(among: NDArray[np.bool_], merit: Floats, count: int, view: View) -> NDArray[np.intp]:
    items = np.flatnonzero(among)
    return (
        items[top_k(merit[items], view.catalogue.hashes[items], 0, count)] if count else items[:0]
    )

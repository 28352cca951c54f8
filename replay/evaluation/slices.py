"""Slices of a replay: by the user's drift and activity, the item's age, and what the event was."""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tidemem.replay.evaluation.metrics import Ranks, summarize
from tidemem.replay.evaluation.past import Past
from tidemem.replay.evaluation.protocols import Target
from tidemem.replay.evaluation.results import Slice
from tidemem.schemas.settings import DAY
from tidemem.state.vectors import unit

_DRIFT = ("low", "medium", "high", "unknown")
_ACTIVITY = {
    "1-2 items": 2,
    "3-5 items": 5,
    "6-10 items": 10,
    "11-20 items": 20,
    "21+ items": np.inf,
}
_AGE_DAYS = {"up to 30 days": 30, "31-180 days": 180, "over 180 days": np.inf}
_FEEDBACK = ("liked", "disliked", "not rated")
_REPEATS = ("new to the user", "had before")
_NO_KIND = "none"
_MOST_KINDS = 8
_NEW = "no event yet"


class Traits(NamedTuple):
    """What a scored event is sliced by, as known before it."""

    drift: float | None
    items_had: int
    item_age_days: float | None
    feedback: str
    kind: str
    is_repeat: bool


def traits_of(target: Target, past: Past) -> Traits:
    """Return a target's traits. Drift is AtomRec's: cosine distance between a history's halves."""
    catalogue, history = past.catalogue, past.history(target)
    described, drift = history[catalogue.described[history]], None
    if len(described) > 1:
        late, early = (
            unit(catalogue.vectors(half).sum(0)) for half in np.array_split(described, 2)
        )
        drift = 1 - float(late @ early)
    item = catalogue.numbers.find(target.event.item_id)
    first = [] if item is None else past.users_of.of(item)["time"][:1].tolist()
    age, rating = (target.event.timestamp - first[0]) / DAY if first else None, target.event.rating
    feedback = _FEEDBACK[past.is_low(rating) if rating else -1]
    return Traits(
        drift, len(history), age, feedback, target.event.kind or _NO_KIND, item in history
    )


def slices(
    traits: Sequence[Traits], ranks: Mapping[str, Ranks], users: Sequence[str], seed: int
) -> dict[str, list[Slice]]:
    """Return each system's metrics on each part of each way of splitting the scored events."""

    def sliced(labels: Sequence[str], order: Sequence[str]) -> list[Slice]:
        members = {label: [at for at, own in enumerate(labels) if own == label] for label in order}
        return [
            Slice(
                label,
                len(rows),
                summarize(
                    {n: [r[at] for at in rows] for n, r in ranks.items()},
                    [users[at] for at in rows],
                    seed,
                ),
            )
            for label, rows in members.items()
            if rows
        ]

    ages = [_NEW if t.item_age_days is None else _up_to(_AGE_DAYS, t.item_age_days) for t in traits]
    kinds = [t.kind for t in traits]
    of_events = {
        "feedback": ([t.feedback for t in traits], _FEEDBACK),
        "kind": (kinds, tuple(kind for kind, _ in Counter(kinds).most_common(_MOST_KINDS))),
        "repeat": ([_REPEATS[t.is_repeat] for t in traits], _REPEATS),
    }
    return {
        "drift": sliced(_terciles([t.drift for t in traits]), _DRIFT),
        "activity": sliced([_up_to(_ACTIVITY, t.items_had) for t in traits], list(_ACTIVITY)),
        "item_age": sliced(ages, [_NEW, *_AGE_DAYS]),
        **{name: sliced(*of) for name, of in of_events.items() if len(set(of[0])) > 1},
    }


def _terciles(drifts: Sequence[float | None]) -> list[str]:
    known = [drift for drift in drifts if drift is not None]
    cuts = np.quantile(known, (1 / 3, 2 / 3)).tolist() if known else []
    return [_DRIFT[-1 if drift is None else bisect.bisect_left(cuts, drift)] for drift in drifts]


def _up_to(bounds: Mapping[str, float], value: float) -> str:
    return next(label for label, most in bounds.items() if value <= most)

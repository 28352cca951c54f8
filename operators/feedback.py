"""What an event means: a strength and a sign, from its kind and its rating."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.feedback import MEANINGS, Effect, FeedbackSettings, Meaning
from tidemem.state.arrays import Records
from tidemem.state.kernels import kernel
from tidemem.state.shared.shared import Shared

EFFECTS = tuple(Effect)
CHOICE, INTEREST, TAKES_BACK, DISLIKE, NOTHING = range(len(EFFECTS))
MEANING = np.dtype([("effect", "i4"), ("strength", "f4")])

_SCALES = (5, 10, 100)
_LOW_SHARE = 0.4
_STRAY_SHARE = 0.01


def meanings_of(kinds: Sequence[str], settings: FeedbackSettings) -> Records:
    """The table as compiled code takes it, in the order of `kinds`."""
    found = map(settings.meaning_of, kinds)
    return np.array([(EFFECTS.index(m.effect), m.strength) for m in found], MEANING)


@kernel
def low_rating(ratings: NDArray[np.int64], events: int, scale: float) -> float:
    """The highest rating that is a dislike. `ratings` counts those seen, by whole number.

    With no scale given, it is the least usual one that holds them. If most events would then be
    dislikes, the numbers are counts or flags, and only a negative one is low.
    """
    if scale:
        return _LOW_SHARE * scale
    total = ratings.sum()
    for top in _SCALES:
        if total - ratings[: top + 1].sum() <= _STRAY_SHARE * total:
            low = int(_LOW_SHARE * top)
            return float(low) if 2 * ratings[1 : low + 1].sum() <= events else 0.0
    return 0.0


@kernel
def effect_of(effect: int, rating: float, low: float) -> int:
    """A low rating makes a dislike of any event that shows interest."""
    return DISLIKE if rating != 0 and rating <= low and effect <= INTEREST else effect


@kernel
def count_rating(rating: float, ratings: NDArray[np.int64]) -> None:
    if rating:
        ratings[int(min(max(np.ceil(rating), 0), len(ratings) - 1))] += 1


def low_rating_in(
    shared: Shared, settings: FeedbackSettings, coming: Sequence[float | None] = ()
) -> float:
    """`low_rating`, once the shared state has counted the events with the `coming` ratings."""
    ratings, events = shared.ratings.copy(), int(shared.pace["events"][0]) + len(coming)
    for rating in filter(None, coming):
        count_rating(rating, ratings)
    return low_rating(ratings, events, settings.rating_scale or 0.0)


def meaning(
    kind: str | None, rating: float | None, low: float, settings: FeedbackSettings
) -> Meaning:
    found = settings.meaning_of(kind or "")
    return MEANINGS["dislike"] if rating and rating <= low and found.is_for else found

"""Which reviews are worth a call: those whose events surprised the memory most."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import Reflection
from tidemem.schemas.tables import Event
from tidemem.state.view import View

UNPAID = -1.0  # the surprise of a review that only joins the call of another

_LATEST_ITEMS = 24
_REMEMBERED = 1000
_MOST_SAVED_CALLS = 64


def surprise(event: Event, view: View) -> float:
    """Return how far the item is from each of the user's latest. A newcomer's is the furthest."""
    latest, catalogue = view.users.history(event.user_id)["target"][-_LATEST_ITEMS:], view.catalogue
    item = catalogue.numbers.find(event.item_id)
    if not len(latest) or item is None or not catalogue.described[item]:
        return 0.0 if len(latest) else 1.0
    return 1 - float((catalogue.vectors(latest) @ catalogue.vector(item)).max())


def at_random(cause: Reflection, seed: int) -> Reflection:
    """Return the reflection with a seeded draw from 0 to 1 in the place of its surprise."""
    return replace(cause, surprise=stable_hash("reflect", seed, *cause.event.key) / 2**64)


@dataclass(slots=True)
class CallQuota:
    """Chooses reviews to read. Each event earns part of a call; the most surprising get them.

    It is one worker's own, and starts empty: losing it leaves a few reviews unread.
    """

    saved: float = 0.0
    recent: list[float] = field(default_factory=list)

    def choose(self, causes: Sequence[Reflection], calls_per_event: float) -> list[Reflection]:
        """Return the chosen reviews, each with its user's other pending ones, for the same call.

        Those are marked as unpaid, so that they cost nothing if a later batch parts them from it.
        """
        if not causes:
            return []
        self.recent += [cause.surprise if cause.text else UNPAID for cause in causes]
        self.recent = self.recent[-_REMEMBERED:]
        self.saved = min(self.saved, _MOST_SAVED_CALLS) + calls_per_event * len(causes)
        least = np.quantile(self.recent, 1 - calls_per_event, method="lower")
        reviews = [cause for cause in causes if cause.text]
        paid: dict[str, Reflection] = {}
        for cause in sorted(reviews, key=lambda cause: -cause.surprise):
            is_worth_it = cause.surprise >= least or calls_per_event == 1
            if is_worth_it and self.saved >= 1 and cause.event.user_id not in paid:
                paid[cause.event.user_id] = cause
                self.saved -= 1
        return [
            cause if cause is paid[cause.event.user_id] else replace(cause, surprise=UNPAID)
            for cause in reviews
            if cause.event.user_id in paid
        ]

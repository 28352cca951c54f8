"""Bringing the rows that an earlier release stored up to date, wherever they are kept."""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from tidemem.operators.feedback import low_rating_in, meaning
from tidemem.operators.notes.removal import covering
from tidemem.operators.ranking.learn import is_current
from tidemem.schemas.feedback import Effect
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Note, NoteKind, Source, Stance, Table, Write, owner_id
from tidemem.state.shared.phrases import key_of
from tidemem.state.vectors import unpack
from tidemem.state.view import View
from tidemem.streams.relearn import relearn
from tidemem.streams.stages.catalogue import redated

_JOINED_FROM = 0.5  # the mean cosine at which an item joined a note that was a vector


def upgrades(
    view: View, settings: Settings, begin: Callable[[], Callable[[int], None]]
) -> list[Write]:
    """Return the rows to replace, for a view that has absorbed its events.

    `begin` is called if the ranker has to be trained anew, and returns what counts the events.
    """
    writes = redated(view.catalogue.rows.values(), time.time())
    for note in view.memory.rows():
        if note.kind == NoteKind.REMOVED and note.vector:
            writes.append(Write(Table.NOTES, note.key, _by_items(note, view, settings)))
    if view.weights and not is_current(view.weights):
        writes += relearn(view, settings, begin())
    return writes


def _by_items(removal: Note, view: View, settings: Settings) -> Note:
    """Return a removal that names the items which its vector took out, and their category."""
    catalogue, low = view.catalogue, low_rating_in(view.shared, settings.feedback)
    calibrated = catalogue.calibration().vectors
    direction = calibrated(unpack(removal.vector))
    least = _JOINED_FROM / np.sqrt(_JOINED_FROM + (1 - _JOINED_FROM) / max(removal.mass, 1.0))
    sources = [
        Source(e.user_id, e.event_id, e.item_id, e.timestamp)
        for e in view.events.of_users([owner_id(removal.owner)])
        if (meaning(e.kind, e.rating, low, settings.feedback).effect == Effect.DISLIKE)
        == (removal.stance == Stance.AVOIDS)
        and calibrated(catalogue.vector(catalogue.add(e.item_id))) @ direction >= least
    ]
    counts = Counter(name for s in sources for name in catalogue.item(s.item_id).categories[::-1])

    def weight(name: str) -> float:
        rarity = np.log((len(catalogue.rows) + 1) / max(catalogue.category_size(name), 1))
        return float(counts[name] ** 2 * rarity)

    concept = key_of(max(counts, key=weight)) if counts else 0
    return replace(covering(removal, sources), vector=b"", concept=concept)

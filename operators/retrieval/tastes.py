"""The notes of a user that a ranking reads."""

from collections.abc import Sequence

import numpy as np

from tidemem.operators.linking.link import leads_to
from tidemem.operators.notes.evolve import strength
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Note, NoteKind, Stance, user_owner
from tidemem.state.arrays import Ints, Records
from tidemem.state.owned.users import NOBODY
from tidemem.state.vectors import Steps, in_steps, stack
from tidemem.state.view import View

_TASTES = 6
_LED_TO = 8
_TASTE = np.dtype(
    [("strength", "f4"), ("is_against", "?"), ("item", "i4"), ("leads_to", "i4", _LED_TO)],
    align=True,
)
_STEERING = (NoteKind.STATED, NoteKind.BUDGET)


def tastes_of(user_id: str, view: View) -> list[Note]:
    """The latest that were inferred."""
    notes = view.memory.of(user_owner(user_id))
    return [note for note in notes if note.kind not in _STEERING][:_TASTES]


def taste_rows(
    user_ids: Sequence[str], times: Sequence[float], view: View, settings: Settings
) -> tuple[Records, Steps, Ints]:
    """A row and a calibrated vector for each note, and where each user's begin."""
    reads, catalogue = settings.method.reads, view.catalogue
    is_read = "notes" in reads or "interest-links" in reads
    owned = [tastes_of(user_id, view) if is_read else [] for user_id in user_ids]
    notes = [note for own in owned for note in own]
    states = [
        (note.mass, now - note.updated_at, note.stance == Stance.AVOIDS, _latest_item(note, view))
        for own, now in zip(owned, times, strict=True)
        for note in own
    ]
    tastes = np.empty(len(notes), _TASTE)
    masses, idle, tastes["is_against"], tastes["item"] = np.array(states).reshape(-1, 4).T
    half_life = settings.memory.half_life(view.shared.period)
    tastes["strength"], tastes["leads_to"] = np.log1p(strength(masses, idle, half_life)), NOBODY
    for taste, note in zip(tastes, notes, strict=True) if "interest-links" in reads else ():
        items = leads_to(note, view)[:_LED_TO]
        taste["leads_to"][: len(items)] = items
    vectors = stack([note.vector for note in notes], catalogue.dimension)
    starts = np.cumsum([0, *map(len, owned)], dtype=np.int32)
    return tastes, in_steps(catalogue.calibration().vectors(vectors)), starts


def _latest_item(note: Note, view: View) -> int:
    item = view.catalogue.numbers.find(note.sources[0].item_id) if note.sources else None
    return NOBODY if item is None else item

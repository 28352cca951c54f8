"""Finding every row that holds a user's data, or that a model wrote from it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tidemem.schemas.tables import (
    AppliedEdit,
    Forgotten,
    Key,
    Merge,
    is_user,
    owner_id,
    user_hash,
    user_owner,
)
from tidemem.state.view import View


@dataclass(frozen=True, slots=True)
class Trace:
    owner: str
    events: list[Key]  # in time order
    edits: list[AppliedEdit]
    merges: list[Merge]  # both copies, of those from the user and into them
    exposures: list[Key]

    @property
    def spread(self) -> bool:
        return any(edit.owner != self.owner for edit in self.edits)


def trace(marker: Forgotten, view: View, likely: Iterable[str] = ()) -> Trace | None:
    """Return the rows that hold the user's data, or None if they are not `likely` and in none."""
    named = itertools.chain(
        likely,
        (id_ for merge in view.merges.rows() for id_ in (merge.guest_id, merge.user_id)),
        view.events.user_ids(),
        (exposure.user_id for exposure in view.exposures.rows()),
        map(owner_id, filter(is_user, view.memory.owners())),
        (user_id for edit in view.edits.values() for user_id in users_of(edit)),
    )
    user_id = next((id_ for id_ in named if user_hash(id_) == marker.user_hash), None)
    if user_id is None:
        return None
    return Trace(
        user_owner(user_id),
        [event.key for event in view.events.history_of(user_id) if event.timestamp <= marker.until],
        _edits_fed_by(user_id, view.edits.values()),
        [
            m
            for m in view.merges.rows()
            if user_id in (m.guest_id, m.user_id) and m.until <= marker.until
        ],
        [row.key for row in view.exposures.of(user_id) if row.known <= marker.until],
    )


def users_of(edit: AppliedEdit) -> tuple[str, ...]:
    return (edit.user_id, *edit.users, *([owner_id(edit.owner)] if is_user(edit.owner) else []))


def _edits_fed_by(user_id: str, edits: Collection[AppliedEdit]) -> list[AppliedEdit]:
    """Return the edits that were shown the user's data, or a note that such an edit reworded."""
    readers: defaultdict[str, list[tuple[float, Key]]] = defaultdict(list)
    for edit in edits:
        for note_id, version in zip(edit.read, edit.read_versions, strict=True):
            readers[note_id].append((version or math.inf, edit.key))
    for of_note in readers.values():
        of_note.sort()

    unreached = {edit.key: edit for edit in edits}
    waiting = [edit.key for edit in edits if user_id in users_of(edit)]
    reached = []
    while waiting:
        if (found := unreached.pop(waiting.pop(), None)) is None:
            continue
        reached.append(found)
        of_note = readers[found.note_id] if found.rewords else []
        while of_note and of_note[-1][0] >= found.version:
            waiting.append(of_note.pop()[1])
    return reached

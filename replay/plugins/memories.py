"""A researcher's own memory, and the fixed reader that ranks items from its notes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tidemem.inference.encoder import Encoder
from tidemem.replay.evaluation.baselines import TEXT_SHARE, ItemScores, co_cosine, text_cosines
from tidemem.replay.evaluation.past import Case, Past
from tidemem.replay.evaluation.systems import Baseline
from tidemem.schemas.errors import InputError
from tidemem.schemas.tables import Key
from tidemem.schemas.wire import Interaction, Item


@dataclass(frozen=True, slots=True)
class Note:
    """One fact about a user. It has a text, some items, or both."""

    text: str = ""
    items: tuple[str, ...] = ()  # their ids
    strength: float = 1.0  # negative for a dislike


# From a user's notes so far, their next event and its item, to their notes from now on.
Memory = Callable[[tuple[Note, ...], Interaction, Item], Iterable[Note]]


class PluggedMemory(Baseline):
    """Ranks as `star` does, with a memory's notes in place of the user's last three items."""

    def __init__(self, name: str, memory: Memory, past: Past, encoder: Encoder) -> None:
        super().__init__(self._read, past)
        self._name, self._memory, self._encoder = name, memory, encoder
        self._notes: dict[str, tuple[Note, ...]] = {}
        self._seen_early: set[Key] = set()  # before their epoch was learned

    def learn(self, events: Sequence[Interaction]) -> None:
        for event in events:
            if (key := (event.user_id, event.event_id)) in self._seen_early:
                self._seen_early.remove(key)
            else:
                self._see(event)

    def _see(self, event: Interaction) -> None:
        item = self._past.catalogue.item(event.item_id)
        found = self._memory(self._notes.get(event.user_id, ()), event, item)
        notes = tuple(found) if isinstance(found, Iterable) else (found,)
        if wrong := [note for note in notes if not _is_readable(note)]:
            raise InputError(
                f"{self._name} returned {wrong[0]!r}; a memory returns a list of Notes, each with "
                "a text or a tuple of item ids, and a finite strength"
            )
        self._notes[event.user_id] = notes

    def _notes_before(self, case: Case) -> tuple[Note, ...]:
        for event in case.target.records:
            if (key := (event.user_id, event.event_id)) not in self._seen_early:
                self._seen_early.add(key)
                self._see(event)
        return self._notes.get(case.target.event.user_id, ())

    def _read(self, cases: Sequence[Case], past: Past) -> list[ItemScores]:
        catalogue, by_case = past.catalogue, list(map(self._notes_before, cases))
        texts = sorted({note.text for notes in by_case for note in notes if note.text})
        vectors = dict(zip(texts, self._encoder.encode(texts), strict=True)) if texts else {}
        sums, shared = np.zeros((len(cases), catalogue.dimension), np.float32), []
        for total, notes in zip(sums, by_case, strict=True):
            items, weights = list[int](), list[float]()
            for note in notes:
                known = [n for n in map(catalogue.numbers.find, note.items) if n is not None]
                if note.text:
                    total += note.strength * vectors[note.text]
                elif known:
                    described = catalogue.vectors(known) * catalogue.described[known, None]
                    total += note.strength * described.mean(axis=0)
                items += known
                weights += (note.strength / len(known) for _ in known)
            shared.append(co_cosine(np.array(items, np.int32), np.array(weights, np.float32), past))
        pairs = zip(text_cosines(sums, past), shared, strict=True)
        return [TEXT_SHARE * text + (1 - TEXT_SHARE) * users for text, users in pairs]


def _is_readable(note: object) -> bool:
    if not isinstance(note, Note) or isinstance(note.items, str):
        return False
    are_texts = all(isinstance(text, str) for text in (note.text, *note.items))
    return are_texts and bool(note.text or note.items) and math.isfinite(note.strength)

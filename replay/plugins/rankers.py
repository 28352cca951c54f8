"""A researcher's own ranker, and what it is told."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from tidemem.operators.notes.derived import notes_of_user, strength
from tidemem.operators.notes.shared_notes import find_note
from tidemem.replay.evaluation.baselines import ItemScores
from tidemem.replay.evaluation.past import Case, Past
from tidemem.replay.evaluation.systems import Baseline, Pipeline
from tidemem.replay.plugins.memories import Note
from tidemem.schemas import tables
from tidemem.schemas.errors import InputError
from tidemem.schemas.wire import Interaction
from tidemem.state.vectors import Floats, unit


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkedNote(Note):
    """One of tidemem's notes."""

    id: str
    links: Mapping[str, float] = field(hash=False)  # each linked concept's name, and its cosine
    vector: Floats = field(compare=False, repr=False)  # the direction of its items' vectors


class PipelineState:
    """What tidemem knows at one prediction. It is closed before tidemem learns the answer."""

    def __init__(self, pipeline: Pipeline, case: Case, batch: Sequence[Case]) -> None:
        self.is_open = True
        self._pipeline, self._case, self._batch = pipeline, case, batch

    def scores(self) -> dict[str, float]:
        answer = self._pipeline.answers(self._batch)[self._case.key]
        return {item.item_id: item.score for item in answer.items}

    def notes(self) -> tuple[LinkedNote, ...]:
        view, settings = self._pipeline.runtime.view(), self._pipeline.settings
        target, half_life = self._case.target, settings.memory.half_life(view.shared.period)

        def linked(note: tables.Note) -> LinkedNote:
            items = tuple(source.item_id for source in note.sources)
            sign = -1 if note.stance == tables.Stance.AVOIDS else 1
            ends = ((find_note(link.note_id, view), link.similarity) for link in note.links)
            return LinkedNote(
                note.text,
                items,
                sign * strength(note, self._case.now, half_life),
                id=note.id,
                links={tables.owner_id(end.owner): cosine for end, cosine in ends if end},
                vector=unit(self.vectors(items).sum(axis=0)),
            )

        found = notes_of_user(target.event.user_id, view, settings, target.unobserved)
        return tuple(map(linked, found))

    def vectors(self, item_ids: Iterable[str]) -> Floats:
        view = self._pipeline.runtime.view()
        codes, scales = view.shared.concepts.arrays()[0].vectors
        found = [view.catalogue.numbers.find(item_id) for item_id in item_ids]
        rows, is_known = [n or 0 for n in found], [n is not None for n in found]
        return np.asarray(codes[rows] * (scales[rows] * is_known)[:, None], np.float32)


@dataclass(frozen=True)
class Ask:
    """All that a ranker is told of an event that it must predict."""

    user_id: str
    now: float
    history: tuple[str, ...]  # distinct items, newest first
    candidates: tuple[str, ...] | None  # sorted; None for the whole catalogue
    _state: PipelineState | None = field(default=None, compare=False, repr=False)

    @cached_property
    def notes(self) -> tuple[LinkedNote, ...]:
        """tidemem's notes on the user, the strongest first."""
        return self._tidemem().notes()

    @cached_property
    def scores(self) -> dict[str, float]:
        """tidemem's scores for its first hundred items, the best first."""
        return self._tidemem().scores()

    def vectors(self, item_ids: Iterable[str]) -> Floats:
        """Return a row for each item: its learned unit vector, or zeros if it has none yet."""
        return self._tidemem().vectors(item_ids)

    def _tidemem(self) -> PipelineState:
        if self._state is None:
            raise InputError("an ask's notes, scores and vectors are tidemem's; add it to systems")
        if not self._state.is_open:
            raise InputError("read an ask's notes, scores and vectors in score(), and not later")
        return self._state


class Ranker(Protocol):
    """What `replay(rankers=...)` takes."""

    def learn(self, events: Sequence[Interaction]) -> None:
        """Take in an epoch's events, after all of them have been predicted."""

    def score(self, ask: Ask) -> Mapping[str, float]:
        """Return scores by item id; higher is better. Items that are left out tie for last."""


class PluggedRanker(Baseline):
    """A researcher's ranker, as a system to be scored."""

    def __init__(self, name: str, ranker: Ranker, past: Past, tidemem: Pipeline | None) -> None:
        super().__init__(lambda cases, _: [self._scores(case, cases) for case in cases], past)
        self._name, self._ranker, self._tidemem = name, ranker, tidemem

    def learn(self, events: Sequence[Interaction]) -> None:
        if events:
            self._ranker.learn(tuple(events))

    def _scores(self, case: Case, batch: Sequence[Case]) -> ItemScores:
        numbers = self._past.catalogue.numbers
        history = tuple(numbers.ids[item] for item in case.history.tolist())
        offered = None
        if case.candidates is not None:
            offered = tuple(sorted(numbers.ids[item] for item in case.candidates.tolist()))
        state = PipelineState(self._tidemem, case, batch) if self._tidemem else None
        ask = Ask(case.target.event.user_id, case.now, history, offered, state)
        scores = np.full(len(numbers), -np.inf)
        for item_id, score in self._ranker.score(ask).items():
            if (item := numbers.find(item_id)) is None or math.isnan(score):
                raise InputError(
                    f"{self._name} gave {item_id!r} the score {score!r}; it takes a number, "
                    "for an id that the items or the learned events have, as text"
                )
            scores[item] = score
        if state:
            state.is_open = False
        return scores

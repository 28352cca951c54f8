"""A researcher's own ranker or writer, and how each is fitted into a replay."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from tidemem.inference.encoder import Encoder
from tidemem.operators.notes.extractive import ExtractiveWriter, shorten
from tidemem.operators.notes.writer import Content, Task
from tidemem.replay.evaluation.baselines import Scores
from tidemem.replay.evaluation.past import Case, Past
from tidemem.replay.evaluation.systems import Baseline
from tidemem.schemas.errors import InputError
from tidemem.schemas.tables import NoteKind
from tidemem.schemas.wire import Interaction, Item
from tidemem.state.vectors import pack

_NOTE_CHARACTERS = 2000


@dataclass(frozen=True, slots=True)
class Ask:
    """All that a ranker is told of an event that it must predict."""

    user_id: str
    now: float
    history: tuple[str, ...]  # distinct items, newest first
    candidates: tuple[str, ...] | None  # sorted; None for the whole catalogue


class Ranker(Protocol):
    def learn(self, events: Sequence[Interaction]) -> None:
        """An epoch's events, after all of them have been predicted."""

    def score(self, ask: Ask) -> Mapping[str, float]:
        """By item id; higher is better. Items that are left out tie for last."""


@dataclass(frozen=True, slots=True)
class Interest:
    """A user's note that is about to be formed or changed."""

    user_id: str
    items: tuple[Item, ...]  # the latest behind it, newest first
    reviews: tuple[str, ...]  # of the events that are new to it
    text: str | None  # as it stands


class Writer(Protocol):
    @property
    def name(self) -> str:
        """Recorded on each note that it writes."""

    def write(self, interests: Sequence[Interest]) -> Sequence[str]:
        """A text for each, in order."""


@dataclass(frozen=True, slots=True)
class Plugins:
    rankers: Mapping[str, Ranker] = field(default_factory=dict)
    writer: Writer | None = None


class PluggedRanker(Baseline):
    def __init__(self, name: str, ranker: Ranker, past: Past) -> None:
        super().__init__(lambda cases, _: list(map(self._scores, cases)), past)
        self._name, self._ranker = name, ranker

    def learn(self, events: Sequence[Interaction]) -> None:
        if events:
            self._ranker.learn(tuple(events))

    def _scores(self, case: Case) -> Scores:
        numbers = self._past.catalogue.numbers
        history = tuple(numbers.ids[item] for item in case.history.tolist())
        offered = None
        if case.candidates is not None:
            offered = tuple(sorted(numbers.ids[item] for item in case.candidates.tolist()))
        ask = Ask(case.target.event.user_id, case.now, history, offered)
        scores = np.full(len(numbers), -np.inf)
        for item_id, score in self._ranker.score(ask).items():
            if (item := numbers.find(item_id)) is None or math.isnan(score):
                raise InputError(
                    f"{self._name} gave {item_id!r} the score {score!r}; it takes a number, "
                    "for an id that the items or the learned events have, as text"
                )
            scores[item] = score
        return scores


class PluggedWriter:
    """Interests get its words, and their embedding. Keywords and other notes stay extractive."""

    def __init__(self, writer: Writer, encoder: Encoder) -> None:
        self.name = writer.name
        self._writer, self._encoder = writer, encoder

    def write(self, tasks: Sequence[Task]) -> list[Content]:
        contents = [
            replace(c, writer=ExtractiveWriter.name) for c in ExtractiveWriter().write(tasks)
        ]
        own = [at for at, task in enumerate(tasks) if task.draft.kind == NoteKind.INTEREST]
        if not own:
            return contents
        texts = list(self._writer.write([_interest(tasks[at]) for at in own]))
        if len(texts) != len(own) or not all(isinstance(t, str) and t.strip() for t in texts):
            raise InputError(f"{self.name} must return one text, not empty, for each interest")
        texts = [shorten(text, _NOTE_CHARACTERS) for text in texts]
        for at, text, vector in zip(own, texts, self._encoder.encode(texts), strict=True):
            contents[at] = replace(contents[at], text=text, vector=pack(vector), writer=None)
        return contents


def _interest(task: Task) -> Interest:
    draft = task.draft
    reviews = tuple(piece.text for piece in draft.evidence if piece.text)
    text = draft.previous.text if draft.previous else None
    return Interest(task.sources[0].user_id, task.items, reviews, text)

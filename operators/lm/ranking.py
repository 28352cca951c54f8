"""LLM_Rec: score candidates against a briefing. Every method ranks through this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tidemem.inference.lm import Json, LanguageModel, Question
from tidemem.operators.lm.history import History
from tidemem.operators.lm.logprobs import Candidate, RankingTask, by_likelihood, by_yes_or_no
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import notes_of
from tidemem.operators.lm.prompting.evidence import BRIEF_CHARACTERS, described, quotes, title_of
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.schemas.batching import batched
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.methods import Scoring
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Note, NoteKind, item_owner, user_owner
from tidemem.schemas.text import shorten
from tidemem.state.vectors import unpack
from tidemem.state.view import View

SCORED_AT_ONCE = 10
REASON_CHARACTERS = 120
QUALITIES = ("specificity", "relevance", "factuality")  # of a reason, for a judge to rate
RATINGS = shapes.record(**dict.fromkeys(QUALITIES, shapes.whole(1, 5)))

MEMORY_CHARACTERS = 300  # of a candidate
_INSTRUCTION_CHARACTERS = 1000
_MODELS_WEIGHT = 0.5  # beside the online ranker, which has read much of the same evidence
_SUREST = 0.05  # added to a score and to its complement, so that 0 and 100 have finite odds


@dataclass(frozen=True, slots=True)
class RankRequest:
    """One ranking to make."""

    history: History
    candidates: tuple[str, ...]
    salt: int
    instruction: str | None = None
    with_reasons: bool = False


@dataclass(slots=True)
class Briefing:
    """What a method tells the ranker of a user."""

    sections: dict[str, Sequence[Line[object]]] = field(default_factory=dict)
    behind: PromptPage | None = None  # the prompt whose reply it is


@dataclass(frozen=True, slots=True)
class ScoredItem:
    item_id: str
    score: float
    reason: str = ""


def by_language_model(
    requests: Sequence[RankRequest], briefings: Sequence[Briefing | None], kit: Toolkit
) -> list[list[ScoredItem] | None]:
    """Return each request's candidates, best first, or None where any part of it failed."""
    tasks = {
        at: _task(request, briefing, kit.view)
        for at, (request, briefing) in enumerate(zip(requests, briefings, strict=True))
        if briefing
    }
    found = grade(list(tasks.values()), kit.settings, kit.lm, kit.lm.scoring)
    graded = dict(zip(tasks, found, strict=True))
    return [
        (own := graded.get(at)) and _best_first(own, request) for at, request in enumerate(requests)
    ]


def combined(graded: Sequence[ScoredItem], online: Mapping[str, float]) -> list[ScoredItem]:
    """Add the model's log-odds to the online ranker's, and return the best first.

    A score of 0 adds nothing, so no graded item falls behind one that was not graded.
    """

    def log_odds(score: float) -> float:
        return math.log((score + _SUREST) / (1 - score + _SUREST))

    def total(g: ScoredItem) -> float:
        return online[g.item_id] + _MODELS_WEIGHT * (log_odds(g.score) - log_odds(0))

    return sorted(
        (ScoredItem(g.item_id, total(g), g.reason) for g in graded), key=lambda g: -g.score
    )


def grade(
    tasks: Sequence[RankingTask], settings: Settings, lm: LanguageModel, scoring: Scoring
) -> list[list[ScoredItem] | None]:
    """Score each task's candidates, in their order; None where any part of it failed."""
    if scoring == "scores":
        return _by_generated_scores(tasks, settings, lm)
    weigh = by_likelihood if scoring == "likelihood" else by_yes_or_no
    return [
        None
        if scores is None
        else [ScoredItem(c.line.subject, s) for c, s in zip(task.candidates, scores, strict=True)]
        for task, scores in zip(tasks, weigh(tasks, settings, lm), strict=True)
    ]


def _by_generated_scores(
    tasks: Sequence[RankingTask], settings: Settings, lm: LanguageModel
) -> list[list[ScoredItem] | None]:
    asked: list[tuple[int, PromptPage, dict[str, str]]] = []
    for at, task in enumerate(tasks):
        lines = [candidate.line for candidate in task.candidates]
        for some in batched(lines, SCORED_AT_ONCE):
            task.brief(page := PromptPage(settings, task.user_id))
            asked.append((at, page, page.offer("Candidates", some, "c", whole=True)))
    replies = lm.ask([_question(page, offered, tasks[at]) for at, page, offered in asked])

    graded: list[list[ScoredItem] | None] = [[] for _ in tasks]
    for (at, page, offered), reply in zip(asked, replies, strict=True):
        if reply is None or (so_far := graded[at]) is None:
            graded[at] = None
        else:
            so_far += (_graded(offered[c], reply[c], page, tasks[at].user_id) for c in offered)
    return graded


def by_vector(
    requests: Sequence[RankRequest], briefings: Sequence[Briefing | None], kit: Toolkit
) -> list[list[ScoredItem] | None]:
    """Rank by the cosine of what the user likes to each candidate's memory, as MemRec can."""
    texts = {
        at: ". ".join(
            [requests[at].instruction or ""]
            + [line.liking for lines in briefing.sections.values() for line in lines if line.liking]
        )
        for at, briefing in enumerate(briefings)
        if briefing
    }
    graded: list[list[ScoredItem] | None] = [None] * len(requests)
    wishes = kit.encoder.encode_queries(list(texts.values())) if texts else ()
    for at, wish in zip(texts, wishes, strict=True):
        scored = [ScoredItem(c, _likeness(wish, c, kit.view)) for c in requests[at].candidates]
        graded[at] = _best_first(scored, requests[at])
    return graded


def show_briefing(page: PromptPage, request: RankRequest, briefing: Briefing) -> None:
    page.add("Instruction", [shorten(request.instruction or "", _INSTRUCTION_CHARACTERS)])
    for heading, lines in briefing.sections.items():
        page.offer(heading, lines)
    if briefing.behind:
        page.inherit(briefing.behind)


def shuffled(request: RankRequest) -> list[str]:
    """Return the candidates in a seeded order, since models favour some places in a list."""
    return sorted(request.candidates, key=lambda id_: stable_hash("shown", request.salt, id_))


def item_memory(item_id: str, view: View) -> list[Note]:
    return notes_of(view, item_owner(item_id), NoteKind.SUMMARY, NoteKind.INCREMENT, NoteKind.ATOM)


def _task(request: RankRequest, briefing: Briefing, view: View) -> RankingTask:
    candidates = [_candidate(item_id, view) for item_id in shuffled(request)]
    brief = partial(show_briefing, request=request, briefing=briefing)
    return RankingTask(request.history.user_id, candidates, brief, request.with_reasons)


def _candidate(item_id: str, view: View) -> Candidate:
    item, notes = view.catalogue.item(item_id), item_memory(item_id, view)[:2]
    memory = shorten(" ".join(note.text for note in notes), MEMORY_CHARACTERS)
    text = f"{described(item)} | Memory: {memory}" if memory else described(item)
    return Candidate(title_of(item, BRIEF_CHARACTERS), Line(text, item_id, tuple(notes)))


def _likeness(wish: np.ndarray, item_id: str, view: View) -> float:
    row = view.catalogue.rows.get(item_id)
    vectors = [note.vector for note in item_memory(item_id, view)[:1]]
    vectors += [row.vector] if row and row.vector else []
    return float(np.mean([wish @ unpack(vector) for vector in vectors])) if vectors else 0.0


def _question(page: PromptPage, offered: dict[str, str], task: RankingTask) -> Question:
    """Ask for a score under each candidate's label, so that none can be left out."""
    score = shapes.whole(0, 100)
    if not task.with_reasons:
        return page.question("rank", shapes.record(**dict.fromkeys(offered, score)))
    entry = shapes.record(reason=shapes.text(REASON_CHARACTERS), score=score)
    return page.question("rank-with-reasons", shapes.record(**dict.fromkeys(offered, entry)))


def _graded(item_id: str, entry: Json | int, page: PromptPage, user_id: str) -> ScoredItem:
    if not isinstance(entry, dict):
        return ScoredItem(item_id, entry / 100)
    reason = "" if _gives_away(entry["reason"], page, user_id) else entry["reason"]
    return ScoredItem(item_id, entry["score"] / 100, reason)


def _gives_away(reason: str, page: PromptPage, user_id: str) -> bool:
    """Return whether it quotes a note that another user's events fed."""
    others = (n for n in page.notes.values() if n.owner != user_owner(user_id) and n.sources)
    return any(quotes(reason, note.text) for note in others)


def _best_first(graded: list[ScoredItem], request: RankRequest) -> list[ScoredItem]:
    return sorted(graded, key=lambda g: (-g.score, stable_hash("tie", request.salt, g.item_id)))

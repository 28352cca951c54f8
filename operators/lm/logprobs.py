"""Scores from a model's log-probabilities, for one that cannot write scores of its own.

Each candidate is weighed alone, so it has no position. It is weighed with what is known of the user
and again with nothing, and its score is the difference, so its prior cancels out.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tidemem.inference.lm import Json, LanguageModel, Question
from tidemem.operators.lm.prompting.page import Line, PromptPage
from tidemem.schemas.batching import batched
from tidemem.schemas.settings import Settings

_WEIGHED_AT_ONCE = 10
_LOGPROB_PER_LOGIT = 16  # a whole title's log-probability moves by tens, which would round to 1


class Candidate(NamedTuple):
    title: str
    line: Line[str]  # with its memory; the subject is its id


class RankingTask(NamedTuple):
    """One ranking to make, as text."""

    user_id: str
    candidates: Sequence[Candidate]
    brief: Callable[[PromptPage], None]  # adds what is known of the user
    with_reasons: bool = False


def by_likelihood(
    tasks: Sequence[RankingTask], settings: Settings, lm: LanguageModel
) -> list[list[float] | None]:
    """Score each title by how much likelier the briefing makes it as the user's next item."""

    def questions(task: RankingTask) -> list[Question]:
        told, blank = PromptPage(settings, task.user_id), PromptPage(settings, task.user_id)
        task.brief(told)
        titles = [candidate.title for candidate in task.candidates]
        return [
            page.likelihood_of(batch)
            for batch in batched(titles, _WEIGHED_AT_ONCE)
            for page in (told, blank)
        ]

    def gains(told: Json, blank: Json) -> list[float]:
        pairs = zip(told["logprobs"], blank["logprobs"], strict=True)
        return [_gain(logprobs, priors) / _LOGPROB_PER_LOGIT for logprobs, priors in pairs]

    return _scores([questions(task) for task in tasks], gains, lm)


def _gain(logprobs: Sequence[float], priors: Sequence[float]) -> float:
    """Sum the tokens' gains, taking each to come from the user's taste or, as likely, anyone's.

    So a word that the briefing foresaw counts for a title, and one that it never mentions can
    count only a little against it.
    """
    ratios = [logprob - prior for logprob, prior in zip(logprobs, priors, strict=True)]
    return float((np.logaddexp(ratios, 0) - math.log(2)).sum())


def by_yes_or_no(
    tasks: Sequence[RankingTask], settings: Settings, lm: LanguageModel
) -> list[list[float] | None]:
    """Score each candidate by how much the briefing raises the odds of "Yes" against "No"."""

    def question(task: RankingTask, candidate: Candidate, is_told: bool) -> Question:
        page = PromptPage(settings, task.user_id)
        if is_told:
            task.brief(page)
        page.offer("Candidate", [candidate.line], whole=True)
        return page.yes_or_no()

    def gains(told: Json, blank: Json) -> list[float]:
        (yes, no), (prior_yes, prior_no) = told["logprobs"], blank["logprobs"]
        return [(yes - no) - (prior_yes - prior_no)]

    asked = [
        [question(task, c, is_told) for c in task.candidates for is_told in (True, False)]
        for task in tasks
    ]
    return _scores(asked, gains, lm)


def _scores(
    asked: Sequence[Sequence[Question]],
    gains: Callable[[Json, Json], list[float]],
    lm: LanguageModel,
) -> list[list[float] | None]:
    """Score each task's candidates from 0 to 1. Its questions are pairs, told and then blank."""
    replies = iter(lm.ask([question for questions in asked for question in questions]))
    scores: list[list[float] | None] = []
    for questions in asked:
        own = [reply for _ in questions if (reply := next(replies))]
        pairs = list(zip(own[::2], own[1::2], strict=False))
        if len(own) < len(questions) or any(_shape(told) != _shape(blank) for told, blank in pairs):
            scores.append(None)
        else:
            logits = (gain for pair in pairs for gain in gains(*pair))
            scores.append([(1 + math.tanh(logit / 2)) / 2 for logit in logits])
    return scores


def _shape(reply: Json) -> list[int]:
    """Return how many tokens each text was cut into."""
    return [np.size(entry) for entry in reply["logprobs"]]

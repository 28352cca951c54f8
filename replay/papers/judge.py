"""A model rates the reason given for each first recommendation. No person has checked it."""

from collections.abc import Sequence
from typing import NamedTuple

from tidemem.inference.lm import LanguageModel
from tidemem.operators.lm.prompting.evidence import described, title_of
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.operators.lm.ranking import QUALITIES, RATINGS
from tidemem.schemas.settings import Settings
from tidemem.state.shared.catalogue import Catalogue


class GivenReason(NamedTuple):
    user_id: str
    had: tuple[str, ...]  # the latest items, at the time
    item_id: str
    reason: str


def judge(
    reasons: Sequence[GivenReason], catalogue: Catalogue, lm: LanguageModel, settings: Settings
) -> dict[str, object]:
    """Return the reasons' mean ratings, from 1 to 5. The judge is not told the system."""
    questions = []
    for given in reasons:
        page, item = PromptPage(settings, given.user_id), catalogue.item(given.item_id)
        page.add("History", (title_of(catalogue.item(item_id)) for item_id in given.had))
        page.add("Item", [described(item)])
        page.add("Reason", [given.reason])
        questions.append(page.question("judge", RATINGS))
    rated = list(filter(None, lm.ask(questions)))
    means = {q: sum(r[q] for r in rated) / len(rated) if rated else None for q in QUALITIES}
    return {"labels": "model-labelled", "rated": len(rated), "of": len(reasons), **means}

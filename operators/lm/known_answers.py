"""Questions with known answers, put to each model before a run spends anything on it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

from msgspec.structs import replace

from tidemem.inference.account import Account
from tidemem.inference.client import BudgetSpentError
from tidemem.inference.lm import LmUnavailableError
from tidemem.inference.models import Model, Models
from tidemem.inference.replies import REFUSED
from tidemem.operators.lm.logprobs import Candidate, RankingTask
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import Line, PromptPage
from tidemem.operators.lm.ranking import RATINGS, grade
from tidemem.schemas.methods import Method, Scoring
from tidemem.schemas.settings import Budget, Settings

_CANDIDATES = (
    "Stainless steel frying pan (Cookware)",
    "Acoustic guitar capo (Guitar Accessories)",
    "Leather dog collar (Dog Supplies)",
    "Organic jasmine green tea (Tea)",
    "Wireless computer mouse (Computer Mice)",
    "Road bike inner tube (Bike Parts)",
    "Matte red lipstick (Makeup)",
    "Cotton baby blanket (Nursery)",
    "Cork yoga block (Yoga)",
    "Cordless hammer drill (Power Tools)",
)
# What each user had, by the place of the one candidate that fits it.
_HISTORIES = {
    3: ("Loose leaf oolong tea (Tea)", "Earl Grey tea bags (Tea)"),
    5: ("Mountain bike chain (Bike Parts)", "Padded bike saddle (Bike Parts)"),
    1: ("Bronze guitar strings (Guitar Accessories)", "Nylon guitar picks (Guitar Accessories)"),
    8: ("Non-slip yoga mat (Yoga)", "Cotton yoga strap (Yoga)"),
}
_NOTE_CHARACTERS = 100
_LEAST_RIGHT = 3  # which guessing reaches 4 times in 1,000


@dataclass(slots=True)
class ModelCheck:
    """What the models were found able to do, and what it cost to find out."""

    scoring: dict[str, Scoring] = field(default_factory=dict)  # by the role of each that ranks
    remarks: list[str] = field(default_factory=list)
    calls: int = 0
    tokens: int = 0
    is_complete: bool = True

    def by_logprobs(self) -> dict[str, str]:
        """Return the ways of scoring that are not the papers' own, by role."""
        return {f"{role} scoring": way for role, way in self.scoring.items() if way != "scores"}

    def left_of(self, budget: Budget) -> Budget:
        """Return the budget less the check's cost, or none of it if the check did not finish."""
        return budget.less(self.calls, self.tokens) if self.is_complete else Budget(0, 0)


def check_models(
    models: Models,
    methods: Collection[Method],
    settings: Settings,
    account: Account,
    scoring: Scoring | None = None,
) -> ModelCheck:
    """Check each model for what the methods ask of it, and set the way that it ranks.

    That is `scoring`, or else the first way that passes. A model that fails is an error.
    """
    verdict, settings = ModelCheck(), replace(settings, method=Method())
    ranking = [models.rank or models.memory] * any(method.ranker == "lm" for method in methods)
    ranking += [models.memory] * any(method.memory == "atoms" for method in methods)
    writing = [models.memory] * any(method.memory != "none" for method in methods)
    checked: list[Model] = []
    try:
        for role, model in models.by_role().items():
            if model not in checked:
                checked.append(model)
                model.backend.connect()
                if model in writing:
                    _check_writing(model, settings, account)
                if model in ranking:
                    verdict.remarks += _choose_scoring(model, settings, account, scoring)
                if model is models.judge:
                    _check_judging(model, settings, account)
                name, changes = model.backend.name, model.backend.adjustments
                verdict.remarks += [f"For {name}, {change}." for change in changes]
            if model in ranking:
                verdict.scoring[role] = model.scoring
    except BudgetSpentError:
        verdict.is_complete = False
        verdict.remarks.append("--budget ran out while the models were checked, so none is used.")
    verdict.calls, verdict.tokens = account.calls, account.tokens
    return verdict


def _check_writing(model: Model, settings: Settings, account: Account) -> None:
    """Pass a model that can write a note in the form that is asked for."""
    page = PromptPage(settings)
    page.add("Interests", _HISTORIES[3], "a")
    question = page.question("summarize", page.claim(summary=shapes.text(_NOTE_CHARACTERS)))
    if model.direct_client(account).ask([question]) == [None]:
        raise _failure(model, "write a note", account.last_fault)


def _choose_scoring(
    model: Model, settings: Settings, account: Account, wanted: Scoring | None
) -> list[str]:
    """Set the first way that passes. If others failed before it, return a remark that says so."""
    candidates = [Candidate(title, Line(title, title)) for title in _CANDIDATES]
    tasks = [
        RankingTask(
            "",
            candidates,
            partial(PromptPage.add, heading="History, the latest first", texts=history),
        )
        for history in _HISTORIES.values()
    ]
    failed: list[str] = []
    for way in [wanted] if wanted else get_args(Scoring):
        rankings = grade(tasks, settings, model.direct_client(account), way)
        right = sum(
            all(other.score < graded[at].score for other in graded if other is not graded[at])
            for at, graded in zip(_HISTORIES, rankings, strict=True)
            if graded
        )
        outcome = f"by {way}, {right} of {len(tasks)} were right"
        if right >= _LEAST_RIGHT:
            model.scoring = way
            remark = (
                f"{model.backend.name} ranks by {way}, not by the papers' generated scores, and "
                f"gives no reasons. On known answers: {'; '.join([*failed, outcome])}."
            )
            return [remark] if way != "scores" else []
        failed.append(f"{outcome} ({account.last_fault})" if None in rankings else outcome)
    raise _failure(model, "rank questions with known answers", *failed)


def _check_judging(model: Model, settings: Settings, account: Account) -> None:
    """Pass a judge that rates a true reason above a false one."""
    questions = []
    for reason in ("Another tea, like the oolong that you bought.", "Fits your mountain bike."):
        page = PromptPage(settings)
        page.add("History", _HISTORIES[3])
        page.add("Item", [_CANDIDATES[3]])
        page.add("Reason", [reason])
        questions.append(page.question("judge", RATINGS))
    true, false = model.direct_client(account).ask(questions)
    if not (true and false and sum(true.values()) > sum(false.values())):
        fault = (
            "it rated a false one as highly as a true one" if true and false else account.last_fault
        )
        raise _failure(model, "judge reasons", fault)


def _failure(model: Model, task: str, *faults: str) -> LmUnavailableError:
    """Return the error of a failed check. It blames the model only if the server let it answer."""
    cure = "Mend the server" if REFUSED in faults[0] else "Choose a larger instruction-tuned model"
    where = f"{model.backend.name} at {model.backend.source}"
    return LmUnavailableError(f"{where} cannot {task}: {'; '.join(faults)}. {cure}.")

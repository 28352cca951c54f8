"""STEAM's user simulation: can the memory tell a user's items from others, by yes or no?"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tidemem.operators.lm.history import history_of
from tidemem.operators.lm.presets import READERS
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.evidence import title_of
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.operators.lm.ranking import Briefing, RankRequest, show_briefing, shuffled
from tidemem.replay.evaluation.past import Past
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.tables import Event

RATIOS = (1, 3, 9)
# The others show the model a user's earlier items, which are this task's answers.
SIMULATED_MEMORIES = ("atoms", "none")

_ITEMS = 20


def simulate(
    targets: Sequence[Event], warmed: Mapping[str, list[str]], past: Past, kit: Toolkit
) -> dict[str, dict[str, float]]:
    """Return precision, recall and F1 at each ratio, on items that memory was never told of."""
    return {f"1:{ratio}": _at_ratio(ratio, targets, warmed, past, kit) for ratio in RATIOS}


def _at_ratio(
    ratio: int, targets: Sequence[Event], warmed: Mapping[str, list[str]], past: Past, kit: Toolkit
) -> dict[str, float]:
    trials = [
        _trial(ratio, target, warmed.get(target.user_id, []), past, kit) for target in targets
    ]
    needs = [need for need, _ in trials]
    briefings = READERS["atoms"](needs, kit)
    offers, questions = [], []
    for need, briefing in zip(needs, briefings, strict=True):
        page, item = PromptPage(kit.settings, need.history.user_id), past.catalogue.item
        if kit.method.memory == "none" or briefing is None:
            had = warmed.get(need.history.user_id, [])
            briefing = Briefing({"Had lately": [Line(title_of(item(id_)), None) for id_ in had]})
        lines = (Line(title_of(item(id_)), id_) for id_ in shuffled(need))
        show_briefing(page, need, briefing)
        offers.append(offered := page.offer("Items", lines, "c", whole=True))
        schema = shapes.record(**{label: {"type": "boolean"} for label in offered})
        questions.append(page.question("simulate", schema))

    replies, counts = kit.lm.ask(questions), Counter[tuple[bool, bool]]()
    for (_, positives), offered, reply in zip(trials, offers, replies, strict=True):
        # A failure says no to everything, so its positives stay in the denominator.
        said = {item_id for label, item_id in offered.items() if reply and reply[label]}
        counts.update((id_ in positives, id_ in said) for id_ in {*positives, *said})
    hits, wrong, missed = counts[True, True], counts[False, True], counts[True, False]
    return {
        "precision": hits / max(hits + wrong, 1),
        "recall": hits / max(hits + missed, 1),
        "f1": 2 * hits / max(2 * hits + wrong + missed, 1),
        "failures": replies.count(None),
    }


def _trial(
    ratio: int, target: Event, warmed: list[str], past: Past, kit: Toolkit
) -> tuple[RankRequest, set[str]]:
    """Return a user's question and its positives. With few items, the list is shorter."""
    had = [target.item_id, *past.items_had(target.user_id)]
    positives = [id_ for id_ in dict.fromkeys(had) if id_ not in warmed][: _ITEMS // (1 + ratio)]
    salt = stable_hash("simulate", kit.settings.seed, target.user_id, ratio)
    ids, wanted = past.catalogue.numbers.ids, ratio * len(positives)
    drawn = np.random.default_rng(salt).choice(len(ids), min(wanted + len(had), len(ids)), False)
    negatives = [ids[item] for item in drawn if ids[item] not in had][:wanted]
    history = history_of(kit.view, kit.settings, target.user_id, None)
    return RankRequest(history, (*positives, *negatives), salt), set(positives)

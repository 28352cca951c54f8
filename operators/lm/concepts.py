"""Finding concepts by their names, and having a model name, merge or reject each of them once."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import faiss
import numpy as np

from tidemem.inference.lm import Json, Question
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.operators.notes.shared_notes import concept_note
from tidemem.schemas.batching import batched
from tidemem.schemas.tables import ConceptVerdict, Note
from tidemem.state.vectors import Floats

_SEARCHED = 4096  # concepts, the largest
_IN_A_PROMPT, _IN_A_ROUND = 25, 100
_MOST_JUDGED = 2000  # so that the verdicts fit in the round's row
_ALIKE, _ALIKE_FROM = 3, 0.6  # other names that are offered for each, from this cosine


def nearest_concepts(
    vectors: Floats, count: int, least: float, kit: Toolkit
) -> list[dict[int, float]]:
    """Return, for each vector, the keys of the concepts with the nearest names, and the cosines."""
    index = kit.view.shared.concepts
    tastes = index.tastes()
    sizes = index.arrays()[0].items_with.sizes()[tastes]
    largest = tastes[np.argsort(-sizes, kind="stable")[:_SEARCHED]].tolist()
    keys = {index.name(concept): index.key(concept) for concept in largest}
    names, least = tuple(sorted(keys)), kit.raw_cosine(least)
    found: list[dict[int, float]] = [{} for _ in vectors]
    if names:
        known = _vectors_of(names, kit.encoder.encode)
        cosines, near = faiss.knn(
            vectors, known, min(count, len(names)), faiss.METRIC_INNER_PRODUCT
        )
        for at, place in np.argwhere(cosines >= least).tolist():
            found[at][keys[names[near[at, place]]]] = round(float(cosines[at, place]), 3)
    return found


@lru_cache(maxsize=1)
def _vectors_of(names: tuple[str, ...], encode: Callable[[Sequence[str]], Floats]) -> Floats:
    return encode(names)


def judge_concepts(verdicts: Sequence[ConceptVerdict], kit: Toolkit) -> tuple[ConceptVerdict, ...]:
    """Return the verdicts, with new ones on the most used of the concepts that have none."""
    index, judged = kit.view.shared.concepts, {verdict.key: verdict for verdict in verdicts}
    (starts, items), events = index.arrays()[0].items_with, kit.view.shared.rows.counters["events"]
    uses = np.diff(np.concatenate(([0], np.cumsum(events[items[: starts[-1]]])))[starts])
    waiting = [c for c in index.tastes().tolist() if uses[c] and index.key(c) not in judged]
    waiting.sort(key=lambda concept: (-uses[concept], index.key(concept)))
    room = min(_IN_A_ROUND, _MOST_JUDGED - len(judged))
    if not (notes := [concept_note(concept, kit.view) for concept in waiting[:room]]):
        return tuple(verdicts)
    names = kit.encoder.encode([note.keywords[0] for note in notes])
    alike = nearest_concepts(names, 1 + _ALIKE, _ALIKE_FROM, kit)
    parts = zip(batched(notes, _IN_A_PROMPT), batched(alike, _IN_A_PROMPT), strict=True)
    for (own, shown), reply in kit.ask([_question(*part, kit) for part in parts]):
        _take(reply, own, shown, judged)
    return tuple(judged.values())


def _question(
    notes: Sequence[Note], alike: Sequence[dict[int, float]], kit: Toolkit
) -> tuple[tuple[dict[str, int], dict[str, int]], Question]:
    page, index = PromptPage(kit.settings), kit.view.shared.concepts

    def lines(of: Sequence[Note]) -> Iterator[Line[int]]:
        for note in of:
            kind = "label" if note.concept in index.facet_names else "phrase"
            yield Line(f"{note.keywords[0]} ({kind}): {note.text}", note.concept)

    own = page.offer("Concepts", lines(notes), "k", whole=True)
    index.arrays()
    keys = dict.fromkeys(key for near in alike for key in near if key not in own.values())
    others = [concept_note(concept, kit.view) for key in keys if (concept := index.find(key))]
    shown = own | page.offer("Others, with similar names", lines(others), "o")
    one = shapes.one_of(own)
    schema = shapes.record(
        rejected=shapes.several(one, _IN_A_PROMPT),
        merged=shapes.several(shapes.record(id=one, into=shapes.one_of(shown)), _IN_A_PROMPT),
        renamed=shapes.several(shapes.record(id=one, name=shapes.WORD), _IN_A_PROMPT),
    )
    return (own, shown), page.question("concepts", schema)


def _take(
    reply: Json, own: dict[str, int], shown: dict[str, int], judged: dict[int, ConceptVerdict]
) -> None:
    """Add a reply's verdicts. A concept merges only into one that stands, so no merges loop."""
    names = {entry["id"]: entry["name"] for entry in reply["renamed"]}
    for label, key in own.items():
        judged[key] = ConceptVerdict(
            key, names.get(label, ""), is_rejected=label in reply["rejected"]
        )
    for entry in shapes.first_for_each(reply["merged"]):
        key, into = own[entry["id"]], shown[entry["into"]]
        target = judged.get(into, ConceptVerdict(into))
        if key != into and not (target.into or target.is_rejected):
            judged[key] = ConceptVerdict(key, into=into)

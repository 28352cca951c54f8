"""What a replay would spend, from its schedule and the prompts' sizes. No model is needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from msgspec import Struct

from tidemem.inference.lm import CHARACTERS_PER_TOKEN
from tidemem.operators.lm import consensus, facts, ranking
from tidemem.operators.lm.atomrec import atomic_notes, paths
from tidemem.operators.lm.memrec import summaries
from tidemem.operators.lm.prompting.evidence import (
    REVIEW_CHARACTERS,
    SNIPPET_CHARACTERS,
    described,
    title_of,
)
from tidemem.operators.lm.prompting.page import GUARD
from tidemem.replay.evaluation.options import Options
from tidemem.replay.evaluation.protocols import Schedule
from tidemem.replay.papers.simulation import RATIOS, SIMULATED_MEMORIES
from tidemem.replay.readers.dataset import Dataset
from tidemem.schemas.methods import Method, Scoring
from tidemem.schemas.prompts import built_in_prompts
from tidemem.schemas.settings import Settings
from tidemem.streams.stages.reflect import MOST_RERANKED

# Titles and JSON cut into more tokens than prose does.
_CHARACTERS_PER_TOKEN = 0.75 * CHARACTERS_PER_TOKEN
_LABEL = 8  # characters around a line
_FORM = 300  # characters that spell out the form of a reply


class CostEstimate(Struct):
    """What one method would spend on a language model.

    `calls` is a ceiling, less retries. Tokens suppose that notes and lists are half full.
    """

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Call(NamedTuple):
    purpose: str
    times: float
    shown: float  # characters of data
    written: float


@dataclass(frozen=True, slots=True)
class _Sizes:
    method: Method
    title: float
    item: float  # with its description
    review: float
    neighbors: int
    candidates: int
    with_reasons: bool
    scoring: Scoring | None  # None is the papers' way


def estimate(
    dataset: Dataset, options: Options, settings: Settings, scoring: Scoring | None, *, judged: bool
) -> dict[str, CostEstimate]:
    """Return the calls and tokens that each method would spend on this log."""
    plan, found = Schedule(dataset, options, settings.seed), {}
    title, item = (
        _LABEL + sum(len(show(item)) for item in dataset.items) / max(len(dataset.items), 1)
        for show in (title_of, described)
    )
    ((review,),) = dataset.select(
        f"SELECT avg(least(coalesce(text_length, 0), {REVIEW_CHARACTERS})) FROM events"
    )
    for name, method in options.methods().items():
        offered = options.candidates.negatives + 1
        count = method.shortlist if options.candidates.mode == "full" else offered
        lengths = (title, item, review or 0.0, settings.rules.k, min(count, MOST_RERANKED))
        sizes = _Sizes(method, *lengths, judged, scoring)
        total = found[name] = CostEstimate()
        for call in _calls(sizes, plan, options):
            template = settings.prompts.get(call.purpose) or built_in_prompts()[call.purpose]
            fixed = _FORM + len(
                template.task + GUARD + "".join(w.example + w.reply for w in template.worked)
            )
            total.calls += ceil(call.times)
            total.prompt_tokens += round(call.times * (fixed + call.shown) / _CHARACTERS_PER_TOKEN)
            total.completion_tokens += round(call.times * call.written / _CHARACTERS_PER_TOKEN)
    return found


def _calls(sizes: _Sizes, plan: Schedule, options: Options) -> Iterator[_Call]:
    method = sizes.method
    warms_up = options.protocol == "loo" and method.memory != "interests"
    events = (
        sum(plan.warm_up_events[: options.warm_up_of(method)])
        if warms_up
        else plan.reflected_events
    )
    yield from (call._replace(times=call.times * events) for call in _per_event(sizes))
    yield from (call._replace(times=call.times * plan.targets) for call in _per_ranking(sizes))
    if options.simulate and method.memory in SIMULATED_MEMORIES:
        yield _Call("simulate", len(RATIOS) * plan.targets, 20 * sizes.title, 20 * 13)


def _per_event(sizes: _Sizes) -> Iterator[_Call]:
    method, title = sizes.method, sizes.title
    note, event = method.note_characters / 2, sizes.item + sizes.review
    match method.memory:
        case "interests":
            calls = method.calls_per_event if sizes.review else 0
            yield _Call("facts", calls, event + title, facts.MOST_FACTS * facts.FACT_CHARACTERS)
            yield _Call("agree", calls / consensus.REMARKS_AT_ONCE, title + 3 * note, 2 * note)
        case "summaries":
            yield from _synthesis(sizes)
            around = min(method.propagate_to, sizes.neighbors)
            shown = event + 4 * note + around * (title + SNIPPET_CHARACTERS / 2)
            yield _Call("propagate", 1, shown, 3 * note + around / 4 * (note + 50) + 100)
        case "atomic-notes":
            yield _Call("construct", 1, event + 4 * title, 2 * (note + 250))
            if method.links == "judged":
                older = method.link_candidates * (atomic_notes.CANDIDATE_CHARACTERS + title / 2)
                yield _Call(
                    "link", 1, 2 * note + _packed(older, method), 130 * atomic_notes.MOST_LINKS
                )
            if method.evolution:
                yield _Call("evolve", 1, 2 * note + 1500, 250 * atomic_notes.MOST_EVOLVED / 2)
        case "atoms":
            yield _ranking(sizes, 2, 2 * note)
            yield _Call("reflect", 1, event + 2 * title + 2 * note, note + 80)
            if method.community_links:
                yield _Call("summarize", 1 + method.cascade, method.community_size / 2 * note, note)


def _per_ranking(sizes: _Sizes) -> Iterator[_Call]:
    method = sizes.method
    if method.ranker != "online":
        if method.memory == "summaries":
            yield from _synthesis(sizes)
        if method.memory == "atomic-notes":
            steps = method.retrieved * (1 + method.hops / 2)
            shown = _packed(steps * (paths.STEP_CHARACTERS + sizes.title), method)
            written = paths.MOST_STATEMENTS / 2 * (paths.STATEMENT_CHARACTERS + 35)
            yield _Call("condense", 1, shown, written)
    if method.ranker == "lm":
        yield _ranking(sizes, sizes.candidates, 8 * sizes.title)
    if sizes.with_reasons:
        yield _Call("judge", 1, 8 * sizes.title, 55)


def _ranking(sizes: _Sizes, candidates: int, briefing: float) -> _Call:
    """Estimate a ranking's calls. One by log-probabilities is also asked without the briefing."""
    calls = ceil(candidates / ranking.SCORED_AT_ONCE)
    scored = candidates / calls
    if sizes.scoring == "yes-no":
        return _Call("yes-no", 2 * candidates, sizes.item + briefing / 2, _CHARACTERS_PER_TOKEN)
    if sizes.scoring == "likelihood":
        return _Call("likelihood", 2 * calls, scored * sizes.title + briefing / 2, 0)
    each = 10 + sizes.with_reasons * (ranking.REASON_CHARACTERS / 2 + 25)
    return _Call("rank", calls, scored * sizes.item + briefing, scored * each)


def _synthesis(sizes: _Sizes) -> Iterator[_Call]:
    method = sizes.method
    if method.collaborative_read and method.curation != "none":
        shown = _packed(sizes.neighbors * (sizes.title + SNIPPET_CHARACTERS / 2), method)
        yield _Call("synthesize", 1, shown, method.facets * (summaries.FACET_CHARACTERS / 2 + 60))


def _packed(characters: float, method: Method) -> float:
    return min(characters, method.context_tokens * CHARACTERS_PER_TOKEN)

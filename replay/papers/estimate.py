"""What a replay would spend, from its schedule and the prompts' sizes. No model is needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from msgspec import Struct

from tidemem.inference.lm import CHARACTERS_PER_TOKEN
from tidemem.operators.lm import ranking
from tidemem.operators.lm.atomrec import atomic_notes, paths
from tidemem.operators.lm.memrec import summaries
from tidemem.operators.lm.prompting.page import GUARD, SNIPPET_CHARACTERS, title_of
from tidemem.replay.evaluation.options import Options
from tidemem.replay.evaluation.protocols import Schedule, schedule
from tidemem.replay.papers.simulation import RATIOS, SIMULATED_MEMORIES
from tidemem.replay.readers.dataset import Dataset
from tidemem.schemas.methods import Method, Scoring
from tidemem.schemas.prompts import built_in_prompts
from tidemem.schemas.settings import Settings
from tidemem.streams.stages.reflect import MOST_RERANKED

# Titles and JSON cut into more tokens than prose does.
_CHARACTERS_PER_TOKEN = 0.75 * CHARACTERS_PER_TOKEN
_LABEL = 8  # characters around a line


class Estimate(Struct):
    """`calls` is a ceiling, less retries. Tokens suppose that notes and lists are half full."""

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
    neighbors: int
    candidates: int
    with_reasons: bool
    scoring: Scoring | None  # None is the papers' way


def estimate(
    dataset: Dataset, options: Options, settings: Settings, scoring: Scoring | None, *, judged: bool
) -> dict[str, Estimate]:
    plan, found = schedule(dataset, options, settings.seed), {}
    titles = [len(title_of(item)) for item in dataset.items] or [10]
    for name, method in options.methods().items():
        offered = options.candidates.negatives + 1
        count = method.shortlist if options.candidates.mode == "full" else offered
        title = sum(titles) / len(titles) + _LABEL
        sizes = _Sizes(method, title, settings.rules.k, min(count, MOST_RERANKED), judged, scoring)
        total = found[name] = Estimate()
        for call in _calls(sizes, plan, options):
            template = settings.prompts.get(call.purpose) or built_in_prompts()[call.purpose]
            fixed = len(
                template.task + GUARD + "".join(w.example + w.reply for w in template.worked)
            )
            shown = min(call.shown, method.context_tokens * CHARACTERS_PER_TOKEN)
            total.calls += ceil(call.times)
            total.prompt_tokens += round(call.times * (fixed + shown) / _CHARACTERS_PER_TOKEN)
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
    note = method.note_characters / 2
    match method.memory:
        case "interests":
            yield _Call("interest", method.calls_per_event, 3 * title, note + 100)
        case "summaries":
            yield from _synthesis(sizes)
            around = min(method.propagate_to, sizes.neighbors)
            shown = title + 2 * note + around * (title + SNIPPET_CHARACTERS) / 2
            yield _Call("propagate", 1, shown, 2 * note + around / 2 * (note / 2 + 25) + 50)
        case "atomic-notes":
            yield _Call("construct", 1, 4 * title, 2 * (note + 150))
            if method.links == "judged":
                shown = note + method.link_candidates * (atomic_notes.CANDIDATE_CHARACTERS + _LABEL)
                yield _Call("link", 2, shown, 110 * atomic_notes.MOST_LINKS / 2)
            if method.evolution and method.fields:
                yield _Call("evolve", 2, note + 400, 150 * atomic_notes.MOST_EVOLVED / 2)
        case "atoms":
            yield _ranking(sizes, 2, note)
            yield _Call("reflect", 1, 2 * title + note, note + 35)
            if method.community_links:
                yield _Call("summarize", 1 + method.cascade, method.community_size / 2 * note, note)


def _per_ranking(sizes: _Sizes) -> Iterator[_Call]:
    method = sizes.method
    if method.ranker != "online":
        if method.memory == "summaries":
            yield from _synthesis(sizes)
        if method.memory == "atomic-notes":
            shown = method.retrieved * paths.STEP_CHARACTERS * (1 + method.hops / 2)
            written = paths.MOST_STATEMENTS / 2 * (paths.STATEMENT_CHARACTERS + 35)
            yield _Call("condense", 1, shown, written)
    if method.ranker == "lm":
        yield _ranking(sizes, sizes.candidates, 5 * sizes.title)
    if sizes.with_reasons:
        yield _Call("judge", 1, 8 * sizes.title, 55)


def _ranking(sizes: _Sizes, candidates: int, briefing: float) -> _Call:
    """Each question of log-probabilities is asked twice, once without the briefing."""
    calls = ceil(candidates / ranking.SCORED_AT_ONCE)
    scored = candidates / calls
    if sizes.scoring == "yes-no":
        return _Call("yes-no", 2 * candidates, sizes.title + briefing / 2, _CHARACTERS_PER_TOKEN)
    if sizes.scoring == "likelihood":
        return _Call("likelihood", 2 * calls, scored * sizes.title + briefing / 2, 0)
    each = 10 + sizes.with_reasons * (ranking.REASON_CHARACTERS / 2 + 25)
    return _Call("rank", calls, scored * sizes.title + briefing, scored * each)


def _synthesis(sizes: _Sizes) -> Iterator[_Call]:
    method = sizes.method
    if method.collaborative_read and method.curation != "none":
        shown = (
            method.note_characters / 2 + sizes.neighbors * (sizes.title + SNIPPET_CHARACTERS) / 2
        )
        yield _Call(
            "synthesize", 1, shown, method.facets / 2 * (summaries.FACET_CHARACTERS / 2 + 60)
        )

"""The two stages that wait for a language model. No other stage waits for them."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.inference.lm import LanguageModel, LmUnavailableError
from tidemem.operators.erasure.guards import review_must_wait
from tidemem.operators.lists.pages import repaged
from tidemem.operators.lm.history import history_of
from tidemem.operators.lm.presets import READERS, WRITERS
from tidemem.operators.lm.prompting.page import Toolkit
from tidemem.operators.lm.quota import at_random
from tidemem.operators.lm.ranking import (
    RankRequest,
    ScoredItem,
    by_language_model,
    by_vector,
    combined,
)
from tidemem.operators.ranking.pool import tie_salt
from tidemem.schemas.messages import Edit, MemoryJob, Query, Reflection, Rerank
from tidemem.schemas.methods import Method
from tidemem.schemas.requests import Recommendation
from tidemem.state.view import View
from tidemem.streams.stage import Effects, Send, StageContext, Topic

MOST_RERANKED = 100


def reflect(batch: Sequence[Reflection], context: StageContext) -> Effects:
    """Have LM_Mem propose edits to notes, and send each edit to its note's owner."""
    view, method = context.view, context.settings.method
    if context.memory_lm is None or method.memory not in WRITERS:
        return Effects()
    causes = _pending(batch, view)
    if awaits_erasure(context):
        return _requeued(causes)
    if method.memory != "interests":
        return _written(causes, context, context.memory_lm)

    held = {cause.event.key: cause for cause in causes if review_must_wait(cause.event, view)}
    causes = [cause for cause in causes if cause.event.key not in held]
    # A chosen event goes round once, so that a model that is down does not have it chosen again.
    effects = _written([cause for cause in causes if cause.chosen], context, context.memory_lm)
    fresh = [cause for cause in causes if not cause.chosen]
    if method.choose_by == "random":
        fresh = [at_random(cause, context.settings.seed) for cause in fresh]
    chosen = [replace(c, chosen=True) for c in context.quota.choose(fresh, method.calls_per_event)]
    effects.sends += _requeued([*held.values(), *chosen]).sends
    return effects


def awaits_erasure(context: StageContext) -> bool:
    """Return whether an erasure is under way, in a method whose prompts show others' notes."""
    return bool(context.view.forgotten.under_way) and context.settings.method.shares_users_notes


def drop_forgotten_reflections(batch: Sequence[Reflection], context: StageContext) -> Effects:
    """Queue the reflections again, without those of forgotten users."""
    return _requeued(_pending(batch, context.view))


def _requeued(causes: Sequence[Reflection]) -> Effects:
    return Effects([Send(Topic.REFLECTIONS, cause.event.user_id, cause) for cause in causes])


def _pending(batch: Sequence[Reflection], view: View) -> list[Reflection]:
    unseen = {
        cause.event.key: cause
        for cause in batch
        if not view.has_reflected_on(cause.event)
        and not view.forgotten.covers(cause.event.user_id, cause.event.timestamp)
    }
    return sorted(unseen.values(), key=lambda cause: (cause.event.timestamp, cause.event.key))


def _written(causes: Sequence[Reflection], context: StageContext, lm: LanguageModel) -> Effects:
    write = WRITERS[context.settings.method.memory]
    edits = write(causes, _toolkit(context, lm)) if causes else []
    by_owner: dict[str, list[Edit]] = {}
    for edit in edits:  # an owner's go together, as one may link a note that another forms
        by_owner.setdefault(edit.owner, []).append(edit)
    jobs = (MemoryJob(owner, edits=tuple(own)) for owner, own in by_owner.items())
    return Effects([Send(Topic.MEMORY_JOBS, job.owner, job) for job in jobs])


def reranked_count(query: Query, method: Method) -> int:
    return method.shortlist if query.candidates is None else MOST_RERANKED


def rerank(batch: Sequence[Rerank], context: StageContext) -> Effects:
    """Have LLM_Rec reorder each list. If it fails, the list goes out marked as a fallback."""
    generation = context.view.forgotten.generation
    notices = [asked for asked in batch if asked.query.is_notice]
    batch = [asked for asked in batch if not asked.query.is_notice]
    # An order and reasons from before an erasure are made again.
    effects = Effects(
        [Send(Topic.QUERIES, r.query.user_id, r.query) for r in batch if r.generation != generation]
    )
    batch = [asked for asked in batch if asked.generation == generation]
    try:
        rankings = _rankings(batch, context) if batch else []
    except LmUnavailableError:
        if not context.settings.answer_without_lm:
            raise
        rankings = [None] * len(batch)
    for asked, graded in zip(batch, rankings, strict=True):
        effects.send(Topic.RECOMMENDATIONS, asked.query.user_id, _reordered(asked, graded, context))
    effects.sends += [Send(Topic.RECOMMENDATIONS, n.query.user_id, n.first) for n in notices]
    return effects


def _toolkit(context: StageContext, lm: LanguageModel) -> Toolkit:
    return Toolkit(context.view, context.settings, context.text_encoder, lm)


def _rankings(batch: Sequence[Rerank], context: StageContext) -> list[list[ScoredItem] | None]:
    if context.memory_lm is None:
        return [None] * len(batch)
    method, needs = context.settings.method, [_need(asked, context) for asked in batch]
    briefings = READERS[method.memory](needs, _toolkit(context, context.memory_lm))
    rank = by_vector if method.ranker == "vector" else by_language_model
    return rank(needs, briefings, _toolkit(context, context.rank_lm or context.memory_lm))


def _need(asked: Rerank, context: StageContext) -> RankRequest:
    query, settings = asked.query, context.settings
    history = history_of(context.view, settings, query.user_id, query.now, query.unobserved)
    count = reranked_count(query, settings.method)
    return RankRequest(
        history,
        tuple(item.item_id for item in asked.first.items[:count]),
        tie_salt(settings.seed, query.user_id, query.trigger),
        query.instruction,
        query.with_reasons,
    )


def _reordered(
    asked: Rerank, graded: list[ScoredItem] | None, context: StageContext
) -> Recommendation:
    first, catalogue = asked.first, context.view.catalogue
    if graded is None:
        items, ranker = list(first.items), "fallback"
    else:
        by_id, method = {item.item_id: item for item in first.items}, context.settings.method
        rest = first.items[len(graded) :]
        if method.combines_rankers:
            graded = combined(graded, {item.item_id: item.score for item in first.items})
        else:  # those beyond the shortlist follow, on no common scale with it
            rest = tuple(replace(item, score=-1.0) for item in rest)
        items = [
            replace(by_id[g.item_id], score=g.score, reason=g.reason or by_id[g.item_id].reason)
            for g in graded
        ]
        items, ranker = [*items, *rest], method.ranker
    available = [item for item in items if catalogue.item(item.item_id).available]
    return repaged(replace(first, items=tuple(available), ranker=ranker), asked.query)

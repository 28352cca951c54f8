"""The stage that learns concepts. One key carries every round, so one worker does them."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.inference.lm import LmUnavailableError
from tidemem.operators.concepts.rounds import is_due, learn_round
from tidemem.operators.concepts.sample import sample_of
from tidemem.operators.lm.concepts import judge_concepts
from tidemem.operators.lm.prompting.page import Toolkit
from tidemem.schemas.messages import Round
from tidemem.schemas.tables import RANKER, Concepts, Table
from tidemem.streams.stage import Effects, Send, StageContext, Topic


def round_if_due(context: StageContext, new_events: int = 0, new_items: int = 0) -> list[Send]:
    """Ask for a round, if one will be due once the batch in hand is stored."""
    is_asked = is_due(context.view.shared, new_events, new_items)
    return [Send(Topic.ROUNDS, RANKER, Round())] if is_asked else []


def learn_concepts(batch: Sequence[Round], context: StageContext) -> Effects:
    """Run a round if one is due, on a copy, with the view unlocked.

    After an erasure a round begins from nothing, so that the forgotten leave no mark on it.
    """
    shared, forgotten, effects = context.view.shared, context.view.forgotten, Effects()
    if not batch or forgotten.under_way:  # an erasure asks for a round as it ends
        return effects
    last, generation = shared.concepts.row, forgotten.generation
    if is_tainted := bool(last.text_map) and last.generation != generation:
        # The verdicts are on items' words alone, so they can stay.
        last = Concepts(generation=generation, verdicts=last.verdicts)
    if is_due(shared, last=last):
        sample = sample_of(shared)
        last = last if is_tainted else _judged(last, context)  # an erasure waits for no model
        with context.released():
            learned = learn_round(last, sample, context.settings.seed)
        effects.put(Table.CONCEPTS, replace(learned, generation=generation))
    elif is_tainted:
        effects.put(Table.CONCEPTS, last)
    return effects


def _judged(last: Concepts, context: StageContext) -> Concepts:
    """Return the last round with a model's new verdicts, or without them if the model is down."""
    method = context.settings.method
    if context.memory_lm and method.memory == "interests" and method.calls_per_event and last.names:
        kit = Toolkit(context.view, context.settings, context.text_encoder, context.memory_lm)
        try:
            return replace(last, verdicts=judge_concepts(last.verdicts, kit))
        except LmUnavailableError:  # the metrics show it
            if not context.settings.answer_without_lm:
                raise
    return last

"""Building a replay's results from its ranks: metrics, a summary of the memory, and warnings."""

from tidemem.inference.cache import backends_of
from tidemem.inference.encoder import Encoder
from tidemem.operators.explain.explanation import writers_of
from tidemem.operators.notes.derived import count_derived_notes
from tidemem.replay.evaluation.evaluate import Outcome
from tidemem.replay.evaluation.harness import Harness
from tidemem.replay.evaluation.metrics import summarize
from tidemem.replay.evaluation.options import Options
from tidemem.replay.evaluation.protocols import Schedule
from tidemem.replay.evaluation.results import LmUsage, MemorySummary, Results, Unscored
from tidemem.replay.evaluation.slices import slices
from tidemem.replay.readers.dataset import Summary, plain_seconds
from tidemem.schemas.estimates import summed
from tidemem.schemas.settings import Settings
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.view import View

_MANY_REPEATS = 0.25


def results_of(
    harness: Harness,
    outcome: Outcome,
    view: View | None,
    dataset: Summary,
    score_from: float | None,
    unscored: Unscored,
) -> Results:
    """Return the results that a replay and a shadow share. `view` is the lead's memory."""
    users, usage = [event.user_id for event in outcome.events], harness.usage()
    spent = [part for by_purpose in usage.values() for part in by_purpose.values()]
    lead = harness.pipelines.get(harness.lead)
    return Results(
        dataset=dataset,
        protocol=harness.past.options.protocol,
        candidates=str(harness.past.options.candidates),
        scored=len(outcome.events),
        systems=summarize(outcome.ranks, users, harness.seed),
        lm=summed(spent, LmUsage),
        events_per_second=round(dataset.events / outcome.seconds, 1),
        score_from=None if score_from is None else plain_seconds(score_from),
        unscored=unscored,
        unknown_targets=outcome.unknown_targets,
        memory=memory_summary(view, lead.settings, harness.encoder) if view and lead else None,
        warnings=list(harness.warnings()),
        models=harness.models.names(),
        lm_usage=usage,
        slices=slices(outcome.traits, outcome.ranks, users, harness.seed),
    )


def memory_summary(view: View, settings: Settings, encoder: Encoder) -> MemorySummary:
    indexes = (view.item_index, *(index for _, index in view.memory.indexes()))
    return MemorySummary(
        writer=writers_of(view),
        encoder=settings.encoder,
        encoder_backends=backends_of(encoder),
        dimension=view.catalogue.dimension,
        index=" and ".join(sorted({index.name for index in indexes})),
        rules=settings.rules.name,
        **memory_size(view, settings),
        examples=view.weights.examples if view.weights else 0,
    )


def memory_size(view: View, settings: Settings) -> dict[str, int]:
    """Count users' notes and stored ones, and the links of concepts and of stored notes."""
    stored, concepts = view.memory.notes.values(), view.shared.concepts.arrays()[0]
    return {
        "notes": len(stored) + count_derived_notes(view, settings),
        "links": sum(len(note.links) for note in stored) + int((concepts.links > 0).sum()),
    }


def scoring_warnings(
    plan: Schedule, outcome: Outcome, options: Options, catalogue: Catalogue
) -> list[str]:
    """Return a warning for each thing that makes the scores say less than they seem to."""
    found = list(plan.warnings)
    repeats, eligible = plan.labels["repeat"], plan.labels["eligible"]
    if repeats > _MANY_REPEATS * (repeats + eligible):
        found.append(
            f"{'Most' if repeats > eligible else 'Many'} events were left out of the scores: "
            f"{repeats:,} of {repeats + eligible:,} are on an item that their user already had. "
            "Add --score-repeats to score them too."
        )
    if options.methods() and catalogue.has_unlisted:
        found.append(
            f"{len(catalogue) - len(catalogue.rows):,} of the log's items are not in the items "
            "file. They are learned from and scored, but `recommend` and workers never offer them."
        )
    if not outcome.events:
        needs = (
            "a user's event at or after --score-from, with an earlier one, on an item new to them"
            if options.protocol == "stream"
            else "a user with three events, the last on an item new to them"
        )
        found.append(f"No event could be scored: that takes {needs}.")
    if outcome.short_of_negatives:
        found.append(
            f"For {outcome.short_of_negatives:,} events the catalogue held fewer than "
            f"{options.candidates.negatives} negatives, so chance is higher for those."
        )
    return found

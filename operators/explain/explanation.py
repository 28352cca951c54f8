"""The operator's view of one user. Unlike a recommendation, it names other users."""

from collections.abc import Iterable

from msgspec import Struct

from tidemem.operators.explain.reasons import named_items
from tidemem.operators.explain.recommendations import recommendations
from tidemem.operators.explain.support import CAUSES, evidence_of, lifts_of
from tidemem.operators.notes.derived import notes_of_user, strength
from tidemem.operators.notes.shared_notes import find_note, notes_of_item
from tidemem.operators.pruning.rules import FEATURES
from tidemem.operators.ranking.columns import Cause
from tidemem.operators.ranking.rank import rank, standing_query
from tidemem.schemas.rules import PruningFeature
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import (
    EXTRACTIVE,
    Event,
    Link,
    Note,
    NoteKind,
    Origin,
    Relation,
    Source,
    Stance,
    is_concept,
    is_item,
    owner_id,
)
from tidemem.state.arrays import Records
from tidemem.state.view import View

_MOST_SOURCES = 1000


class SourceEvent(Struct, frozen=True):
    user_id: str
    event_id: str
    timestamp: float
    item_id: str
    title: str | None


class ExplainedLink(Struct, frozen=True):
    from_note: str
    to_note: str
    relation: Relation
    similarity: float
    owner: str
    owner_title: str | None  # an item's, or a concept's name
    text: str
    onward: tuple[str, ...]  # the concepts that this one goes with in turn


class ExplainedNote(Struct, frozen=True):
    id: str
    owner: str
    owner_title: str | None
    kind: NoteKind
    stance: Stance
    origin: Origin
    version: int
    writer: str
    text: str
    keywords: tuple[str, ...]
    tags: tuple[str, ...]
    context: str
    events: int
    strength: float
    updated_at: float
    sources: list[SourceEvent]
    links: list[ExplainedLink]


class ExplainedNeighbor(Struct, frozen=True):
    kind: str
    id: str
    title: str | None
    score: float
    features: dict[PruningFeature, float]


class ExplainedItem(Struct, frozen=True):
    item_id: str
    title: str | None
    score: float
    reason: str
    reason_events: list[SourceEvent]  # the user's latest on each item that the reason names
    lifts: dict[Cause, float]
    stated_lift: float  # what the user's stated notes add to the score
    notes: list[ExplainedNote]
    links: list[ExplainedLink]  # those that led to the item
    neighbors: list[str]  # the pruned users who had it


class Explanation(Struct, frozen=True):
    user_id: str
    as_of: float
    events: int
    notes: list[ExplainedNote]
    neighbors: list[ExplainedNeighbor]
    items: list[ExplainedItem]


def explain(user_id: str, k: int, view: View, settings: Settings) -> Explanation:
    rankings = rank([standing_query(user_id, k)], view, settings, {})
    (answer,), contexts = recommendations(rankings, view), rankings.contexts
    kept, user_ids = contexts.neighbors[0, : contexts.neighbor_counts[0]], view.users.names
    half_life = settings.memory.half_life(view.shared.period)

    def explained(notes: Iterable[Note]) -> list[ExplainedNote]:
        return [_note(note, strength(note, answer.as_of, half_life), view) for note in notes]

    notes = notes_of_user(user_id, view, settings)
    own_events = sorted(view.events.of_users([user_id]), key=lambda e: (e.timestamp, e.key))
    latest, items = {event.item_id: event for event in own_events}, []
    by_cause = lifts_of(rankings)
    for item, shown, lifts, evidence in zip(
        rankings.lists.items,
        answer.items,
        by_cause,
        evidence_of(rankings, by_cause).tolist(),
        strict=True,
    ):
        named = named_items(shown.reason, evidence, view.shared)
        ids = [cite.id for cite in shown.notes]
        cited = [note for note in notes if note.id in ids]
        links = [(note, link) for note in cited for link in note.links if link.note_id in ids]
        items.append(
            ExplainedItem(
                shown.item_id,
                view.catalogue.item(shown.item_id).title,
                shown.score,
                shown.reason,
                [source_event(latest[id_], view) for id_ in named if id_ in latest],
                dict(zip(CAUSES, lifts.tolist(), strict=True)),
                float(steering.lift[item]) if (steering := rankings.steerings[0]) else 0.0,
                explained(cited + notes_of_item(shown.item_id, view)),
                [found for pair in links if (found := _link(*pair, view))],
                [user_ids[user] for user in kept["node"][(kept["items"] == item).any(axis=1)]],
            )
        )
    events, neighbors = len(own_events), _neighbors(kept, view)
    return Explanation(user_id, answer.as_of, events, explained(notes), neighbors, items)


def _note(note: Note, strength_now: float, view: View) -> ExplainedNote:
    return ExplainedNote(
        id=note.id,
        owner=note.owner,
        owner_title=_title(note.owner, view),
        kind=note.kind,
        stance=note.stance,
        origin=note.origin,
        version=note.version,
        writer=note.writer,
        text=note.text,
        keywords=note.keywords,
        tags=note.tags,
        context=note.context,
        events=note.events,
        updated_at=note.updated_at,
        strength=strength_now,
        sources=[source_event(source, view) for source in note.sources[:_MOST_SOURCES]],
        links=[found for link in note.links if (found := _link(note, link, view))],
    )


def source_event(event: Event | Source, view: View) -> SourceEvent:
    title = view.catalogue.item(event.item_id).title
    return SourceEvent(event.user_id, event.event_id, event.timestamp, event.item_id, title)


def _link(origin: Note, link: Link, view: View) -> ExplainedLink | None:
    if not (target := find_note(link.note_id, view)):
        return None
    index = view.shared.concepts
    concept = is_concept(target.owner) and index.find(target.concept)
    return ExplainedLink(
        from_note=origin.id,
        to_note=target.id,
        relation=link.relation,
        similarity=link.similarity,
        owner=target.owner,
        owner_title=_title(target.owner, view),
        text=target.text,
        onward=tuple(index.name(other) for other, _ in index.links(concept)) if concept else (),
    )


def _title(owner: str, view: View) -> str | None:
    if is_concept(owner):
        return owner_id(owner)
    return view.catalogue.item(owner_id(owner)).title if is_item(owner) else None


def _neighbors(kept: Records, view: View) -> list[ExplainedNeighbor]:
    found = []
    for neighbor in kept:
        if neighbor["is_user"]:
            kind, id_, title = "user", view.users.names[neighbor["node"]], None
        else:
            item = view.catalogue.item_at(neighbor["node"])
            kind, id_, title = "item", item.item_id, item.title
        features = dict(zip(FEATURES, neighbor["features"].tolist(), strict=True))
        found.append(ExplainedNeighbor(kind, id_, title, float(neighbor["score"]), features))
    return found


def writers_of(view: View) -> str:
    """Return the names of all who wrote the view's notes."""
    writers = {n.writer for n in view.memory.notes.values() if n.origin == Origin.MODEL}
    return " and ".join(sorted({EXTRACTIVE, *writers}))

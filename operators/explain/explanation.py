"""The operator's view of one user. Unlike a recommendation, it names other users."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tidemem.operators.explain.reasons import Facts, named_items
from tidemem.operators.explain.recommendations import recommendations
from tidemem.operators.explain.support import CAUSES, facts_of, lifts_of
from tidemem.operators.notes.evolve import strength
from tidemem.operators.notes.extractive import ExtractiveWriter
from tidemem.operators.pruning.rules import FEATURES
from tidemem.operators.ranking.columns import Cause
from tidemem.operators.ranking.rank import rank, standing_query
from tidemem.schemas.rules import Feature
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import (
    Event,
    Link,
    Note,
    NoteKind,
    Origin,
    Relation,
    Source,
    Stance,
    is_item,
    item_owner,
    owner_id,
    user_owner,
)
from tidemem.state.arrays import Records
from tidemem.state.view import View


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
    owner_title: str | None  # an item's
    text: str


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
    features: dict[Feature, float]


class ExplainedItem(Struct, frozen=True):
    item_id: str
    title: str | None
    score: float
    reason: str
    reason_events: list[SourceEvent]  # the user's latest on each item that the reason names
    lifts: dict[Cause, float]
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
    (answer,), askers = recommendations(rankings, view), rankings.askers
    kept, user_ids = askers.neighbors[0, : askers.neighbor_counts[0]], view.users.names
    half_life = settings.memory.half_life(view.shared.period)

    def explained(notes: Iterable[Note]) -> list[ExplainedNote]:
        return [_note(note, _strength(note, answer.as_of, half_life), view) for note in notes]

    own_events = sorted(view.events.of_users([user_id]), key=lambda e: (e.timestamp, e.key))
    latest, items = {event.item_id: event for event in own_events}, []
    for item, shown, lifts, facts in zip(
        rankings.lists.items,
        answer.items,
        lifts_of(rankings),
        facts_of(rankings).tolist(),
        strict=True,
    ):
        named = named_items(shown.reason, Facts._make(facts), view.shared)
        cited = [note for cite in shown.notes if (note := view.memory.notes.get(cite.id))]
        own = [note for note in view.memory.of(item_owner(shown.item_id)) if note not in cited]
        items.append(
            ExplainedItem(
                shown.item_id,
                view.catalogue.item(shown.item_id).title,
                shown.score,
                shown.reason,
                [source_event(latest[id_], view) for id_ in named if id_ in latest],
                dict(zip(CAUSES, lifts.tolist(), strict=True)),
                explained(cited + own),
                _links_between(cited, cited + own, view),
                [user_ids[user] for user in kept["node"][(kept["items"] == item).any(axis=1)]],
            )
        )
    notes, neighbors = explained(view.memory.of(user_owner(user_id))), _neighbors(kept, view)
    events = int(askers.histories["events"][0])
    return Explanation(user_id, answer.as_of, events, notes, neighbors, items)


def _strength(note: Note, now: float, half_life: float) -> float:
    """What a user stated does not fade."""
    idle = 0.0 if note.origin == Origin.STATED else now - note.updated_at
    return float(strength(note.mass, idle, half_life))


def _links_between(
    origins: Sequence[Note], targets: Sequence[Note], view: View
) -> list[ExplainedLink]:
    """Those that lead to the notes of the recommended item, which owns the last target."""
    ends = {note.id: note for note in targets if note.owner == targets[-1].owner}
    return [
        _link(o, link, ends[link.note_id], view)
        for o in origins
        for link in o.links
        if link.note_id in ends
    ]


def _note(note: Note, strength_now: float, view: View) -> ExplainedNote:
    # An audience note's source names the item before; the event itself was on the note's owner.
    events = [
        replace(source, item_id=owner_id(note.owner)) if note.kind == NoteKind.AUDIENCE else source
        for source in note.sources
    ]
    links = [
        _link(note, link, target, view)
        for link in note.links
        if (target := view.memory.notes.get(link.note_id))
    ]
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
        sources=[source_event(event, view) for event in events],
        links=links,
    )


def source_event(event: Event | Source, view: View) -> SourceEvent:
    title = view.catalogue.item(event.item_id).title
    return SourceEvent(event.user_id, event.event_id, event.timestamp, event.item_id, title)


def _link(origin: Note, link: Link, target: Note, view: View) -> ExplainedLink:
    title = _title(target.owner, view)
    return ExplainedLink(
        origin.id, target.id, link.relation, link.similarity, target.owner, title, target.text
    )


def _title(owner: str, view: View) -> str | None:
    return view.catalogue.item(owner_id(owner)).title if is_item(owner) else None


def _neighbors(kept: Records, view: View) -> list[ExplainedNeighbor]:
    found = []
    for neighbor in kept:
        if neighbor["is_user"]:
            kind, id_, title = "user", view.users.names[neighbor["node"]], None
        else:
            item = view.catalogue.item(view.catalogue.numbers.ids[neighbor["node"]])
            kind, id_, title = "item", item.item_id, item.title
        features = dict(zip(FEATURES, neighbor["features"].tolist(), strict=True))
        found.append(ExplainedNeighbor(kind, id_, title, float(neighbor["score"]), features))
    return found


def writers_of(view: View) -> str:
    """All who wrote the view's notes."""
    writers = {n.writer for n in view.memory.notes.values() if n.origin != Origin.STATED}
    return " and ".join(sorted(writers)) or ExtractiveWriter.name

"""The operator's view of one user. Unlike a recommendation, it names other users."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from tidemem.operators.explain.recommendations import recommendations
from tidemem.operators.explain.support import CAUSES, lifts_of
from tidemem.operators.notes.evolve import strength
from tidemem.operators.notes.extractive import ExtractiveWriter
from tidemem.operators.pruning.rules import FEATURES
from tidemem.operators.ranking.columns import Cause
from tidemem.operators.ranking.rank import rank, standing_query
from tidemem.schemas.rules import Feature
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import (
    Link,
    Note,
    NoteKind,
    Origin,
    Relation,
    Stance,
    item_owner,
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
    text: str


class ExplainedNote(Struct, frozen=True):
    id: str
    owner: str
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
    kept, user_ids = askers.neighbors[0, : askers.neighbor_counts[0]], view.users.numbers.ids
    half_life = settings.memory.half_life(view.shared.period)

    def explained(notes: Iterable[Note]) -> list[ExplainedNote]:
        return [_note(note, _strength(note, answer.as_of, half_life), view) for note in notes]

    items = []
    for item, shown, lifts in zip(
        rankings.lists.items, answer.items, lifts_of(rankings), strict=True
    ):
        cited = [note for cite in shown.notes if (note := view.memory.notes.get(cite.id))]
        own = [note for note in view.memory.of(item_owner(shown.item_id)) if note not in cited]
        items.append(
            ExplainedItem(
                shown.item_id,
                view.catalogue.item(shown.item_id).title,
                shown.score,
                shown.reason,
                dict(zip(CAUSES, lifts.tolist(), strict=True)),
                explained(cited + own),
                _links_between(cited, cited + own),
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


def _links_between(origins: Sequence[Note], targets: Sequence[Note]) -> list[ExplainedLink]:
    """Those that lead to the notes of the recommended item, which owns the last target."""
    ends = {note.id: note for note in targets if note.owner == targets[-1].owner}
    return [
        _link(o, link, ends[link.note_id])
        for o in origins
        for link in o.links
        if link.note_id in ends
    ]


def _note(note: Note, strength_now: float, view: View) -> ExplainedNote:
    # An audience note's source names the item before; the event itself was on the note's owner.
    events = (view.events.get((s.user_id, s.event_id)) or s for s in note.sources)
    sources = [
        SourceEvent(
            e.user_id, e.event_id, e.timestamp, e.item_id, view.catalogue.item(e.item_id).title
        )
        for e in events
    ]
    links = [
        _link(note, link, target)
        for link in note.links
        if (target := view.memory.notes.get(link.note_id))
    ]
    return ExplainedNote(
        id=note.id,
        owner=note.owner,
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
        sources=sources,
        links=links,
    )


def _link(origin: Note, link: Link, target: Note) -> ExplainedLink:
    return ExplainedLink(
        origin.id, target.id, link.relation, link.similarity, target.owner, target.text
    )


def _neighbors(kept: Records, view: View) -> list[ExplainedNeighbor]:
    found = []
    for neighbor in kept:
        if neighbor["is_user"]:
            kind, id_, title = "user", view.users.numbers.ids[neighbor["node"]], None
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

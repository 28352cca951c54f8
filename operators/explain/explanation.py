"""The operator's view of one user. Unlike a recommendation, it names other users."""

from collections.abc import Iterable

from msgspec import Struct

from tidemem.operators.explain.reasons import Cause, supports
from tidemem.operators.notes.evolve import strength
from tidemem.operators.notes.extractive import ExtractiveWriter
from tidemem.operators.ranking.rank import rank, standing_query
from tidemem.operators.retrieval.gather import Context
from tidemem.schemas.rules import Feature
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Link, Note, NoteKind, Relation, item_owner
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
    ranking = rank(standing_query(user_id, k), view, settings)
    context, behind = ranking.context, supports(ranking, view)
    history = context.history

    def explained(notes: Iterable[Note]) -> list[ExplainedNote]:
        return [_note(note, strength(note, history.now, settings.memory), view) for note in notes]

    items = []
    for item, score, support in zip(ranking.items.tolist(), ranking.scores, behind, strict=True):
        item_id = view.catalogue.numbers.ids[item]
        own = [note for note in view.memory.of(item_owner(item_id)) if note not in support.notes]
        items.append(
            ExplainedItem(
                item_id,
                view.catalogue.item(item_id).title,
                float(score),
                support.reason,
                support.lifts,
                explained(support.notes + own),
                [_link(path.origin, path.link, path.target) for path in support.paths],
                [view.graph.users.ids[user] for user in support.neighbors],
            )
        )
    notes, neighbors = explained(context.interests), _neighbors(context, view)
    return Explanation(history.user_id, history.now, history.events, notes, neighbors, items)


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


def _neighbors(context: Context, view: View) -> list[ExplainedNeighbor]:
    neighbors, found = context.neighbors, []
    for at, node in enumerate(neighbors.nodes.tolist()):
        if neighbors.is_user[at]:
            kind, id_, title = "user", view.graph.users.ids[node], None
        else:
            item = view.catalogue.item(view.catalogue.numbers.ids[node])
            kind, id_, title = "item", item.item_id, item.title
        features = {name: float(values[at]) for name, values in neighbors.features.items()}
        found.append(
            ExplainedNeighbor(kind, id_, title, float(context.neighbor_scores[at]), features)
        )
    return found


def writers_of(view: View) -> str:
    """All who wrote the view's notes."""
    return (
        " and ".join(sorted({n.writer for n in view.memory.notes.values()}))
        or ExtractiveWriter.name
    )

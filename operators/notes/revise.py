"""From memory jobs to their owners' new notes: coalesce, evolve, link, write."""

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from msgspec import Struct

from tidemem.operators.linking.link import link
from tidemem.operators.notes.evolve import Change, Draft, about, evolve, unchanged
from tidemem.operators.notes.late_items import KnownItems, formed_blind
from tidemem.operators.notes.merge import Revision, stance_of, with_edits
from tidemem.operators.notes.reviews import reviews_note, reviews_note_id
from tidemem.operators.notes.stated import with_statements
from tidemem.operators.notes.taking_back import taken_back
from tidemem.operators.notes.writer import Content, Task, Writer
from tidemem.schemas.feedback import Effect
from tidemem.schemas.messages import Evidence, MemoryJob
from tidemem.schemas.settings import MemorySettings, Settings
from tidemem.schemas.tables import (
    NO_NOTE,
    Lineage,
    Note,
    NoteKind,
    Source,
    about_note_id,
    is_item,
    owner_id,
)
from tidemem.state.view import View

event_order: Callable[[Source], tuple[float, str, str]] = attrgetter(
    "timestamp", "event_id", "user_id"
)


class _Plan(Struct, gc=False):
    job: MemoryJob
    notes: tuple[Note, ...]  # as they were
    tasks: list[Task]
    retired: list[str]
    lineage: list[Lineage]


def revise(
    jobs: Iterable[MemoryJob], view: View, writer: Writer, settings: Settings
) -> list[Revision]:
    """One revision for each owner with work to do, from one batch to the writer."""
    memory, jobs = settings.memory_for_method, coalesce(jobs, view)
    items = KnownItems(view.catalogue, [row for job in jobs for row in job.late_items])
    changes = [_change(job, view, items) for job in jobs]
    evolved = evolve(changes, items, memory, memory.half_life(view.shared.period))
    plans = [
        _plan(job, change, *drafts, view, items, memory)
        for job, change, drafts in zip(jobs, changes, evolved, strict=True)
    ]
    link([(plan.job.owner, task.draft) for plan in plans for task in plan.tasks], view, settings)
    for plan in plans:
        plan.tasks = list(filter(_changes_its_note, plan.tasks))
    contents = iter(writer.write([task for plan in plans for task in plan.tasks]))
    revisions = []
    for plan in plans:
        version = 1 + max([note.version for note in plan.notes], default=0)
        owner = plan.job.owner
        notes = [_note(owner, version, task, next(contents), writer.name) for task in plan.tasks]
        reviews = [(p.source.timestamp, p.opinions) for p in plan.job.evidence if p.opinions]
        if reviews and is_item(owner):
            previous = view.memory.notes.get(reviews_note_id(owner))
            notes.append(reviews_note(owner, version, previous, reviews))
        revision = Revision(plan.job, version, notes, plan.retired, plan.lineage)
        revisions.append(with_statements(with_edits(revision, plan.notes, memory), view.memory))
    return revisions


def coalesce(jobs: Iterable[MemoryJob], view: View) -> list[MemoryJob]:
    """One job per owner, in event order, without evidence that the owner has taken in."""
    by_owner: dict[str, list[MemoryJob]] = {}
    for job in jobs:
        by_owner.setdefault(job.owner, []).append(job)
    return [_merged(owner, by_owner[owner], view) for owner in sorted(by_owner)]


def _merged(owner: str, parts: Sequence[MemoryJob], view: View) -> MemoryJob:
    fresh, late, edits, said, rows, relink = {}, {}, {}, {}, [], False
    for part in parts:
        for piece in part.evidence:
            key = (owner, piece.source.user_id, piece.source.event_id)
            if view.note_fed(*key) is None:
                fresh[key] = piece
        for row in part.late_items:
            late[row.key] = row
        for edit in part.edits:
            is_removed = any(note.id == edit.note_id for note in view.memory.removed(owner))
            if not (is_removed or view.has_applied(owner, edit.id)):
                edits[edit.id] = edit
        for statement in part.statements:
            if view.note_fed(owner, owner_id(owner), statement.id) is None:
                said[statement.timestamp, statement.id] = statement
        if part.item:
            rows.append(part.item)
        relink |= part.relink
    item = None
    if rows:  # the view may lag behind a job, and a requeued job may lag behind the view
        rows += filter(None, [view.catalogue.rows.get(row.item.item_id) for row in rows])
        item = max(rows, key=lambda row: row.version)
    evidence = _in_event_order(fresh.values())
    statements = tuple([said[key] for key in sorted(said)])
    return MemoryJob(
        owner, evidence, item, tuple(late.values()), tuple(edits.values()), relink, statements
    )


def _in_event_order(evidence: Collection[Evidence]) -> tuple[Evidence, ...]:
    if len(evidence) > 1:
        evidence = sorted(evidence, key=lambda piece: event_order(piece.source))
    return tuple(evidence)


def _change(job: MemoryJob, view: View, items: KnownItems) -> Change:
    """Notes that were formed without their item's metadata go back to being evidence."""
    notes: Sequence[Note] = view.memory.of(job.owner)
    evidence: Sequence[Evidence] = [p for p in job.evidence if p.effect != Effect.NOTHING]
    if is_item(job.owner):
        return Change(job.owner, notes, evidence)
    if blind := formed_blind(notes, items):
        again = (Evidence(source) for note in blind for source in note.sources)
        notes = [note for note in notes if note not in blind]
        evidence = _in_event_order([*again, *evidence])
    notes, evidence = taken_back(notes, evidence, items)
    return Change(job.owner, [*notes, *view.memory.removed(job.owner)], evidence)


def _plan(
    job: MemoryJob,
    change: Change,
    drafts: list[Draft],
    pushed_out: list[Draft],
    view: View,
    items: KnownItems,
    settings: MemorySettings,
) -> _Plan:
    notes, tasks = view.memory.of(job.owner), [task_for(d, items, settings) for d in drafts]
    retired = [draft.id for draft in pushed_out if draft.previous]
    if tuple(change.notes) != notes:  # some are to be formed again, or have lost an item
        drafted, kept = {d.id for d in drafts + pushed_out}, {note.id for note in change.notes}
        retired += sorted({note.id for note in notes} - kept - drafted)
        lessened = (n for n in change.notes if n.sources and n not in notes and n.id not in drafted)
        tasks += [task_for(unchanged(note), items, settings) for note in lessened]
    if row := job.item or (items.row(owner_id(job.owner)) if job.relink else None):
        current = view.memory.notes.get(about_note_id(row.item.item_id))
        if current and not row.vector:
            retired.append(current.id)
        elif row.vector:
            tasks.append(Task(about(row, current), (), (row.item,), items.rarity))
    fed = {piece.source: NO_NOTE for piece in job.evidence}
    fed |= {piece.source: draft.id for draft in drafts + pushed_out for piece in draft.evidence}
    lineage = [Lineage(job.owner, s.user_id, s.event_id, note_id) for s, note_id in fed.items()]
    return _Plan(job, notes, tasks, retired, lineage)


def _changes_its_note(task: Task) -> bool:
    draft, previous = task.draft, task.draft.previous
    if previous is None or draft.kind != NoteKind.ABOUT:
        return True
    # Among equally near items, an index chooses by the order that it happened to be filled in.
    now, before = ([link.similarity for link in links] for links in (draft.links, previous.links))
    return (draft.vector, now) != (previous.vector, before)


def task_for(draft: Draft, items: KnownItems, settings: MemorySettings) -> Task:
    sources = [piece.source for piece in reversed(draft.evidence)]
    if draft.previous and (known := draft.previous.sources):
        is_in_order = not sources or sources[-1].timestamp > known[0].timestamp
        sources += known
        if not is_in_order:
            sources.sort(key=event_order, reverse=True)
    latest = tuple(sources[: settings.sources_per_note])
    return Task(
        draft, latest, tuple([items.item(source.item_id) for source in latest]), items.rarity
    )


def _note(owner: str, version: int, task: Task, content: Content, writer: str) -> Note:
    draft, previous, writer = task.draft, task.draft.previous, content.writer or writer
    if previous and previous.writer != writer:  # a model's words stand until it revises them
        words = (previous.text, previous.keywords, previous.tags, previous.context)
        content, writer = Content(*words, content.vector, content.links), previous.writer
    created_at = previous.created_at if previous else draft.updated_at
    return Note(
        id=draft.id,
        owner=owner,
        kind=draft.kind,
        version=version,
        writer=writer,
        text=content.text,
        keywords=content.keywords,
        tags=content.tags,
        context=content.context,
        vector=content.vector,
        mass=draft.mass,
        events=len(draft.evidence) + (previous.events if previous else 0),
        created_at=min(created_at, draft.evidence[0].source.timestamp)
        if draft.evidence
        else created_at,
        updated_at=draft.updated_at,
        links=content.links,
        sources=task.sources,
        stance=stance_of(owner, draft.kind, writer, content.text),
        opinions=draft.opinions,
    )

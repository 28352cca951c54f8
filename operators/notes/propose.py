"""From memory jobs to proposals: coalesce, evolve, link, write."""

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from msgspec import Struct

from tidemem.operators.linking.link import link
from tidemem.operators.notes.apply import version_of
from tidemem.operators.notes.evolve import Draft, about, evolve
from tidemem.operators.notes.late_items import KnownItems, formed_blind
from tidemem.operators.notes.merge import with_edits
from tidemem.operators.notes.writer import Content, Task, Writer
from tidemem.schemas.messages import Evidence, MemoryJob, Proposal
from tidemem.schemas.settings import MemorySettings
from tidemem.schemas.tables import Lineage, Note, Source, about_note_id, owner_id
from tidemem.state.vectors import pack
from tidemem.state.view import View

event_order: Callable[[Source], tuple[float, str, str]] = attrgetter(
    "timestamp", "event_id", "user_id"
)


class _Plan(Struct, frozen=True):
    job: MemoryJob
    notes: tuple[Note, ...]  # as they were; the view moves on while a writer works
    based_on: int
    tasks: list[Task]
    retired: tuple[str, ...]
    lineage: tuple[Lineage, ...]


def propose(
    jobs: Iterable[MemoryJob], view: View, writer: Writer, settings: MemorySettings
) -> list[Proposal]:
    """One proposal for each owner with work to do, from one batch to the writer."""
    plans = [_plan(job, view, settings) for job in coalesce(jobs, view)]
    link([(plan.job.owner, task.draft) for plan in plans for task in plan.tasks], view, settings)
    for plan in plans:
        plan.tasks[:] = filter(_changes_its_note, plan.tasks)
    contents = iter(writer.write([task for plan in plans for task in plan.tasks]))
    proposals, era = [], view.forgotten.era
    for plan in plans:
        notes = tuple([_note(plan, task, next(contents), writer.name) for task in plan.tasks])
        proposal = Proposal(plan.job, plan.based_on, notes, plan.retired, plan.lineage, era=era)
        proposals.append(with_edits(proposal, plan.notes, settings))
    return [p for p in proposals if p.notes or p.retired or p.lineage or p.edits]


def coalesce(jobs: Iterable[MemoryJob], view: View) -> list[MemoryJob]:
    """One job per owner, in event order, without evidence that the owner has taken in."""
    by_owner: dict[str, list[MemoryJob]] = {}
    for job in jobs:
        by_owner.setdefault(job.owner, []).append(job)
    return [_merged(owner, by_owner[owner], view) for owner in sorted(by_owner)]


def _merged(owner: str, parts: Sequence[MemoryJob], view: View) -> MemoryJob:
    fresh, late, edits, rows, relink = {}, {}, {}, [], False
    for part in parts:
        for piece in part.evidence:
            key = (owner, piece.source.user_id, piece.source.event_id)
            if key not in view.lineage:
                fresh[key] = piece
        for row in part.late_items:
            late[row.key] = row
        for edit in part.edits:
            if (owner, edit.id) not in view.edits:
                edits[edit.id] = edit
        if part.item:
            rows.append(part.item)
        relink |= part.relink
    item = None
    if rows:  # the view may lag behind a job, and a requeued job may lag behind the view
        rows += filter(None, [view.catalogue.rows.get(row.item.item_id) for row in rows])
        item = max(rows, key=lambda row: row.version)
    evidence = _in_event_order(fresh.values())
    return MemoryJob(owner, evidence, item, tuple(late.values()), tuple(edits.values()), relink)


def _in_event_order(evidence: Collection[Evidence]) -> tuple[Evidence, ...]:
    if len(evidence) > 1:
        evidence = sorted(evidence, key=lambda piece: event_order(piece.source))
    return tuple(evidence)


def _plan(job: MemoryJob, view: View, settings: MemorySettings) -> _Plan:
    notes, items = view.memory.of(job.owner), KnownItems(view.catalogue, job.late_items)
    kept, evidence = notes, job.evidence
    if blind := formed_blind(notes, items):
        kept = tuple(note for note in notes if note not in blind)
        again = (Evidence(source) for note in blind for source in note.sources)
        evidence = _in_event_order([*again, *evidence])
    drafts, pushed_out = evolve(job.owner, kept, evidence, items, settings)
    tasks = [task_for(draft, items, settings) for draft in drafts]
    retired = [draft.id for draft in pushed_out if draft.previous]
    if blind:
        retired += sorted({note.id for note in blind} - {draft.id for draft in drafts})
    if row := job.item or (items.row(owner_id(job.owner)) if job.relink else None):
        current = view.memory.notes.get(about_note_id(row.item.item_id))
        if current and not row.vector:
            retired.append(current.id)
        elif row.vector:
            tasks.append(Task(about(row, current), (), (row.item,)))
    lineage = [
        Lineage(job.owner, piece.source.user_id, piece.source.event_id, draft.id)
        for draft in drafts + pushed_out
        for piece in draft.evidence
    ]
    based_on = version_of(notes)
    return _Plan(job, notes, based_on, tasks, tuple(retired), tuple(lineage))


def _changes_its_note(task: Task) -> bool:
    draft, previous = task.draft, task.draft.previous
    if previous is None or draft.evidence:
        return True
    # Among equally near items, an index chooses by the order that it happened to be filled in.
    now, before = ([link.similarity for link in links] for links in (draft.links, previous.links))
    return (pack(draft.vector), now) != (previous.vector, before)


def task_for(draft: Draft, items: KnownItems, settings: MemorySettings) -> Task:
    known: Sequence[Source] = draft.previous.sources if draft.previous else ()
    sources = [*known, *[piece.source for piece in draft.evidence]]
    latest = tuple(sorted(sources, key=event_order, reverse=True)[: settings.sources_per_note])
    return Task(draft, latest, tuple([items.item(source.item_id) for source in latest]))


def _note(plan: _Plan, task: Task, content: Content, writer: str) -> Note:
    draft, previous, writer = task.draft, task.draft.previous, content.writer or writer
    if previous and previous.writer != writer:  # a model's words stand until it revises them
        words = (previous.text, previous.keywords, previous.tags, previous.context)
        content, writer = Content(*words, content.vector, content.links), previous.writer
    times = [piece.source.timestamp for piece in draft.evidence]
    return Note(
        id=draft.id,
        owner=plan.job.owner,
        kind=draft.kind,
        version=plan.based_on + 1,
        writer=writer,
        text=content.text,
        keywords=content.keywords,
        tags=content.tags,
        context=content.context,
        vector=pack(content.vector),
        mass=draft.mass,
        events=len(times) + (previous.events if previous else 0),
        created_at=min([*times, previous.created_at if previous else draft.updated_at]),
        updated_at=draft.updated_at,
        links=content.links,
        sources=task.sources,
    )

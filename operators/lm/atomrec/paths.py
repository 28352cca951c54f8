"""AtomRec's reading: retrieve notes, follow their links, and condense the paths into evidence."""

from collections.abc import Iterator, Sequence

from tidemem.inference.lm import Json
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import notes_of
from tidemem.operators.lm.prompting.evidence import STANCES, history_lines, note_line
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.operators.lm.ranking import Briefing, RankRequest, show_briefing
from tidemem.operators.notes.shared_notes import about_note, find_note
from tidemem.schemas.tables import Note, NoteKind, Relation, user_owner
from tidemem.state.vectors import Floats, unpack
from tidemem.state.view import View

STEP_CHARACTERS = 120
STATEMENT_CHARACTERS = 200
MOST_STATEMENTS = 5

_QUERY_NOTES = 3
_OWN_NOTES = 10


def nearest_notes(queries: Floats, count: int, view: View) -> list[list[Note]]:
    """Search one shared store: the notes that the model wrote, and those that describe items."""
    written = view.memory.index(NoteKind.ATOM).search(queries, count)
    described = view.item_index.search(queries, count)
    found = []
    for atoms, items in zip(written, described, strict=True):
        notes = [(view.memory.notes.get(key), cosine) for key, cosine in atoms]
        notes += [(about_note(key, view), cosine) for key, cosine in items]
        near = sorted(((-cosine, n.id, n) for n, cosine in notes if n), key=lambda row: row[:2])
        found.append([note for *_, note in near[:count]])
    return found


def brief(requests: Sequence[RankRequest], kit: Toolkit) -> list[Briefing | None]:
    memories = [_memory(request, kit) for request in requests]
    texts = []
    for request, memory in zip(requests, memories, strict=True):
        # Their latest notes may all be of dislikes.
        lines = (*memory, *history_lines(request.history, kit, _OWN_NOTES))
        likings = [line.liking for line in lines if line.liking][:_QUERY_NOTES]
        texts.append(". ".join(filter(None, [request.instruction, *likings])))
    queries = kit.encoder.encode_queries(texts)
    briefings: list[Briefing | None] = []
    asked = []
    for at, seeds in enumerate(nearest_notes(queries, kit.method.retrieved, kit.view)):
        request, briefing = requests[at], Briefing({"User memory": memories[at]})
        page = PromptPage(kit.settings, request.history.user_id)
        show_briefing(page, request, Briefing({"User memory": memories[at][:_QUERY_NOTES]}))
        paths = _paths(seeds, queries[at], request.history.user_id, kit) if texts[at] else ()
        briefings.append(None if page.offer("Paths", paths, "p") else briefing)
        if page.labels:
            words, stance = shapes.text(STATEMENT_CHARACTERS), shapes.one_of(STANCES)
            evidence = shapes.several(page.claim(statement=words, stance=stance), MOST_STATEMENTS)
            asked.append(((at, page), page.question("condense", shapes.record(evidence=evidence))))
    for (at, page), reply in kit.ask(asked):
        told = list(map(_statement, reply["evidence"]))
        briefings[at] = Briefing({"User memory": memories[at], "Evidence": told}, page)
    return briefings


def _memory(request: RankRequest, kit: Toolkit) -> Sequence[Line[object]]:
    """Return the user's latest notes or, while they have none, their latest events."""
    user_id = request.history.user_id
    notes = notes_of(kit.view, user_owner(user_id), NoteKind.ATOM)[:_OWN_NOTES]
    lines = [note_line(note, user_id, kit.view) for note in notes]
    return lines or history_lines(request.history, kit, _QUERY_NOTES)


def _statement(entry: Json) -> Line[None]:
    text, stance = entry["statement"], entry["stance"]
    return Line(f"({stance}) {text}", None, liking=text if stance == "likes" else "")


def _paths(
    seeds: Sequence[Note], query: Floats, user_id: str, kit: Toolkit
) -> Iterator[Line[None]]:
    """Yield, from each seed, the walk that stays nearest to the query.

    No note is walked to twice, so the budget is not spent on repeats.
    """
    visited = {seed.id for seed in seeds}
    for seed in seeds:
        walked, words = [seed], [note_line(seed, user_id, kit.view, STEP_CHARACTERS).text]
        for _ in range(kit.method.hops):
            steps = [
                (link, note)
                for link in walked[-1].links
                if link.note_id not in visited
                and link.relation != Relation.HAS  # the catalogue's, not this method's
                and (note := find_note(link.note_id, kit.view))
            ]
            if not steps:
                break
            link, note = max(steps, key=lambda step: float(unpack(step[1].vector) @ query))
            visited.add(note.id)
            walked.append(note)
            relation = ": ".join(filter(None, (link.relation, link.description)))
            words += [f"→ ({relation}) →", note_line(note, user_id, kit.view, STEP_CHARACTERS).text]
        yield Line(" ".join(words), None, tuple(walked))

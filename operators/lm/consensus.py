"""What an item's reviewers agree on: each review leaves a remark, and a few are summed up."""

from collections.abc import Sequence

from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import edit, edit_id, notes_of, rewrite, sources_of
from tidemem.operators.lm.prompting.evidence import quotes, text_line, title_of
from tidemem.operators.lm.prompting.page import PromptPage, Toolkit
from tidemem.schemas.messages import Edit, Reflection
from tidemem.schemas.tables import Note, NoteKind, item_owner

REMARKS_AT_ONCE = 3  # by different reviewers

_POINTS, _POINT_CHARACTERS = 4, 70


def remark_on(cited: Sequence[Reflection], page: PromptPage, text: str) -> list[Edit]:
    """Return the edit that keeps a remark, if it is on one review and does not quote it."""
    cause, *others = cited
    if others or quotes(text, cause.text or ""):
        return []
    owner = item_owner(cause.event.item_id)
    target = (owner, edit_id(cause, owner), NoteKind.INCREMENT)
    return [edit(cause, page, target, "remark", text=text, sources=sources_of(cause))]


def agree(causes: Sequence[Reflection], kit: Toolkit) -> list[Edit]:
    """Sum up the remarks on each of the events' items that has enough of them."""
    if kit.view.forgotten.under_way:  # any remark may be about to go
        return []
    asked = []
    for item_id, cause in {cause.event.item_id: cause for cause in causes}.items():
        notes = notes_of(kit.view, item_owner(item_id), NoteKind.SUMMARY, NoteKind.INCREMENT)
        if len(_reviewers(notes)) >= REMARKS_AT_ONCE:
            page = PromptPage(kit.settings)
            page.add("Item", [title_of(kit.view.catalogue.item(item_id))])
            shown: dict[str, Note] = {}
            for heading, kind in (("Agreed", NoteKind.SUMMARY), ("Remarks", NoteKind.INCREMENT)):
                lines = (text_line(note) for note in notes if note.kind == kind)
                shown |= page.offer(heading, lines, "m", whole=True)
            points = shapes.several(page.claim(text=shapes.text(_POINT_CHARACTERS)), _POINTS)
            asked.append(
                ((cause, page, shown), page.question("agree", shapes.record(points=points)))
            )
    edits = []
    for (cause, page, shown), reply in kit.ask(asked):
        agreed = (p["text"] for p in reply["points"] if _is_shared([shown[m] for m in p["cites"]]))
        text = "; ".join(point.rstrip(".") for point in agreed)
        owner = item_owner(cause.event.item_id)
        sources = tuple(
            s for n in shown.values() if n.kind == NoteKind.INCREMENT for s in n.sources
        )
        edits.append(rewrite(cause, page, owner, text and f"Reviewers agree: {text}", sources))
    return edits


def _is_shared(cited: Sequence[Note]) -> bool:
    return len(_reviewers(cited)) > 1 or any(note.kind == NoteKind.SUMMARY for note in cited)


def _reviewers(notes: Sequence[Note]) -> set[str]:
    return {s.user_id for note in notes if note.kind == NoteKind.INCREMENT for s in note.sources}

"""STEAM: predict from a user's atoms, reflect on the real choice, and consolidate or form one."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tidemem.inference.cache import for_user_text
from tidemem.inference.encoder import Encoder
from tidemem.inference.lm import BadReplyError, Json, Question
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import (
    edit,
    edit_id,
    embedded,
    history_before,
    notes_of,
    sources_of,
)
from tidemem.operators.lm.prompting.evidence import (
    STANCES,
    is_disliked,
    note_line,
    show_event,
    text_line,
    title_of,
)
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.operators.lm.ranking import Briefing, RankRequest, ScoredItem, by_language_model
from tidemem.operators.lm.steam.communities import build_communities
from tidemem.schemas.hashing import stable_hash, stable_id
from tidemem.schemas.messages import Edit, Reflection
from tidemem.schemas.tables import Note, NoteKind, Relation, user_owner
from tidemem.schemas.text import shorten
from tidemem.state.vectors import pack, stack
from tidemem.state.view import View

_LEAST_ATOMS, _PROTOTYPES, _HINTS = 3, 3, 8
_NEW = "new"
_DRAWS = 20
_PROFILE_CHARACTERS = 600


def brief(requests: Sequence[RankRequest], kit: Toolkit) -> list[Briefing | None]:
    return [_briefing(request, kit) for request in requests]


def write(causes: Sequence[Reflection], kit: Toolkit) -> list[Edit]:
    # With no atoms there is nothing to predict from.
    trials = {c: _trial(c, kit) for c in causes if _atoms_of(c.event.user_id, kit.view)}
    requests = list(trials.values())
    predictions = dict(
        zip(trials, by_language_model(requests, brief(requests, kit), kit), strict=True)
    )
    asked = [_reflection(cause, predictions.get(cause), kit) for cause in causes]
    changed = {}
    for (cause, page, offered), reply in kit.ask(asked):
        owner, merged = user_owner(cause.event.user_id), offered.get(reply["interest"])
        change: Json = {"text": reply["content"], "sources": sources_of(cause)}
        if kit.method.single_summary:  # it holds both stances, and no rival is kept beside it
            new_id = stable_id(owner, "summary atom")
        else:
            new_id = edit_id(cause, owner)
            change |= {
                "stance": STANCES[reply["stance"]],
                "replaces": merged.text if merged else "",
            }
        target = (owner, merged.id if merged else new_id, NoteKind.ATOM)
        changed[cause] = edit(cause, page, target, "reflect", **change)
    edits = embedded(list(changed.values()), kit)
    return edits + build_communities(dict(zip(changed, edits, strict=True)), kit)


def _atoms_of(user_id: str, view: View) -> list[Note]:
    return notes_of(view, user_owner(user_id), NoteKind.ATOM)


def _trial(cause: Reflection, kit: Toolkit) -> RankRequest:
    """Return a ranking of the real choice and one item that the user has not had."""
    event, ids, history = cause.event, kit.view.catalogue.numbers.ids, history_before(cause, kit)
    salt = stable_hash("trial", kit.settings.seed, event.user_id, event.event_id)
    drawn = np.random.default_rng(salt).integers(len(ids), size=_DRAWS) if ids else ()
    others = [ids[item] for item in drawn if ids[item] not in {event.item_id, *history.ever}]
    return RankRequest(history, (event.item_id, *others[:1]), salt)


def _reflection(
    cause: Reflection, prediction: Sequence[ScoredItem] | None, kit: Toolkit
) -> tuple[tuple[Reflection, PromptPage, dict[str, Note]], Question]:
    """Build the prompt to reflect on an event. It shows every atom that fits: any may overlap."""
    view, user_id, method = kit.view, cause.event.user_id, kit.method
    page = PromptPage(kit.settings, user_id)
    show_event(page, cause, kit)
    guesses = (
        f"{g.score:.0%}: {title_of(view.catalogue.item(g.item_id))}" for g in prediction or ()
    )
    page.add("Our prediction, before the event", guesses)
    atoms = _atoms_of(user_id, view) if method.consolidation or method.single_summary else []
    shown = atoms[:1] if method.single_summary else _by_likeness(atoms, cause.event.item_id, kit)
    offered = page.offer("Interests", (note_line(atom, user_id, view) for atom in shown), "a")
    schema = page.claim(
        # No liking may rest on a disliked item, which a community would then hint at.
        stance=shapes.one_of(["dislikes"] if is_disliked(cause.event, kit) else STANCES),
        interest=shapes.one_of(offered if method.single_summary and offered else [*offered, _NEW]),
        content=shapes.text(method.note_characters),
    )
    check = None if method.single_summary else partial(_check_stance, offered)
    return (cause, page, offered), page.question("reflect", schema, check)


def _check_stance(offered: Mapping[str, Note], reply: Json) -> None:
    if (atom := offered.get(reply["interest"])) and atom.stance != STANCES[reply["stance"]]:
        raise BadReplyError("a liking and a dislike cannot be merged; name the interest new")


def _briefing(request: RankRequest, kit: Toolkit) -> Briefing:
    view, user_id, method = kit.view, request.history.user_id, kit.method
    atoms, least = _atoms_of(user_id, view), kit.raw_cosine(method.overlap_from)
    chosen = {
        atom.id: atom
        for item_id in request.candidates
        for atom in _by_likeness(atoms, item_id, kit, least)[: method.atoms_per_candidate]
    }
    # Shown only what a candidate resembles, the model would have nothing to hold against it.
    latest = [atom for atom in atoms if atom.id not in chosen]
    selected = [*chosen.values(), *latest[: max(_LEAST_ATOMS - len(chosen), 0)]]
    prototypes = _linked(selected, Relation.MEMBER_OF, view)[:_PROTOTYPES]
    hints = {
        source.item_id: Line(title_of(view.catalogue.item(source.item_id)), None, (member,))
        for member in _linked(prototypes, Relation.MEMBER, view)
        for source in member.sources
        if member.owner != user_owner(user_id) and source.item_id not in request.history.ever
    }
    return Briefing(
        {
            "Interests": [note_line(atom, user_id, view) for atom in selected],
            "Communities that share them": list(map(text_line, prototypes)),
            "Liked by others in those communities": list(hints.values())[:_HINTS],
        }
    )


def _by_likeness(
    atoms: Sequence[Note], item_id: str, kit: Toolkit, least: float = -np.inf
) -> list[Note]:
    """Return the atoms whose cosine to the item is at least `least`, the nearest first."""
    catalogue = kit.view.catalogue
    cosines = np.zeros(len(atoms), np.float32)
    if (item := catalogue.numbers.find(item_id)) is not None:
        cosines = stack((a.vector for a in atoms), catalogue.dimension) @ catalogue.vector(item)
    return [atoms[at] for at in np.argsort(-cosines, kind="stable") if cosines[at] >= least]


def _linked(notes: Sequence[Note], relation: Relation, view: View) -> list[Note]:
    ids = dict.fromkeys(k.note_id for n in notes for k in n.links if k.relation == relation)
    return [note for id_ in ids if (note := view.memory.notes.get(id_))]


def from_profiles(profiles: Mapping[str, str], encoder: Encoder) -> list[Edit]:
    """Return a first atom for each user who has a static profile. No model is needed."""
    texts = [shorten(profile, _PROFILE_CHARACTERS) for profile in profiles.values()]
    edits, vectors = [], for_user_text(encoder).encode(texts)
    for user_id, text, vector in zip(profiles, texts, vectors, strict=True):
        id_, owner = stable_id(user_id, "profile"), user_owner(user_id)
        where = (id_, owner, id_, NoteKind.ATOM, 0.0, user_id, "", (user_id,), ())
        edits.append(Edit(*where, writer="profile", text=text, vector=pack(vector)))
    return edits

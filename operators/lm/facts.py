"""LM_Mem in tidemem's own memory: facts about a person, from their reviews."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from tidemem.inference.lm import Json, Question
from tidemem.operators.lm.concepts import nearest_concepts
from tidemem.operators.lm.consensus import agree, remark_on
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import edit, notes_of, signed, sources_of
from tidemem.operators.lm.prompting.evidence import STANCES, show_event, word_for
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.operators.lm.quota import UNPAID
from tidemem.operators.notes.merge import fact_id
from tidemem.operators.notes.shared_notes import concept_note_id
from tidemem.schemas.messages import Edit, Reflection
from tidemem.schemas.tables import Link, Note, NoteKind, Relation, user_owner
from tidemem.state.vectors import Floats, pack

MOST_FACTS = 4  # in one reply
FACT_CHARACTERS = 100

_REVIEWS_AT_ONCE = 4
_LINKS, _LINKED_FROM = 3, 0.55  # the cosine of a fact's topic and a concept's name

_Asked = tuple[PromptPage, dict[str, Reflection]]  # with the event of each label


def write(causes: Sequence[Reflection], kit: Toolkit) -> list[Edit]:
    """Read each user's new reviews in one call. No call holds two users' words."""
    by_user: dict[str, list[Reflection]] = {}
    for cause in sorted(causes, key=lambda cause: -cause.surprise):
        by_user.setdefault(cause.event.user_id, []).append(cause)
    paid = [own[:_REVIEWS_AT_ONCE] for own in by_user.values() if own[0].surprise != UNPAID]
    edits = agree([cause for own in paid for cause in own], kit)
    asked = [_question(own, kit) for own in paid]
    replies: dict[int, Json] = {}
    topics: dict[str, Floats] = {}
    with closing(kit.lm.answers([question for _, question in asked])) as arriving:
        for some in arriving:
            replies |= some
            # Encoding is most of the work, so it is done while the model writes the other replies.
            told = (f["topic"] for r in some.values() for f in r["facts"] if not f["sensitive"])
            if new := [topic for topic in dict.fromkeys(told) if topic not in topics]:
                topics |= zip(new, kit.encoder.encode(new), strict=True)
    facts: list[Edit] = []
    for at, reply in sorted(replies.items()):
        (page, events), _ = asked[at]
        facts += _facts(reply["facts"], page, events, kit)
        for remark in reply["remarks"]:
            edits += remark_on(_cited(remark, events), page, remark["text"])
    return [signed(change, kit) for change in (*edits, *_linked(facts, topics, kit))]


def _question(reviews: Sequence[Reflection], kit: Toolkit) -> tuple[_Asked, Question]:
    user_id, events = reviews[0].event.user_id, dict[str, Reflection]()
    page = PromptPage(kit.settings, user_id)
    known = notes_of(kit.view, user_owner(user_id), NoteKind.FACT)
    page.offer("Known facts", map(_line, known))
    for cause in sorted(reviews, key=lambda cause: (cause.event.timestamp, cause.event.key)):
        events |= show_event(page, cause, kit)
    fact = page.claim(
        text=shapes.text(FACT_CHARACTERS),
        topic=shapes.WORD,
        stance=shapes.one_of(STANCES),
        sensitive={"type": "boolean"},
    )
    schema = shapes.record(
        facts=shapes.several(fact, MOST_FACTS),
        remarks=shapes.several(page.claim(text=shapes.text(2 * FACT_CHARACTERS)), _REVIEWS_AT_ONCE),
    )
    return (page, events), page.question("facts", schema)


def _line(fact: Note) -> Line[None]:
    """Return a known fact. It needs no lineage, since it holds only what the page's user wrote."""
    return Line(f"{fact.text} ({word_for(fact.stance)}: {fact.keywords[0]})", None)


def _cited(claim: Json, events: dict[str, Reflection]) -> list[Reflection]:
    """Return the events that a claim cites, the latest first. With grounding off it may be all."""
    labels = claim["cites"] or events
    return sorted(
        {events[label] for label in labels}, key=lambda c: (-c.event.timestamp, c.event.key)
    )


def _facts(
    told: Sequence[Json], page: PromptPage, events: dict[str, Reflection], kit: Toolkit
) -> Iterator[Edit]:
    """Yield a note for each topic, which replaces what an earlier review said of it."""
    for fact in (fact for fact in told if not fact["sensitive"]):
        causes, topic = _cited(fact, events), fact["topic"]
        owner = user_owner(causes[0].event.user_id)
        note_id = fact_id(owner, topic)
        known = kit.view.memory.notes.get(note_id)
        if not known or known.updated_at <= causes[0].event.timestamp:
            yield edit(
                causes[0],
                page,
                (owner, note_id, NoteKind.FACT),
                "fact",
                text=fact["text"],
                keywords=(topic,),
                stance=STANCES[fact["stance"]],
                sources=sources_of(*causes),
            )


def _linked(facts: Sequence[Edit], vectors: Mapping[str, Floats], kit: Toolkit) -> list[Edit]:
    """Return the facts with links to the concepts whose names are nearest to their topics."""
    if not facts:
        return []
    topics, linked = np.array([vectors[fact.keywords[0]] for fact in facts]), []
    found = nearest_concepts(topics, _LINKS, _LINKED_FROM, kit)
    for fact, topic, near in zip(facts, topics, found, strict=True):
        links = (Link(concept_note_id(key), Relation.SHARED_TOPIC, near[key]) for key in near)
        vector = pack(topic) if kit.method.embeds else b""
        linked.append(replace(fact, links=tuple(links), vector=vector))
    return linked

"""STEAM's communities: link atoms across users, and sum up each neighbourhood as a prototype."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import both_ways, edit, embedded, target_of
from tidemem.operators.lm.prompting.page import Line, PromptPage, Toolkit
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import Edit, Reflection
from tidemem.schemas.tables import Link, Note, NoteKind, Relation, Stance, community_owner, owner_id
from tidemem.state.vectors import stack

_HOPS = 2
_SEARCHED = 32  # enough to see past a user's own atoms


@dataclass(frozen=True, slots=True)
class _Atom:
    owner: str
    text: str
    stored: Note | None


class _Atoms:
    """The graph of likings as it will be once this batch is applied."""

    def __init__(self, changed: Sequence[Edit], kit: Toolkit) -> None:
        self._notes = kit.view.memory.notes
        self._changed = {change.note_id: change for change in changed}
        self.added: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def get(self, atom_id: str) -> _Atom | None:
        note, change = self._notes.get(atom_id), self._changed.get(atom_id)
        if change:
            return _Atom(change.owner, change.text, note)
        return _Atom(note.owner, note.text, note) if note and note.stance == Stance.LIKES else None

    def neighbors(self, atom_id: str) -> list[str]:
        stored = self._targets(atom_id, Relation.SIMILAR_ATOM)
        return [id_ for id_ in dict.fromkeys([*self.added[atom_id], *stored]) if self.get(id_)]

    def community(self, center: str, most: int) -> list[str]:
        found = [center]
        for _ in range(_HOPS):
            found = list(dict.fromkeys(found + [n for atom in found for n in self.neighbors(atom)]))
        return found[:most]

    def prototypes(self, atom_ids: Sequence[str]) -> Iterator[tuple[Note, set[str]]]:
        """Yield the prototypes that the atoms belong to, each with its living members."""
        ids = (id_ for atom in atom_ids for id_ in self._targets(atom, Relation.MEMBER_OF))
        for id_ in dict.fromkeys(ids):
            if prototype := self._notes.get(id_):
                yield prototype, set(filter(self.get, self._targets(id_, Relation.MEMBER)))

    def _targets(self, note_id: str, relation: Relation) -> list[str]:
        note = self._notes.get(note_id)
        return [link.note_id for link in note.links if link.relation == relation] if note else []


def build_communities(changed: Mapping[Reflection, Edit], kit: Toolkit) -> list[Edit]:
    """Return the links and prototypes that follow from the atoms just formed or consolidated."""
    changed = {cause: atom for cause, atom in changed.items() if atom.stance != Stance.AVOIDS}
    if not (changed and kit.method.community_links):
        return []
    atoms = _Atoms(list(changed.values()), kit)
    edits = list(_link(changed, atoms, kit))
    asked, written = [], set()
    for cause, center, members in _communities(changed, atoms, kit):
        written.add(id_ := stable_id(NoteKind.PROTOTYPE, center))
        page = PromptPage(kit.settings)
        page.communities.add(community_owner(id_))
        known = {member: atom for member in members if (atom := atoms.get(member))}
        page.offer("Interests", map(_line, known.values()), "a", whole=True)
        schema = page.claim(summary=shapes.text(kit.method.note_characters))
        earlier = list(atoms.prototypes(members))
        asked.append(((cause, page, id_, known, earlier), page.question("summarize", schema)))

    for (cause, page, id_, known, earlier), reply in kit.ask(asked):
        target = (community_owner(id_), id_, NoteKind.PROTOTYPE)
        links = tuple(Link(member, Relation.MEMBER, 1.0) for member in known)
        change = {"text": reply["summary"], "unlinks": (Relation.MEMBER,), "links": links}
        edits.append(edit(cause, page, target, "summarize", **change))
        joins = (Link(id_, Relation.MEMBER_OF, 1.0),)
        for member, atom in known.items():
            target = (atom.owner, member, NoteKind.ATOM)
            edits.append(edit(cause, page, target, f"join {id_}", links=joins))
        for old, its_members in earlier:
            if old.id not in written and its_members <= known.keys():  # merged into this one
                edits.append(edit(cause, page, target_of(old), "merge", retires=(old.id,)))
    return embedded(edits, kit)


def _link(changed: Mapping[Reflection, Edit], atoms: _Atoms, kit: Toolkit) -> Iterator[Edit]:
    """Link each changed atom to other users' nearest."""
    vectors = stack((change.vector for change in changed.values()), kit.view.catalogue.dimension)
    stored = kit.view.memory.index(NoteKind.ATOM).search(vectors, _SEARCHED)
    ids = [change.note_id for change in changed.values()]
    for (cause, change), vector, hits in zip(changed.items(), vectors, stored, strict=True):
        cosines = dict(hits) | dict(zip(ids, (vectors @ vector).tolist(), strict=True))
        near = [
            (id_, atom, cosine)
            for id_, cosine in sorted(cosines.items(), key=lambda pair: (-pair[1], pair[0]))
            if cosine >= kit.raw_cosine(kit.method.overlap_from)
            and (atom := atoms.get(id_))
            and atom.owner != change.owner
        ]
        page = PromptPage(kit.settings, cause.event.user_id)
        for id_, atom, cosine in near[: kit.method.community_links]:
            atoms.added[change.note_id][id_] = atoms.added[id_][change.note_id] = cosine
            other, link = (atom.owner, id_, NoteKind.ATOM), Link("", Relation.SIMILAR_ATOM, cosine)
            yield from both_ways(cause, page, target_of(change), other, link)


def _communities(
    changed: Mapping[Reflection, Edit], atoms: _Atoms, kit: Toolkit
) -> Iterator[tuple[Reflection, str, list[str]]]:
    """Yield a community around each changed atom, and around a few neighbours that it changed."""
    size, covered = kit.method.community_size, list[set[str]]()
    for cause, change in changed.items():
        cascaded = 0
        for center in (change.note_id, *atoms.neighbors(change.note_id)):
            members = atoms.community(center, size)
            if len(members) < 2 or any(set(members) <= other for other in covered):
                continue
            if center != change.note_id:
                current = (its for _, its in atoms.prototypes([center]))
                if cascaded == kit.method.cascade or set(members) in current:
                    continue
                cascaded += 1
            covered.append(set(members))
            yield cause, center, members


def _line(atom: _Atom) -> Line[None]:
    notes = (atom.stored,) if atom.stored else ()
    return Line(atom.text, None, notes, (owner_id(atom.owner),))

"""Evidence in words. A reason states only checked facts, and nothing of another user's notes."""

from collections.abc import Sequence

from tidemem.operators.explain.support import Fact
from tidemem.operators.notes.derived import note_id
from tidemem.operators.notes.shared_notes import concept_note_id
from tidemem.schemas.requests import NoteVersion
from tidemem.schemas.tables import DERIVED_VERSION, user_owner
from tidemem.state.shared.shared import Shared

_PHRASES = {
    Fact.NONE: "",
    Fact.SHOWED_INTEREST: "you showed interest in it",
    Fact.BY_NEIGHBORS: "chosen by people with a history like yours",
    Fact.IN_COMMUNITY: "chosen in your community",
    Fact.WELL_RATED: "well rated",
    Fact.POPULAR: "popular lately",
}
_OF_ITEMS = {Fact.HAD_WITH: "chosen by people who chose ", Fact.SIMILAR: "similar to "}
_OF_CONCEPTS = {Fact.TASTE: "fits your interest in ", Fact.LINKED: "goes with your interest in "}


class Phrases(dict[tuple[int, int], str]):
    """The words for each fact and subject, kept because a list's items often share them."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def __missing__(self, key: tuple[Fact, int]) -> str:
        fact, subject = key
        if fact in _OF_ITEMS:
            words = _OF_ITEMS[fact] + self._shared.catalogue.name_of(subject)
        elif fact in _OF_CONCEPTS:
            words = _OF_CONCEPTS[fact] + self._shared.concepts.name(subject)
        elif fact in _PHRASES:
            words = _PHRASES[fact]
        else:
            words = f"you have had it {f'{subject} times' if subject > 1 else 'before'}"
        self[key] = words
        return words


def reason(first: str, second: str) -> str:
    """Join up to two phrases as a sentence."""
    worded = f"{first}; {second}" if second else first or "something new to try"
    return worded[0].upper() + worded[1:]


def named_items(worded: str, evidence: Sequence[int], shared: Shared) -> list[str]:
    """Return the ids of the user's own items that a reason names."""
    named = dict.fromkeys(item for fact, item in (evidence[:2], evidence[2:4]) if fact in _OF_ITEMS)
    ids = shared.catalogue.numbers.ids
    return [ids[item] for item in named if shared.catalogue.name_of(item) in worded]


def cited(user_id: str, concept: int, linked: int, shared: Shared) -> tuple[NoteVersion, ...]:
    """Return the user's note on a concept and, if it led on by a link, the note at the far end."""
    key = shared.concepts.key
    own = NoteVersion(note_id(user_owner(user_id), key(concept), False), DERIVED_VERSION)
    return (own, NoteVersion(concept_note_id(key(linked)), DERIVED_VERSION)) if linked else (own,)

"""Following links: from a user's latest interests and items to the notes that they point at."""

from collections.abc import Container, Iterator, Sequence

import numpy as np

from tidemem.operators.retrieval.history import History
from tidemem.schemas.methods import Part
from tidemem.schemas.tables import Link, Note, Relation, about_note_id
from tidemem.state.arrays import Ints
from tidemem.state.vectors import Floats
from tidemem.state.view import View

_FOLLOWED_NOTES = 4  # of the user's latest interests, and of their latest items' about notes
_INTEREST_DECAY = 0.7

Origin = tuple[Note, float]  # a note whose links are followed, and its weight


def origins(
    interests: Sequence[Note], history: History, view: View, parts: Container[Part]
) -> Iterator[Origin]:
    for age, note in enumerate(interests[:_FOLLOWED_NOTES] if "interest-links" in parts else ()):
        yield note, _INTEREST_DECAY**age
    latest = history.items[:_FOLLOWED_NOTES].tolist() if "links" in parts else []
    for item, weight in zip(latest, history.recency.tolist(), strict=False):
        if about := view.memory.notes.get(about_note_id(view.catalogue.numbers.ids[item])):
            yield about, weight


def link_weight(origin_weight: float, link: Link) -> float:
    return origin_weight * link.similarity**2


def follow(starts: Sequence[Origin], view: View) -> dict[Relation, tuple[Ints, Floats]]:
    """By relation, the users or items that own the linked notes, with a weight for each."""
    owners = view.memory.owner_numbers
    ends: dict[Relation, tuple[list[int], list[float]]] = {name: ([], []) for name in Relation}
    for origin, weight in starts:
        for link in origin.links:
            if (owner := owners.get(link.note_id)) is not None:  # it may have been retired since
                nodes, weights = ends[link.relation]
                nodes.append(owner)
                weights.append(link_weight(weight, link))
    return {
        relation: (np.array(nodes, np.int32), np.array(weights, np.float32))
        for relation, (nodes, weights) in ends.items()
    }

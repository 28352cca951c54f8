"""What stands behind each recommended item: what raised its score, and the facts that show it."""

from enum import IntEnum, auto

import numpy as np

from tidemem.operators.likeness import EQUALLY, Blends, blend, cosine
from tidemem.operators.notes.cover import has
from tidemem.operators.pruning.communities import community_of, dot
from tidemem.operators.pruning.item_lists import find_edge, place_in
from tidemem.operators.ranking.columns import FEATURES, Cause
from tidemem.operators.ranking.content import COMPARED_ITEMS
from tidemem.operators.ranking.rank import Rankings
from tidemem.operators.retrieval.candidates import Reads
from tidemem.operators.retrieval.contexts import UserContexts
from tidemem.state.arrays import Ints, Lists, Record, Records
from tidemem.state.kernels import kernel
from tidemem.state.shared.catalogue import ItemMetadata
from tidemem.state.shared.concepts import ConceptArrays
from tidemem.state.shared.item_rows import COMMUNITY, PEOPLE_FROM, Edge, ItemRows
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats


class Fact(IntEnum):
    """What a reason can say. A comment gives the subject of each that has one."""

    NONE = 0
    HAD = auto()  # how many times
    SHOWED_INTEREST = auto()
    HAD_WITH = auto()  # the user's item that most other users had it with
    TASTE = auto()  # the concept of the user's most telling note that it has
    LINKED = auto()  # failing that, of a note that links to one of its concepts
    SIMILAR = auto()  # an item of the user's
    BY_NEIGHBORS = auto()
    # These would fit any user.
    IN_COMMUNITY = auto()
    WELL_RATED = auto()
    POPULAR = auto()


CAUSES = tuple(Cause)
# Two facts with their subjects, and the concepts of the note and the link that lead to the item.
EVIDENCE = np.dtype(
    [
        (name, "i4")
        for name in ("first", "first_subject", "second", "second_subject", "concept", "linked")
    ]
)

_RELEVANT_FROM = 0.45  # the calibrated cosine below which a likeness is not worth citing
_EDGE_FROM = 2.0  # in units of a purchase
_WELL_RATED_BY, _WELL_RATED_FROM = 5, 2.1  # ratings, and their mean margin: 4.2 of 5
_POPULAR_PLACES, _POPULAR_FROM = 200, np.log1p(2)  # among the most had lately, and by a few
_OF_CAUSE = np.array([[f.cause == cause for cause in CAUSES] for f in FEATURES], np.float32)
_FACT_OF = {
    Cause.CO_OCCURRENCE: Fact.HAD_WITH,
    Cause.NEIGHBORS: Fact.BY_NEIGHBORS,
    Cause.COMMUNITY: Fact.IN_COMMUNITY,
    Cause.NOTES: Fact.TASTE,
    Cause.KEYWORDS: Fact.SIMILAR,
    Cause.LINKS: Fact.LINKED,
    Cause.TEXT: Fact.SIMILAR,
    Cause.TREND: Fact.POPULAR,
    Cause.RATINGS: Fact.WELL_RATED,
}
_FACTS = np.array([_FACT_OF.get(cause, Fact.NONE) for cause in CAUSES], np.int32)
_UNTRUE = -1  # in place of a subject


def lifts_of(rankings: Rankings) -> Floats:
    """Return what each cause adds to each item's score beside a typical item, to first order."""
    ranker, rows = rankings.ranker, rankings.features
    slopes = ranker.of_returning.slopes(rows)
    if not (counts := rankings.contexts.histories["count"]).all():
        is_new = np.repeat(counts == 0, np.diff(rankings.lists.starts))
        slopes[is_new] = ranker.of_newcomers.slopes(rows[is_new])
    return np.asarray(slopes * (rows - ranker.typical) @ _OF_CAUSE)


def evidence_of(rankings: Rankings, lifts: Floats) -> Records:
    """Return, for each item, true facts for the causes that lifted it most.

    A fact about the user's own items or notes goes before any that would fit all users.
    """
    found, shared = np.zeros(len(lifts), EVIDENCE), rankings.shared
    wanted = np.where(lifts > 0, _FACTS, np.int32(Fact.NONE))
    wanted = wanted[np.arange(len(lifts))[:, None], (-lifts).argsort(kind="stable")]
    is_personal = np.array([not query.context for query in rankings.queries])
    room = Blends.of(shared.metadata.texts.codes.shape[1]), np.empty(COMMUNITY, np.float32)
    _find(
        found, wanted, rankings.lists, rankings.contexts, is_personal, shared, rankings.reads, room
    )
    return found


@kernel
def _find(
    found: Records,
    wanted: Ints,
    lists: Lists,
    contexts: UserContexts,
    is_personal: np.ndarray,
    shared: Items,
    reads: Reads,
    room: tuple[Blends, Floats],
) -> None:
    blends, community = room
    for query in range(len(contexts.users)):
        history, count = contexts.histories[query], contexts.neighbor_counts[query]
        kept = contexts.neighbors[query, : count * is_personal[query]]
        community_of(history, shared.rows.communities, community)
        community *= np.float32(is_personal[query])
        for at in range(lists.starts[query], lists.starts[query + 1]):
            item, evidence, least = lists.items[at], found[at], PEOPLE_FROM
            for own in contexts.own[contexts.own_from[query] : contexts.own_from[query + 1]]:
                if own["item"] == item:
                    least += 1  # as the user may be one of them
                    if own["choices"]:
                        _state(evidence, Fact.HAD.value, own["choices"])
                    elif own["interest"] > 0:
                        _state(evidence, Fact.SHOWED_INTEREST.value, 0)
            if is_personal[query] and reads.notes:
                _find_note(item, contexts.covers[query], shared.concepts, reads.links, evidence)
            for is_open_to_all in (False, True):
                for fact in wanted[at]:
                    if evidence["first"] and not is_open_to_all:
                        break
                    if evidence["second"] or (fact >= Fact.IN_COMMUNITY and not is_open_to_all):
                        continue
                    if fact == Fact.TASTE and (evidence["linked"] or not evidence["concept"]):
                        fact = Fact.SIMILAR.value
                    if fact == Fact.NONE or fact == evidence["first"]:
                        continue
                    if fact == Fact.HAD_WITH:
                        subject = _had_with(item, history, shared.rows, least)
                    elif fact == Fact.SIMILAR:
                        subject = _similar(
                            lists.items[at : at + 1], history, shared.metadata, blends
                        )
                    elif fact == Fact.TASTE or (fact == Fact.LINKED and evidence["linked"]):
                        subject = evidence["concept"]
                    else:
                        subject = _holds(fact, item, kept, community, shared, least) - 1
                    if subject != _UNTRUE:
                        _state(evidence, fact, subject)


@kernel
def _state(evidence: Record, fact: int, subject: int) -> None:
    if evidence["first"]:
        evidence["second"], evidence["second_subject"] = fact, subject
    else:
        evidence["first"], evidence["first_subject"] = fact, subject


@kernel
def _holds(
    fact: int, item: int, kept: Records, community: Floats, shared: Items, least: int
) -> bool:
    """Return whether a fact about other users is true of the item, and rests on `least` of them."""
    counters, popular = shared.rows.counters[item], shared.popular
    if fact == Fact.BY_NEIGHBORS:
        neighbors = 0
        for neighbor in kept:
            neighbors += place_in(neighbor["items"], len(neighbor["items"]), item) >= 0
        return neighbors >= PEOPLE_FROM
    if counters["visitors"] < least:
        return False
    if fact == Fact.IN_COMMUNITY:
        return bool(dot(shared.rows.communities[item], community) >= _RELEVANT_FROM)
    if fact == Fact.WELL_RATED:
        is_high = counters["margin"] >= _WELL_RATED_FROM * counters["rated"]
        return bool(is_high and counters["rated"] >= _WELL_RATED_BY)
    place = place_in(popular.lately, min(len(popular.lately), _POPULAR_PLACES), item)
    return bool(fact == Fact.POPULAR and place >= 0 and popular.log_counts[place] >= _POPULAR_FROM)


@kernel
def _find_note(
    item: int, cover: Record, concepts: ConceptArrays, follows_links: bool, evidence: Record
) -> None:
    own, most = concepts.of_item[item], 0.0
    for note in cover["chosen"][: cover["count"]]:
        pull = np.sqrt(note["weight"]) * note["surprise"] * (not note["is_against"])
        if pull > most and has(own, note["concept"]):
            evidence["concept"], evidence["linked"], most = note["concept"], 0, pull
        for link in concepts.links[note["concept"]]:
            if follows_links and pull and link and not evidence["concept"] and has(own, link):
                evidence["concept"], evidence["linked"] = note["concept"], link


@kernel
def _had_with(item: int, history: Record, rows: ItemRows, least: int) -> int:
    own: Ints = history["items"]
    best, most = _UNTRUE, 0.0
    for at in range(min(history["count"], COMPARED_ITEMS)):
        edge = find_edge(rows, own[at], item)
        if edge < 0 or rows.people[edge] < least:
            continue
        users = rows.edge_weights[edge, Edge.USERS]
        if users >= _EDGE_FROM and users * history["weights"][at] > most:
            best, most = own[at], users * history["weights"][at]
    return best


@kernel
def _similar(item: Ints, history: Record, metadata: ItemMetadata, blends: Blends) -> int:
    """Return the user's item whose text is nearest to this one's, if they are of one sort."""
    blend(metadata.texts, item, EQUALLY, blends.total, blends.ours)
    best, nearest = _UNTRUE, _RELEVANT_FROM
    for other in history["items"][: min(history["count"], COMPARED_ITEMS)]:
        alike = float(cosine(metadata.texts, other, blends.ours))
        if alike >= nearest and other != item[0] and metadata.described[other]:
            best, nearest = other, alike
    return best if best != _UNTRUE and _are_of_a_sort(item[0], best, metadata) else _UNTRUE


@kernel
def _are_of_a_sort(item: int, other: int, metadata: ItemMetadata) -> bool:
    """Return whether the other item has one of the rarer half of this one's categories, if any.

    An embedding alone finds any two restaurants alike.
    """
    ours = metadata.categories[item]
    theirs = metadata.categories[other]
    sizes = metadata.category_sizes
    count = 0
    for category in ours:
        count += category > 0
    for at, category in enumerate(ours[:count]):
        rarer = 0
        for place in range(count):
            rarer += (sizes[ours[place]], place) < (sizes[category], at)
        if rarer < max(count // 2, 1) and has(theirs, category):
            return True
    return not (count and theirs[0])

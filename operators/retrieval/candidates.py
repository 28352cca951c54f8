"""Retrieval: a few hundred items worth scoring, from the rows of the user's latest items."""

from typing import NamedTuple

import numpy as np

from tidemem.operators.likeness import blend, cosine
from tidemem.operators.pruning.communities import community_of
from tidemem.operators.retrieval.contexts import UserContexts
from tidemem.operators.retrieval.tally import Accumulator, add, take_best
from tidemem.schemas.methods import PARTS
from tidemem.schemas.settings import Settings
from tidemem.state.arrays import Ints, Record, Records
from tidemem.state.kernels import kernel, new_record
from tidemem.state.shared.clock import elapsed_at
from tidemem.state.shared.concepts import AXES
from tidemem.state.shared.item_rows import (
    COMMUNITY,
    FAST_PERIODS,
    SLOW_PERIODS,
    Edge,
    ItemRows,
    span_of,
)
from tidemem.state.shared.popular import PopularItems
from tidemem.state.shared.postings import Postings
from tidemem.state.shared.shared import Items
from tidemem.state.vectors import Floats, Steps

READ_ITEMS = 24  # of the user's latest, whose lists are read
SEEDS = 16  # the best of the first hop, whose lists are read too
SHARPNESS = 4  # the power of the cosine by which an item counts as the community's

_BY_LISTS, _BY_SECOND_HOP, _BY_NOTES, _BY_COMMUNITY = 90, 50, 40, 50
_BY_RETURN = 60
_BY_TREND = (20, 20, 10)  # now, lately and ever
_FOLLOWED_LINKS = 2
_LINK_WEIGHT = 0.3  # of its note's
_MOST_READ = 4096  # postings, of words and then of concepts
_NEARNESS = 5.0  # how sharply the learned vectors choose among the items that those reach
_MEMBER_FROM = 0.25
_WORDED_ITEMS = 4
_RARE_UP_TO = 100  # items; a commoner word leads to too many to follow
_MOST = SEEDS + _BY_RETURN + _BY_LISTS + _BY_SECOND_HOP + _BY_NOTES + _BY_COMMUNITY + sum(_BY_TREND)

RETRIEVED = np.dtype(
    [
        ("count", "i4"),
        ("seeds", "i4"),  # how many of the first items are
        ("items", "i4", _MOST),
        ("sums", "f4", _MOST),
    ],
    align=True,
)
_DIRECTION = np.dtype([("exact", "f4", COMMUNITY), ("steps", "i2", COMMUNITY)])
assert AXES == COMMUNITY  # so that one such record serves for both


class Reads(NamedTuple):
    """The parts of the memory that a ranker reads."""

    notes: bool
    keywords: bool
    links: bool
    communities: bool
    collaborative: bool


def reads_of(settings: Settings) -> Reads:
    method = settings.method
    return Reads._make([*(part in method.reads for part in PARTS), method.collaborative])


def retrieve(contexts: UserContexts, shared: Items, reads: Reads) -> Records:
    found, community = np.zeros(len(contexts.users), RETRIEVED), new_record(_DIRECTION)
    _retrieve(contexts, shared, reads, Accumulator.on(shared.scratch.sums), community, found)
    return found


@kernel
def _retrieve(
    contexts: UserContexts,
    shared: Items,
    reads: Reads,
    tally: Accumulator,
    room: Record,
    found: Records,
) -> None:
    taken = shared.scratch.slots
    for row in range(len(found)):
        history, own = contexts.histories[row], found[row]
        had = contexts.own[contexts.own_from[row] : contexts.own_from[row + 1]]
        _mark_own(taken, had, 1)
        elapsed = elapsed_at(shared.clock[0], history["now"])

        count = 0
        for at in range(min(history["count"], READ_ITEMS) * reads.collaborative):
            item, weight = history["items"][at], history["weights"][at]
            count = _add_list(tally, count, item, weight, elapsed, shared.rows)
        _take(tally, count, _BY_LISTS + SEEDS, shared, own)
        _put_seeds_first(own)

        count = 0
        for at in range(own["seeds"]):
            count = _add_list(tally, count, own["items"][at], own["sums"][at], elapsed, shared.rows)
        _take(tally, count, _BY_SECOND_HOP, shared, own)

        count = _add_sharing_words(tally, history, shared) if reads.keywords else 0
        if reads.notes:
            count = _add_by_concepts(
                tally, count, history, contexts.covers[row], shared, reads.links
            )
            _favor_the_near(tally, count, history, shared, room)
        _take(tally, count, _BY_NOTES, shared, own)

        if reads.communities:
            community_of(history, shared.rows.communities, room["exact"])
            _take(
                tally,
                _add_popular(tally, room["exact"], room["steps"], shared.popular),
                _BY_COMMUNITY,
                shared,
                own,
            )
        popular = shared.popular
        for trend, quota in zip((popular.now, popular.lately, popular.ever), _BY_TREND):  # noqa: B905
            _take_first(trend, quota, shared, own)

        _mark_own(taken, had, 0)
        _take(tally, _add_own(tally, had), _BY_RETURN, shared, own)
        _mark(taken, own["items"][: own["count"]], 0)


@kernel
def _mark(marks: Ints, items: Ints, value: int) -> None:
    for item in items:
        marks[item] = value


@kernel
def _mark_own(marks: Ints, owns: Records, value: int) -> None:
    for own in owns:
        marks[own["item"]] = value


@kernel
def _add_own(tally: Accumulator, owns: Records) -> int:
    count = 0
    for own in owns:
        if not own["is_barred"]:
            worth = own["share"] + 0.01 * (own["choices"] + own["interest"])
            count = add(tally.sums, tally.reached, count, own["item"], worth)
    return count


@kernel
def _take(tally: Accumulator, count: int, quota: int, shared: Items, own: Record) -> None:
    first, taken = own["count"], shared.scratch.slots
    items, sums = own["items"][first : first + quota], own["sums"][first:]
    added = take_best(tally, count, taken, shared.metadata.withdrawn, items, sums)
    _mark(taken, items[:added], 2)
    own["count"] += added


@kernel
def _take_first(items: Ints, quota: int, shared: Items, own: Record) -> None:
    """Take the first few items that the user may be offered, unless they are taken already."""
    taken = shared.scratch.slots
    for item in items:
        if not quota:
            break
        if taken[item] != 1 and not shared.metadata.withdrawn[item]:
            quota -= 1
            if not taken[item]:
                own["items"][own["count"]], taken[item] = item, 2
                own["count"] += 1


@kernel
def _put_seeds_first(own: Record) -> None:
    """Move the best items to the front, and turn their sums into shares."""
    items, sums, own["seeds"] = own["items"], own["sums"], min(own["count"], SEEDS)
    for place in range(own["seeds"]):
        best = place
        for at in range(place, own["count"]):
            best = at if sums[at] > sums[best] else best
        items[place], items[best] = items[best], items[place]
        sums[place], sums[best] = sums[best], sums[place]
    total = sums[: own["seeds"]].sum()
    for place in range(own["seeds"]):
        sums[place] /= total


@kernel
def _add_list(
    tally: Accumulator, count: int, item: int, weight: float, elapsed: float, rows: ItemRows
) -> int:
    counters, (first, end) = rows.counters[item], span_of(rows, item)
    listed, edge_weights = rows.neighbors[first:end], rows.edge_weights[first:end]
    age, share = max(elapsed - counters["base"], 0.0), weight / np.sqrt(1 + counters["ever"])
    fast, slow = np.exp(-age / FAST_PERIODS), np.exp(-age / SLOW_PERIODS)
    for at in range(len(listed)):
        worth = 0.3 * edge_weights[at, Edge.WEIGHT] + 0.15 * edge_weights[at, Edge.CLOSE]
        worth += 0.15 * edge_weights[at, Edge.NEXT]
        worth += fast * edge_weights[at, Edge.FAST] + 0.3 * slow * edge_weights[at, Edge.SLOW]
        count = add(tally.sums, tally.reached, count, listed[at], share * worth)
    return count


@kernel
def _add_sharing_words(tally: Accumulator, history: Record, shared: Items) -> int:
    """Add the items that share a rare word, such as a product line, which an embedding blurs."""
    words, count = shared.words, 0
    for at in range(min(history["count"], _WORDED_ITEMS)):
        for word in words.of_item[history["items"][at]]:
            if word and _size(words.items_with, word) <= _RARE_UP_TO:
                weight = history["weights"][at] * words.weights[word] / 300
                count = _add_postings(tally, count, words.items_with, word, weight, 0)
    return count


@kernel
def _add_by_concepts(
    tally: Accumulator,
    count: int,
    history: Record,
    cover: Record,
    shared: Items,
    follows_links: bool,
) -> int:
    """Add the items of the concepts of the user's notes and latest items, and of their links."""
    concepts, postings = shared.concepts, shared.concepts.items_with
    draw = int(np.int64(shared.metadata.hashes[history["items"][0]] >> np.uint64(1)))
    for at in range(min(history["count"], _WORDED_ITEMS)):
        for concept in concepts.of_item[history["items"][at]]:
            if concept and _size(postings, concept) <= _RARE_UP_TO:
                weight = history["weights"][at] * concepts.rarities[concept] ** 2 / 300
                count = _add_postings(tally, count, postings, concept, weight, 0)
    for note in cover["chosen"][: cover["count"]]:
        if not note["is_against"]:
            weight = np.sqrt(note["weight"]) * note["surprise"] / 30
            count = _add_postings(tally, count, postings, note["concept"], weight, draw)
            for link in concepts.links[note["concept"], : _FOLLOWED_LINKS * follows_links]:
                count = _add_postings(tally, count, postings, link, weight * _LINK_WEIGHT, draw)
    return count


@kernel
def _favor_the_near(
    tally: Accumulator, count: int, history: Record, shared: Items, room: Record
) -> None:
    vectors, latest = shared.concepts.vectors, history["items"][: min(history["count"], READ_ITEMS)]
    blend(vectors, latest, history["weights"], room["exact"], room["steps"])
    for item in tally.reached[:count]:
        tally.sums[item] *= np.exp(np.float32(_NEARNESS) * cosine(vectors, item, room["steps"]))


@kernel
def _size(postings: Postings, term: int) -> int:
    return int(postings.starts[term + 1] - postings.starts[term])


@kernel
def _add_postings(
    tally: Accumulator, count: int, postings: Postings, term: int, weight: float, draw: int
) -> int:
    """Add a term's items or, if it has many, a run of them that the draw places."""
    first, size = postings.starts[term], _size(postings, term)
    if size > _RARE_UP_TO:
        first, size = first + draw % (size - _RARE_UP_TO + 1), _RARE_UP_TO
    for item in postings.items[first : first + size * (count < _MOST_READ)]:
        count = add(tally.sums, tally.reached, count, item, weight)
    return count


@kernel
def _add_popular(tally: Accumulator, community: Floats, steps: Steps, popular: PopularItems) -> int:
    for axis in range(COMMUNITY):
        steps[axis] = np.int16(community[axis] * 2048)
    count = 0
    for at in range(len(popular.lately)):
        total = np.int32(0)
        for axis in range(COMMUNITY):
            total = np.int32(
                total + np.int32(steps[axis]) * np.int32(popular.communities[at, axis])
            )
        tally.values[count], tally.reached[count] = total / 2048**2, at
        count += int(total > _MEMBER_FROM * 2048**2)
    for at in range(count):
        place = tally.reached[at]
        item = tally.reached[at] = popular.lately[place]
        tally.sums[item] = tally.values[at] ** SHARPNESS * popular.log_counts[place]
    return count

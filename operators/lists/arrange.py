"""Filling a list's places in turn, each with the best item that its rules still allow."""

from typing import NamedTuple

import numpy as np

from tidemem.operators.lists.filters import Mask
from tidemem.state.arrays import Ints
from tidemem.state.kernels import kernel
from tidemem.state.shared.catalogue import ItemMetadata
from tidemem.state.vectors import Floats

EMPTY = -1
# In standard deviations of the scores. Two levels of score are at least 2 apart, so twins do not
# give way to items that have nothing for them.
MOST_FOR_TWINS = 1.5

# Two items are twins by how far their cosine is above the usual one among the best candidates.
_TWINS_FROM, _TWINS_AT = 0.2, 0.32  # in part, and wholly
_FREE_TWINS, _TWIN_WEIGHT = 1.5, 0.1
_NEAR_PLACES, _USUAL_AMONG = 10, 64
_OVER_SHARE = 1e6  # so a repeat past its share is shown only if nothing else is left


class Choices(NamedTuple):
    """A row for each item that may be placed."""

    items: Ints
    scores: Floats
    order: Ints  # the rows, the best first
    is_repeat: Mask
    is_taken: Mask
    groups: Ints  # row r's are `groups[group_starts[r] : group_starts[r + 1]]`
    group_starts: Ints


class Constraints(NamedTuple):
    caps: Ints  # by group, for each page
    page_size: int
    page_start: int  # a place at which a page begins
    repeat_share: float
    spread: float  # in the unit of the scores
    leading: int  # rows, the best of which show how alike the candidates usually are


def arrange(places: Ints, choices: Choices, limits: Constraints, metadata: ItemMetadata) -> None:
    """Give a row to each place that is `EMPTY`, where one fits."""
    total = np.zeros(metadata.texts.codes.shape[1], np.float32)
    _arrange(places, choices, limits, metadata, limits.caps.copy(), total)


@kernel
def _arrange(
    places: Ints,
    choices: Choices,
    limits: Constraints,
    metadata: ItemMetadata,
    room: Ints,
    total: Floats,
) -> None:
    size, usual = limits.page_size, _usual_cosine(choices, limits.leading, metadata, total)
    block = min(size, _NEAR_PLACES)
    most_repeats = np.ceil(limits.repeat_share * block - 1e-6)
    for place in range(len(places)):
        if not place or (place - limits.page_start) % size == 0:
            for group in range(len(room)):
                room[group] = limits.caps[group]
            for pinned in places[place : place + size - (place - limits.page_start) % size]:
                _use(pinned, choices, room)
        if places[place] != EMPTY:
            continue
        repeats = 0
        for row in places[place - place % block : place - place % block + block]:
            repeats += row != EMPTY and choices.is_repeat[row]
        near, best = places[max(place - _NEAR_PLACES + 1, 0) : place], -np.inf
        for row in choices.order:
            if choices.scores[row] <= best:
                break
            if choices.is_taken[row] or not _fits(row, choices, room):
                continue
            worth = choices.scores[row] - limits.spread * _crowding(
                row, near, choices.items, usual, metadata
            )
            worth -= _OVER_SHARE * (choices.is_repeat[row] and repeats >= most_repeats)
            if worth > best:
                best, places[place] = worth, row
        if places[place] != EMPTY:
            choices.is_taken[places[place]] = True
            _use(places[place], choices, room)


@kernel
def _fits(row: int, choices: Choices, room: Ints) -> bool:
    fits = True
    for group in choices.groups[choices.group_starts[row] : choices.group_starts[row + 1]]:
        fits &= room[group] > 0
    return fits


@kernel
def _use(row: int, choices: Choices, room: Ints) -> None:
    if row != EMPTY:
        for group in choices.groups[choices.group_starts[row] : choices.group_starts[row + 1]]:
            room[group] -= 1


@kernel
def _crowding(row: int, near: Ints, items: Ints, usual: float, metadata: ItemMetadata) -> float:
    """Return the fall in a row's score, which grows with the square of its twins before it."""
    item, twins = items[row], 0.0
    if not metadata.described[item]:
        return 0.0
    codes, scales = metadata.texts
    for other in near:
        if other != EMPTY and metadata.described[items[other]]:
            ours, theirs, total = codes[item], codes[items[other]], np.int32(0)
            for axis in range(len(ours)):
                total = np.int32(total + np.int32(ours[axis]) * np.int32(theirs[axis]))
            above = total * scales[item] * scales[items[other]] - usual
            twins += min(max(above - _TWINS_FROM, 0.0) / (_TWINS_AT - _TWINS_FROM), 1.0)
    fall = _TWIN_WEIGHT * max(twins - _FREE_TWINS, 0.0) ** 2
    return float(min(fall, MOST_FOR_TWINS))


@kernel
def _usual_cosine(choices: Choices, leading: int, metadata: ItemMetadata, total: Floats) -> float:
    """Return the mean cosine between the texts of two of the best candidates."""
    count, squares = 0, 0.0
    for row in choices.order:
        item = choices.items[row]
        if row < leading and count < _USUAL_AMONG and metadata.described[item]:
            count, codes, scale = count + 1, metadata.texts.codes[item], metadata.texts.scales[item]
            for axis in range(len(total)):
                total[axis] += np.float32(codes[axis]) * scale
    for value in total:
        squares += value * value
    return float((squares - count) / max(count * (count - 1), 1))

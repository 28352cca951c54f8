"""Matching notes by their words. An embedding blurs the rare word that names a product line."""

from typing import NamedTuple

import numpy as np
from numba import njit

from tidemem.state.adjacency import Edges
from tidemem.state.arrays import Ints
from tidemem.state.keywords import Keywords
from tidemem.state.vectors import Floats

_RARE_UP_TO = 150  # items; a commoner word leads to too many to follow


class Words(NamedTuple):
    """`Keywords`, as compiled code takes it."""

    of_item: Ints
    items_with: Edges
    items: int


def words_in(keywords: Keywords) -> Words:
    return Words(keywords.of_item, keywords.items_with.edges, keywords.items)


@njit(cache=True, inline="always")
def _rarity(words: Words, word: int) -> float:
    count = words.items_with.size[word]
    return float(np.log(1 + words.items / count)) if count else 0.0


@njit(cache=True)
def _by_word(words: Words, notes: Ints) -> tuple[Ints, Floats]:
    """Each word's slot, and by slot its share of each note's unit vector of rarities."""
    slots = np.zeros(len(words.items_with.size), np.int32)
    shares = np.zeros((notes.size + 1, len(notes)), np.float32)
    used = 0
    for note in range(len(notes)):
        length = 1e-12
        for word in notes[note]:
            length += _rarity(words, word) ** 2
        for word in notes[note]:
            if word and not slots[word]:
                used += 1
                slots[word] = used
            shares[slots[word], note] = _rarity(words, word) / np.sqrt(length)
    return slots, shares


@njit(cache=True)
def cosines(words: Words, notes: Ints, items: Ints) -> Floats:
    """For each item, the cosine of its words to each row of `notes`, weighted by rarity."""
    slots, shares = _by_word(words, notes)
    found = np.zeros((len(items), len(notes)), np.float32)
    for at in range(len(items)):
        length = 1e-12
        for word in words.of_item[items[at]]:
            if not word:
                break
            rarity = _rarity(words, word)
            length += rarity**2
            if slots[word]:
                for note in range(len(notes)):
                    found[at, note] += rarity * shares[slots[word], note]
        for note in range(len(notes)):
            found[at, note] /= np.sqrt(length)
    return found


@njit(cache=True)
def sharing_rare_words(words: Words, notes: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Each item once for every rare word that it shares with a note, and what that is worth."""
    slots, shares = _by_word(words, notes)
    start, size, targets, _ = words.items_with
    items = np.empty(notes.size * _RARE_UP_TO, np.int32)
    worth = np.empty(len(items), np.float32)
    count = 0
    for word in notes.ravel():
        if slots[word] and size[word] <= _RARE_UP_TO:
            end = count + size[word]
            items[count:end] = targets[start[word] : start[word] + size[word]]
            worth[count:end] = _rarity(words, int(word)) * (shares[slots[word]] * weights).sum()
            slots[word], count = 0, end
    return items[:count], worth[:count]

"""The facets and phrases that several items share, and how much each phrase looks like one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.operators.concepts.sample import Sample
from tidemem.state.arrays import Hashes
from tidemem.state.shared.phrases import KEY_BASE, LONGEST_PHRASE, WORDS, written

MOST_CONCEPTS = 24_000  # so that a round's row fits in one Kafka message

_FEWEST_ITEMS = 3
_CONTEXT = (-2, -1, 0, 1, 2, 3, 4)  # places from a phrase's first word

Shares = NDArray[np.float64]


class Vocabulary(NamedTuple):
    """The candidate concepts, with statistics that tell a whole phrase from a fragment.

    The arrays are in the order of `keys`. The shares are of a phrase's occurrences.
    """

    keys: Hashes
    is_facet: NDArray[np.bool_]
    lengths: NDArray[np.int64]  # in words
    places: NDArray[np.int64]  # of an occurrence, among all items' words
    opens: Shares  # after a break or a function word
    closes: Shares  # before one
    extended: Shares  # beside the one word that it is most often beside
    in_title: Shares
    cohesion: Shares  # its occurrences over those of its rarest word
    counts: NDArray[np.int64]
    contexts: NDArray[np.int64]  # how many different runs of words it stands in


def vocabulary_of(sample: Sample) -> Vocabulary:
    words = np.pad(sample.texts, ((0, 0), (0, 1))).ravel().astype(np.uint64)
    keys, firsts, lengths = _occurrences(words)
    order = np.argsort(keys, kind="stable")
    keys, firsts, lengths = keys[order], firsts[order], lengths[order]
    is_new_key = np.concatenate(([True], keys[1:] != keys[:-1]))[: len(keys)]
    is_new_item = is_new_key | (np.diff(firsts // (WORDS + 1), prepend=-1) != 0)
    phrases, group = keys[is_new_key], np.cumsum(is_new_key) - 1
    spread = np.bincount(group, is_new_item)

    facets, facet_sizes = np.unique(sample.facets[sample.facets > 0], return_counts=True)
    shared = np.concatenate((facets[facet_sizes > 1], phrases[spread >= _FEWEST_ITEMS]))
    sizes = np.concatenate((2 * facet_sizes[facet_sizes > 1], spread[spread >= _FEWEST_ITEMS]))
    distinct, first = np.unique(shared, return_index=True)
    kept = np.sort(distinct[np.argsort(-sizes[first], kind="stable")[:MOST_CONCEPTS]])

    word_counts = np.zeros(len(words))
    word_counts[firsts[lengths == 1]] = np.bincount(group)[group[lengths == 1]]
    is_kept = np.isin(phrases, kept)[group]
    firsts, lengths, concepts = firsts[is_kept], lengths[is_kept], kept.searchsorted(keys[is_kept])
    counts = np.bincount(concepts, minlength=len(kept))
    before, after = words[firsts - 1], words[firsts + lengths]

    def share(holds: NDArray[np.generic]) -> Shares:
        return np.asarray(np.bincount(concepts, holds, len(kept)) / np.maximum(counts, 1))

    def of_first(values: NDArray[np.int64]) -> NDArray[np.int64]:
        found = np.zeros(len(kept), np.int64)
        found[concepts[::-1]] = values[::-1]
        return found

    commonest = np.maximum(*(_commonest(concepts, side, len(kept)) for side in (before, after)))
    title_ends = (sample.texts == 0).argmax(axis=1)
    rarest = np.minimum(word_counts[firsts], word_counts[firsts + lengths - 1])
    return Vocabulary(
        kept,
        np.isin(kept, facets),
        of_first(lengths),
        of_first(firsts),
        share(before % 2 == 0),
        share(after % 2 == 0),
        commonest / np.maximum(counts, 1),
        share(firsts % (WORDS + 1) < title_ends[firsts // (WORDS + 1)]),
        share(counts[concepts] / rarest),
        counts,
        _contexts(concepts, firsts, words, len(kept)),
    )


def name_of(concept: int, vocabulary: Vocabulary, sample: Sample) -> str:
    """Return a facet's own name, or a phrase as an item writes it."""
    if vocabulary.is_facet[concept]:
        return sample.facet_names[int(vocabulary.keys[concept])]
    item, first = divmod(int(vocabulary.places[concept]), WORDS + 1)
    return written(sample.items[item], first, int(vocabulary.lengths[concept]))


def _occurrences(words: Hashes) -> tuple[Hashes, NDArray[np.int64], NDArray[np.int64]]:
    """Return the key, first place and length of each run of words that could be a phrase."""
    firsts, found = np.flatnonzero(words % 2), []
    keys = np.zeros(len(firsts), np.uint64)
    for length in range(1, LONGEST_PHRASE + 1):
        last = words[firsts + length - 1]
        firsts, keys, last = firsts[last > 0], keys[last > 0], last[last > 0]
        keys = keys * KEY_BASE + last
        ends = last % 2 == 1
        found.append((keys[ends], firsts[ends], np.full(ends.sum(), length)))
    keys, firsts, lengths = map(np.concatenate, zip(*found, strict=True))
    return keys, firsts, lengths


def _contexts(
    concepts: NDArray[np.int64], firsts: NDArray[np.int64], words: Hashes, count: int
) -> NDArray[np.int64]:
    keys = concepts.astype(np.uint64)
    for offset in _CONTEXT:
        keys = keys * KEY_BASE + words.take(firsts + offset, mode="wrap")
    return np.bincount(concepts[np.unique(keys, return_index=True)[1]], minlength=count)


def _commonest(concepts: NDArray[np.int64], words: Hashes, count: int) -> NDArray[np.int64]:
    """Return how often each concept has its most frequent word on one side."""
    is_word = words % 2 == 1
    pairs, times = np.unique(
        concepts[is_word] << 32 | words[is_word].astype(np.int64), return_counts=True
    )
    most = np.zeros(count, np.int64)
    np.maximum.at(most, pairs >> 32, times)
    return most

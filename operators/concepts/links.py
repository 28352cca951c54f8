"""Linking each taste to those nearest to it in the learned space, by FAISS."""

import faiss
import numpy as np

from tidemem.state.arrays import Ints
from tidemem.state.kernels import kernel
from tidemem.state.shared.concepts import AXES, LINKS
from tidemem.state.shared.postings import Postings
from tidemem.state.vectors import Floats, unit

_SEARCHED = 24
_LINKED_FROM = 4  # items; a smaller concept lies where chance has put it
_LEAST_COSINE = 0.3
_SAME_FROM = 0.7  # of a concept's items; another that has so many of them only restates it


def links_among(of_item: Ints, strengths: Floats, item_vectors: Floats) -> tuple[Ints, Floats]:
    """Return each concept's links and their cosines. A concept lies at the mean of its items."""
    count = len(strengths)
    links, cosines = np.zeros((count, LINKS), np.int32), np.zeros((count, LINKS), np.float32)
    tastes = np.flatnonzero(strengths).astype(np.int32) + 1
    postings = Postings.of(of_item, np.arange(len(of_item), dtype=np.int32), count + 1)
    is_large = postings.sizes()[tastes] >= min(len(of_item) // 50, _LINKED_FROM)
    if is_large.any():
        sums = np.zeros((len(tastes), AXES), np.float32)
        _sum(tastes, postings, item_vectors - item_vectors.mean(axis=0), sums)
        places, searched = unit(sums), min(_SEARCHED, int(is_large.sum()))
        near, found = faiss.knn(places, places[is_large], searched, faiss.METRIC_INNER_PRODUCT)
        marks = np.zeros(len(of_item), np.int32)
        _keep_distinct(tastes, tastes[is_large][found], near, postings, marks, links, cosines)
    return links, cosines


@kernel
def _sum(concepts: Ints, postings: Postings, vectors: Floats, sums: Floats) -> None:
    for at, concept in enumerate(concepts):
        for item in postings.items[postings.starts[concept] : postings.starts[concept + 1]]:
            for axis in range(AXES):
                sums[at, axis] += vectors[item, axis]


@kernel
def _keep_distinct(
    concepts: Ints,
    found: Ints,
    near: Floats,
    postings: Postings,
    marks: Ints,
    links: Ints,
    cosines: Floats,
) -> None:
    """Keep each link that brings items which the concept and its nearer links do not have."""
    starts, items = postings
    for at, concept in enumerate(concepts):
        kept = 0
        for item in items[starts[concept] : starts[concept + 1]]:
            marks[item] = concept
        for other, cosine in zip(found[at], near[at]):  # noqa: B905
            theirs, known = items[starts[other] : starts[other + 1]], 0
            if kept == LINKS or cosine < _LEAST_COSINE:
                break
            for item in theirs:
                known += marks[item] == concept
            if known < _SAME_FROM * len(theirs):
                links[concept - 1, kept], cosines[concept - 1, kept] = other, cosine
                kept += 1
                for item in theirs:
                    marks[item] = concept

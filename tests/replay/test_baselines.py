"""Each baseline against its definition, computed densely."""

from dataclasses import replace

import numpy as np
import pytest
from builders import DAY, START, event, shelf, tasteful_log
from fakes import WordEncoder
from hypothesis import given
from hypothesis import strategies as st

from tidemem.inference.encoder import item_vectors
from tidemem.operators.ranking.pool import top_k
from tidemem.replay.evaluation.baselines import SCORERS
from tidemem.replay.evaluation.options import Candidates
from tidemem.replay.evaluation.past import Past
from tidemem.replay.evaluation.protocols import Target
from tidemem.replay.evaluation.systems import rank_of
from tidemem.schemas.parsing import parse_interaction, parse_item

EVENTS = sorted(map(parse_interaction, tasteful_log(days=60)), key=lambda e: e.timestamp)
ITEMS = [parse_item(item) for item in shelf(each=10)]
NUMBERS = {item.item_id: number for number, item in enumerate(ITEMS)}
NOW = START + 60.0 * DAY


@pytest.fixture(scope="module")
def past():
    past = Past(ITEMS, item_vectors(ITEMS, WordEncoder()), WordEncoder.dimension)
    past.learn(EVENTS)
    return past


def case_of(past, mode="full", seed=0):
    target = Target(parse_interaction(event("u0", "yoga0", 60)), NOW)
    return past.case(target, Candidates.parse(mode), seed)


def test_scores_follow_the_definitions(past):
    had, lately, faded = np.zeros((3, 40, len(ITEMS)))
    for e in EVENTS:
        had[int(e.user_id[1:]), NUMBERS[e.item_id]] += 1
        lately[int(e.user_id[1:]), NUMBERS[e.item_id]] += e.timestamp >= NOW - 30 * DAY
        faded[int(e.user_id[1:]), NUMBERS[e.item_id]] += 2 ** ((e.timestamp - NOW) / (90 * DAY))
    assert had.max() > 1  # revisits count for popularity, but not for cosines
    users = (had > 0) / np.sqrt(np.maximum((had > 0).sum(axis=0), 1))
    vectors = past.catalogue.vectors(range(len(ITEMS)))
    together, alike = users.T @ users, vectors @ vectors.T
    own = list(dict.fromkeys(NUMBERS[e.item_id] for e in reversed(EVENTS) if e.user_id == "u0"))
    weights = np.array([1, 0.7, 0.49])
    expected = {
        "popularity": had.sum(axis=0),
        "trending": lately.sum(axis=0),
        "item-knn": together[own].sum(axis=0),
        "recent": weights @ alike[own[:3]],
        "star": weights @ (alike + together)[own[:3]] / 2,
        "buy-again": faded[0],
    }
    for name, scores in expected.items():
        assert SCORERS[name]([case_of(past)], past)[0] == pytest.approx(scores, abs=0.002), name
    others = np.flatnonzero(had[0] == 0)
    ranked = others[SCORERS["buy-again"]([case_of(past)], past)[0][others].argsort()]
    assert (np.diff(expected["trending"][ranked]) >= 0).all()


@pytest.mark.parametrize("mode", ["uniform:9", "popular:9"])
def test_negatives_are_distinct_new_to_the_user_and_seeded(past, mode):
    case = case_of(past, mode)
    assert len(set(case.candidates)) == 10
    assert case.item in case.candidates
    assert not set(case.candidates) & set(case.history)
    assert np.array_equal(case.candidates, case_of(past, mode).candidates)
    assert not np.array_equal(case.candidates, case_of(past, mode, seed=1).candidates)


@pytest.mark.parametrize("seed", range(5))
def test_popular_negatives_skip_no_item_between_them_and_the_target_in_count(past, seed):
    case, counts = case_of(past, "popular:20", seed), past.counts()
    offered, rest = counts[case.candidates], np.delete(counts, [*case.candidates, *case.history])
    assert not ((offered.min() < rest) & (rest < offered.max())).any()


@given(st.lists(st.integers(0, 3), min_size=60, max_size=60), st.integers(0, 2**64 - 1))
def test_a_baseline_is_ranked_exactly_as_the_pipeline_ranks(past, scores, salt):
    case, hashes, scores = (
        replace(case_of(past), tie_salt=salt),
        past.catalogue.hashes,
        np.array(scores),
    )
    offered = np.delete(np.arange(60), case.history)
    listed = offered[top_k(scores[offered], hashes[offered], salt, 100)].tolist()
    assert rank_of(case, scores, hashes) == listed.index(case.item) + 1

from math import exp

import numpy as np
import pytest
from builders import Driver, event
from hypothesis import given
from hypothesis import strategies as st

from tidemem.operators.explain.explanation import explain
from tidemem.operators.pruning.rules import compiled, prune, score
from tidemem.schemas.rules import Rules, load_rules


# The published formulas, written out a second way.
def books(w, d, c, o, s, user):
    social = (1.8 * (1.5 if s > 0.5 else 1)) if c > 3 else 1
    fading = exp(-0.004 * d) if d > 180 else 1
    return w * (2.5 if o > 0.6 else 1) * social * fading * (1 + (0.8 if user else 1.2) * s)


def goodreads(w, d, c, o, s, user):
    social = (2 * (1 + 1.5 * s) if c > 10 else 1 + s) * (0.7 * 1.5 if c > 15 else 1)
    return w * social * (3 if o > 0.8 else 1) * (exp(-0.002 * d) if d > 365 else 1)


def movietv(w, d, c, o, s, user):
    recency = exp(-(0.025 if d > 180 else 0.018 if d > 60 else 0) * d) * (0.3 if d > 365 else 1)
    social, bonus, memory = (2.5, 1, 1 + 1.8 * s) if c >= 3 else (1, 2.8 * o, 1 + 1.5 * s)
    return (w * social * recency + bonus) * memory * (1.5 if o > 0.6 else 1)


def yelp(w, d, c, o, s, user):
    overlap = 4.5 if o > 0.85 else 3.5 if o > 0.7 else 0.2 if o < 0.4 else 1
    fading = (exp(-0.028 * d) if d > 90 else 1) * (0.5 if d > 180 else 1)
    return w * overlap * (1 + (2.2 if o > 0.7 else 1) * s) * (2 if c >= 2 else 0.5) * fading


@pytest.mark.parametrize("formula", [books, goodreads, movietv, yelp])
def test_domain_rules_match_their_published_formulas(formula):
    rng = np.random.default_rng(0)
    rows = rng.integers((1, 0, 0, 0, 0), (21, 15, 20, 21, 21), (2000, 5)) * (1, 600, 20, 1, 1) / 20
    is_user = rng.random(2000) < 0.5
    expected = [formula(*row, user) for row, user in zip(rows, is_user, strict=True)]
    rules = compiled(load_rules(formula.__name__)).rules
    found = [score(row, user, rules, 1.0) for row, user in zip(rows, is_user, strict=True)]
    assert found == pytest.approx(expected, rel=1e-9, abs=0)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), max_size=40))
def test_pruning_meets_both_minimums_then_fills_by_score(neighbors):
    users = sorted((w for w, user in neighbors if user), reverse=True)
    items = sorted((w for w, user in neighbors if not user), reverse=True)
    reserved = users[:4] + items[:6]
    filled = reserved + sorted(users[4:] + items[6:], reverse=True)[: 16 - len(reserved)]
    scores, order = np.array(items[::-1] + users, float), np.zeros(len(neighbors), np.int32)
    kept = order[: prune(scores, len(items), compiled(Rules("plain", ())), order)]
    assert scores[kept].tolist() == sorted(filled, reverse=True)
    assert (kept >= len(items)).sum() >= len(users[:4])
    assert (kept < len(items)).sum() >= len(items[:6])


def test_all_five_features_are_computed_from_the_data():
    pipeline = Driver(
        [
            {"item_id": "green", "title": "green tea", "categories": ["Drinks", "Tea"]},
            {"item_id": "mocha", "title": "mocha", "categories": ["Drinks", "Coffee"]},
            {"item_id": "pump", "title": "pump", "categories": ["Bikes"]},
        ]
    )
    pipeline.send(event("twin", "green", 1), event("twin", "mocha", 2), event("twin", "green", 3))
    pipeline.send(event("rider", "green", 5), event("rider", "pump", 9))
    pipeline.send(event("ann", "green", 10), event("ann", "mocha", 14))
    kept = {n.id: n.features for n in explain("ann", 1, pipeline.view, pipeline.settings).neighbors}

    def column(name):
        return [kept[id_][name] for id_ in ("mocha", "green", "twin", "rider")]

    assert len(kept) == 4
    assert column("edge_weight") == [1, 0.5, 1, 0.5]
    assert column("recency_days") == [0, 4, 11, 5]
    assert column("co_interactions") == [1, 2, 2, 1]
    assert column("metadata_overlap") == pytest.approx([2 / 3, 2 / 3, 1, 2 / 4])
    _, _, twin, rider = column("memory_similarity")
    assert 1 > twin > rider > 0.2

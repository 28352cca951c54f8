from math import log2

import pytest

from tidemem.replay.evaluation.metrics import summarize


def test_metrics_agree_with_a_worked_example():
    found = summarize({"s": [1, 3, 4, 10, 11, None]}, list("abcdef"), seed=0)["s"]
    del found["ci95"]
    assert found == pytest.approx(
        {
            "hr@1": 1 / 6,
            "hr@3": 2 / 6,
            "hr@5": 3 / 6,
            "hr@10": 4 / 6,
            "ndcg@3": 1.5 / 6,
            "ndcg@5": (1.5 + 1 / log2(5)) / 6,
            "ndcg@10": (1.5 + 1 / log2(5) + 1 / log2(11)) / 6,
        }
    )


def test_the_interval_of_independent_users_is_the_binomial_one():
    found = summarize({"s": [1, None] * 200}, [str(n) for n in range(400)], seed=0)
    assert found["s"]["ci95"]["hr@1"] == pytest.approx([0.451, 0.549], abs=0.008)


def test_one_users_events_are_resampled_together():
    found = summarize({"s": [1, None] * 200}, ["ann", "bob"] * 200, seed=0)
    assert found["s"]["ci95"]["hr@1"] == [0, 1]


def test_no_hit_among_a_few_users_is_not_certain():
    found = summarize({"s": [None] * 30}, [str(n) for n in range(30)], seed=0)
    assert found["s"]["ci95"]["hr@10"] == pytest.approx([0, 1 - 0.025 ** (1 / 30)], abs=0.012)

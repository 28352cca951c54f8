"""Small shops whose right recommendations are known."""

import csv
import json
from collections import Counter
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"


@pytest.fixture
def shop(tidemem, tmp_path):
    def replayed(name, *flags):
        files = (CASES / name / "log.csv", "--items", CASES / name / "items.csv")
        code, out, _ = tidemem("replay", *files, *flags, "--out", tmp_path / name, "--json")
        assert code == 0

        def recommend(user, *more):
            answer = json.loads(tidemem("recommend", tmp_path / name, user, *more, "--json")[1])
            return [item["item_id"] for item in answer["items"]]

        recommend.results = json.loads(out)
        return recommend

    return replayed


def log_of(name):
    with (CASES / name / "log.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_new_user_gets_the_best_sellers(shop):
    sales = Counter(row["item_id"] for row in log_of("new-user"))
    assert {item for item, _ in sales.most_common(3)} <= set(shop("new-user")("nobody"))


def topics(items):
    return Counter(item.partition("-")[0] for item in items)


def test_ratings_decide_which_way_a_list_turns(shop):
    recommend = shop("dislikes")
    assert topics(recommend("hates-coffee")[:5]) == {"camping": 5}
    assert topics(recommend("loves-coffee")[:5]) == {"coffee": 5}
    for user in sorted({row["user_id"] for row in log_of("dislikes")})[::6]:
        assert "dud" not in recommend(user)[:5]
    assert {"liked", "disliked"} <= {s["label"] for s in recommend.results["slices"]["feedback"]}


def test_a_refund_adds_no_interest(shop):
    recommend = shop("refunds")
    assert topics(recommend("returner"))["coffee"] <= topics(recommend("keeper"))["coffee"]


def test_staples_are_offered_again_and_a_replay_says_that_it_left_them_out(shop):
    recommend = shop("repeats")
    had = Counter(row["item_id"] for row in log_of("repeats") if row["user_id"] == "u0")
    assert {item for item, _ in had.most_common(2)} == set(recommend("u0")[:2])
    assert any("Most events were left out" in words for words in recommend.results["warnings"])


def test_repeats_are_scored_on_request_beside_buy_again(shop):
    results = shop("repeats", "--score-repeats").results
    assert results["unscored"]["repeat"] == 0
    hits = {name: found["hr@3"] for name, found in results["systems"].items()}
    assert min(hits["tidemem"], hits["buy-again"]) > 0.7 > hits["popularity"]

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

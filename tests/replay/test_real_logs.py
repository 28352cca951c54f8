"""Public logs, against values computed independently of this code."""

import json

import duckdb
import pytest

pytestmark = pytest.mark.slow

PUBLISHED = {
    "2014": (
        "amazon-2014/reviews_Musical_Instruments.json",
        "amazon-2014/meta_Musical_Instruments.json",
    ),
    "2018": ("amazon-2018/Gift_Cards_5.json.gz", "amazon-2018/meta_Gift_Cards.json.gz"),
    "2023": ("amazon-2023/Gift_Cards.jsonl", "amazon-2023/meta_Gift_Cards.jsonl.gz"),
    "yelp": (
        "yelp/yelp_academic_dataset_review.json.gz",
        "yelp/yelp_academic_dataset_business.json.gz",
    ),
}


def published(real_data, name):
    log, items = (real_data / "publisher-formats" / file for file in PUBLISHED[name])
    return log, "--items", items


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("2014", {"events": 100, "items_with_metadata": 1}),
        ("2018", {"events": 2969, "duplicates": 3, "users": 458, "items_with_metadata": 148}),
        ("2023", {"events": 10}),
        ("yelp", {"events": 4164, "users": 1618, "items_with_metadata": 432}),
    ],
)
def test_publishers_files_are_read_whole(tidemem, real_data, name, expected):
    _, out, err = tidemem("validate", *published(real_data, name), "--json")
    assert (expected | {"rejected": 0}).items() <= json.loads(out).items()
    warnings = [line for line in err.splitlines() if "warning" in line and "price" not in line]
    assert bool(warnings) == (name == "2014")


@pytest.mark.parametrize("name", ["2018", "yelp"])
def test_publishers_files_replay_with_the_real_encoder(tidemem, real_data, tmp_path, name):
    code, out, _ = tidemem(
        "replay", *published(real_data, name), "--out", tmp_path / "run", "--json"
    )
    results = json.loads(out)
    assert code == 0
    chance = 10 / results["dataset"]["items"]
    assert results["systems"]["tidemem"]["ci95"]["hr@10"][0] > 2 * chance


@pytest.mark.parametrize(
    ("log", "flags", "scored", "hit_rates"),
    [
        ("beauty-2014", [], 34_189, {"popularity": 0.0104, "trending": 0.055, "item-knn": 0.0858}),
        ("yelp-2019", [], 58_721, {"popularity": 0.0089, "trending": 0.0113, "item-knn": 0.0316}),
        ("beauty-2014", ["--protocol", "loo"], 22_363, {"popularity": 0.0169}),
        (
            "yelp-2019",
            ["--protocol", "loo", "--candidates", "uniform:99"],
            28_404,
            {"popularity": 0.347},
        ),
    ],
)
def test_baselines_land_on_the_independent_values(
    tidemem, real_data, log, flags, scored, hit_rates
):
    files = (real_data / log / "interactions.parquet", "--items", real_data / log / "items.parquet")
    _, out, _ = tidemem("replay", *files, *flags, "--systems", ",".join(hit_rates), "--json")
    results = json.loads(out)
    assert results["scored"] == scored
    found = {name: metrics["hr@10"] for name, metrics in results["systems"].items()}
    assert found == pytest.approx(hit_rates, rel=0.05)


def slice_of(real_data, log, folder, condition):
    """The events that meet a condition, with their items."""
    events, items = folder / "events.parquet", folder / "items.parquet"
    source = (
        f"(SELECT *, row_number() OVER () AS row FROM '{real_data / log}/interactions.parquet')"
    )
    duckdb.sql(f"COPY (SELECT * EXCLUDE row FROM {source} WHERE {condition}) TO '{events}'")
    had = f"item_id IN (SELECT item_id FROM '{events}')"
    duckdb.sql(f"COPY (FROM '{real_data / log}/items.parquet' WHERE {had}) TO '{items}'")
    return events, "--items", items


def test_accuracy_on_a_slice_of_steam_is_not_lost(tidemem, real_data, tmp_path):
    files = slice_of(real_data, "steam-2018", tmp_path, "row <= 30000")
    systems = json.loads(tidemem("replay", *files, "--json")[1])["systems"]
    ours = systems.pop("tidemem")
    assert ours["hr@10"] >= 0.36
    assert ours["ndcg@10"] >= 0.236
    assert all(ours["ndcg@10"] > 1.1 * other["ndcg@10"] for other in systems.values())


def test_a_young_ranker_gives_a_new_user_best_sellers(tidemem, real_data, tmp_path):
    files = slice_of(real_data, "movielens-small", tmp_path, "row <= 6000")
    tidemem("replay", *files, "--systems=tidemem", "--out", tmp_path / "run")
    answer = json.loads(tidemem("recommend", tmp_path / "run", "nobody", "--json")[1])
    best = duckdb.sql(f"SELECT item_id FROM '{files[0]}' GROUP BY 1 ORDER BY -count(*) LIMIT 20")
    shown = {item["item_id"] for item in answer["items"]}
    assert len(shown & {str(item) for (item,) in best.fetchall()}) >= 5

import json
import math

import pytest
from ranked_runs import STORED, write_run

HALF = [1, None] * 20
OTHER_FILE = {"name": "log.jsonl", "sha256": "0" * 64}


@pytest.fixture
def compare(tidemem):
    def compare(*words):
        code, out, err = tidemem("compare", *words, "--json")
        assert code == 0, err
        found = json.loads(out)
        assert all(warning in err for warning in found["warnings"])
        return found

    return compare


def differences(pairing):
    return {(d["system"], d["other_system"]): d["difference"] for d in pairing["differences"]}


def test_pairing_finds_a_lead_that_each_systems_own_interval_hides(compare, tmp_path):
    ranks = {"star": [1] * 100 + [None] * 100, "tidemem": [1] * 100 + [3] * 10 + [11] * 90}
    run = write_run(tmp_path / "run", ranks)
    systems = json.loads((run / "run.json").read_text())["systems"]
    assert systems["tidemem"]["ci95"]["hr@10"][0] < systems["star"]["hr@10"]

    (within,) = compare(run)["within_runs"]
    lead = differences(within)["tidemem", "star"]
    assert (lead["hr@1"], lead["hr@10"], lead["ndcg@10"]) == pytest.approx((0, 0.05, 0.025))
    reach = 1.96 * math.sqrt(0.05 * 0.95 / 200)
    assert lead["ci95"]["hr@10"] == pytest.approx([0.05 - reach, 0.05 + reach], abs=0.008)
    assert lead["ci95"]["hr@1"] == pytest.approx([-0.014, 0.014], abs=0.001)


def test_whole_users_are_resampled(compare, tmp_path):
    ranks = {"tidemem": [1] * 30 + [None] * 30, "star": [None] * 60}
    one_fan = [("fan" if n < 30 else f"u{n}", n) for n in range(60)]
    spread, bunched = (
        compare(write_run(tmp_path / name, ranks, events))["within_runs"][0]
        for name, events in (("spread", None), ("bunched", one_fan))
    )
    assert differences(spread)["tidemem", "star"]["ci95"]["hr@10"][0] > 0.3
    assert differences(bunched)["tidemem", "star"]["ci95"]["hr@10"][0] <= 0
    assert (bunched["events"], bunched["users"]) == (60, 31)


def test_runs_are_paired_on_the_events_that_they_share_in_any_order(compare, tmp_path):
    old = write_run(tmp_path / "old", {"tidemem": [1] * 10 + [None] * 30})
    numbers = list(reversed(range(5, 50)))
    ranks = {"tidemem": [1 if n < 17 or n >= 40 else None for n in numbers], "memrec": [1] * 45}
    found = compare(old, write_run(tmp_path / "new", ranks, [(f"u{n}", n) for n in numbers]))
    (pairing,) = found["between_runs"]
    assert (pairing["run"], pairing["other_run"], pairing["events"]) == ("new", "old", 35)
    assert {pair: d["hr@10"] for pair, d in differences(pairing).items()} == pytest.approx(
        {("tidemem", "tidemem"): 7 / 35, ("memrec", "tidemem"): 30 / 35}
    )
    assert (found["comparable"], pairing["mismatches"]) == (False, ["scored events"])


@pytest.mark.parametrize(
    ("condition", "fields"),
    [
        ("log", {"inputs": {"log": OTHER_FILE, "items": None}}),
        ("items file", {"inputs": {"items": None}}),
        ("events read", {"dataset": {"events": 7}}),
        ("protocol", {"protocol": "loo"}),
        ("candidates", {"candidates": "uniform:9"}),
        ("catalogue", {"options": {"only_logged_items": True}}),
        ("epoch", {"options": {"epoch_seconds": 60.0}}),
        ("seed", {"settings": {"seed": 1}}),
        (
            "planted scenario",
            {
                "drift": {"scenario": {"name": "noise"}, "systems": {}, "detector": None}
                | dict.fromkeys(("change_at", "changed_users", "control_users"), 2)
                | {"planted_events": 1}
            },
        ),
    ],
)
def test_runs_that_are_not_comparable_bring_one_warning(compare, tmp_path, condition, fields):
    runs = [write_run(tmp_path / name, {"star": HALF}) for name in "ab"]
    found = compare(*runs, write_run(tmp_path / "odd", {"star": HALF}, **fields))
    (warning,) = found["warnings"]
    assert warning.startswith(f"The runs differ in their {condition}: ")
    assert "(a, b)" in warning
    assert [pairing["mismatches"] for pairing in found["between_runs"]] == [[], [condition]]


def test_other_settings_are_what_a_comparison_is_for(compare, tmp_path):
    old = write_run(tmp_path / "a" / "run", {"star": HALF})
    new = write_run(tmp_path / "b" / "run", {"star": HALF}, settings={"encoder": "larger"})
    found = compare(old, new)
    assert (found["comparable"], found["warnings"]) == (True, [])
    (pairing,) = found["between_runs"]
    assert (pairing["run"], pairing["other_run"]) == ("b/run", "a/run")
    assert pairing["changed_settings"] == {"encoder": ["larger", "words"]}


def test_each_run_is_paired_with_the_earlier_one_most_like_it(compare, tmp_path):
    seeds = {"a": 0, "b": 1, "c": 1, "d": 0}
    runs = [write_run(tmp_path / n, {"star": HALF}, settings={"seed": s}) for n, s in seeds.items()]
    pairs = [p["run"] + p["other_run"] for p in compare(*runs)["between_runs"]]
    assert pairs == ["ba", "cb", "da"]


def test_no_figure_is_invented_where_there_is_too_little(compare, tmp_path):
    lone = write_run(tmp_path / "lone", {"tidemem": [1], "star": [None]}, [("ann", 99)])
    found = compare(STORED / "run-v3", write_run(tmp_path / "empty", {"star": []}), lone)
    assert found["between_runs"] == []
    assert differences(found["within_runs"][-1])["tidemem", "star"]["ci95"]["hr@10"] is None
    for words in ("scored in empty", "paired with run-v3, lone", "fewer than 30 users"):
        assert words in " ".join(found["warnings"])


def test_the_table_marks_clear_differences_and_keeps_names_as_text(tidemem, tmp_path):
    ranks = {"tidemem": HALF, "star": [1] * 40, "recent": HALF[::-1]}
    run = write_run(tmp_path / "[red]\x07", ranks)
    out = tidemem("compare", run, "--system", "recent")[1]
    rows = {line.split()[1]: line for line in out.splitlines() if line.startswith("recent")}
    assert r"Within [red]\x07" in out
    assert ("-.5000" in rows["star"], "*" in rows["star"]) == (True, True)
    assert ("+.0000" in rows["tidemem"], "*" in rows["tidemem"]) == (True, False)
    assert tidemem("compare", run, "--system", "magic")[0] == 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("run.json", None, "is not a run"),
        ("run.json", "{", "damaged"),
        ("run.json", '{"format_version": 3}', "damaged"),
        ("run.json", '{"format_version": 99}', "upgrade tidemem"),
        ("ranks.parquet", None, "missing or damaged"),
        ("ranks.parquet", "PAR1", "missing or damaged"),
    ],
)
def test_a_run_that_cannot_be_read_is_refused(tidemem, tmp_path, name, content, cause):
    run = write_run(tmp_path / "run", {"star": HALF})
    (run / name).unlink()
    if content:
        (run / name).write_text(content)
    code, out, err = tidemem("compare", run)
    assert (code, out) == (2, "")
    assert cause in err

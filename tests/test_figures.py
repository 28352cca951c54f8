"""The driver of `make figures`, and that it leaves no benchmark out."""

import re
import runpy
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
DRIVER = runpy.run_path(str(BENCHMARKS / "figures.py"))
MAKE_NO_FIGURE = {"figures.py", "peer_tuning.py"}


def used_by(script):
    """The files of benchmarks/ that a script imports, or names in a string of its own."""
    found = re.findall(r'^(?:from|import) (\w+)|"(\w+)\.py"', script.read_text(), re.MULTILINE)
    paths = (BENCHMARKS / f"{imported or named}.py" for imported, named in found)
    return {path for path in paths if path.exists()}


def test_every_benchmark_is_run_or_is_part_of_one_that_is():
    commands = [command for _, own in DRIVER["FIGURES"].values() for command in own]
    reached = {BENCHMARKS / command.split()[0] for command in commands}
    assert BENCHMARKS / "bench.py" in reached
    reached |= set(BENCHMARKS.glob("speed/*.py"))
    while more := {used for script in reached for used in used_by(script)} - reached:
        reached |= more
    left_out = {path.name for path in set(BENCHMARKS.glob("*.py")) - reached}
    assert left_out == MAKE_NO_FIGURE, "add the script to FIGURES in benchmarks/figures.py"


@pytest.fixture
def measure(tmp_path, monkeypatch):
    for folder in ("benchmarks", "beauty-2014"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("TIDEMEM_DATA", str(tmp_path))
    keeps = "import os; print('kept' if os.path.exists('result') else 'new'); open('result', 'w')"
    (tmp_path / "benchmarks/keeps.py").write_text(keeps)
    (tmp_path / "benchmarks/fails.py").write_text("print('half a table'); 1 / 0")
    figures = {"broken": ("Fails", ["fails.py"]), "sound": ("Keeps a result", ["keeps.py"])}

    def tables_after(*arguments):
        DRIVER["main"](arguments, figures, tmp_path)
        saved = tmp_path.glob("runs/figures/*/tables.md")
        return {path.parent.name: path.read_text().strip() for path in saved}

    return tables_after


def test_a_kept_result_is_reused_only_on_request(measure):
    assert measure("sound") == {"sound": "new"}
    assert measure("sound") == {"sound": "new"}
    assert measure("sound", "--resume") == {"sound": "kept"}


def test_a_failure_is_named_saves_no_table_and_stops_no_other_benchmark(measure):
    with pytest.raises(SystemExit, match=r"not measured: broken$"):
        measure()
    assert measure("--list") == {"sound": "new"}


def test_listing_runs_nothing(measure, capsys):
    assert measure("--list") == {}
    assert "Keeps a result" in capsys.readouterr().out

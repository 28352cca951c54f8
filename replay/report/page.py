"""The report as one HTML page: its data, its scripts and Plotly's, with nothing to fetch."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec

from tidemem.replay.evaluation.metrics import METRICS
from tidemem.replay.report.assembly import SHARED_SCRIPTS, assembled
from tidemem.replay.report.comparability import mismatches
from tidemem.replay.report.explorer import explore
from tidemem.replay.report.paired import compare
from tidemem.replay.report.periods import periods
from tidemem.replay.report.runs import Run, open_runs
from tidemem.replay.report.sharing import redacted
from tidemem.replay.shop import CAVEAT
from tidemem.replay.whole_file import FileKind

_SCRIPTS = (
    *SHARED_SCRIPTS,
    "overview",
    "summary",
    "accuracy",
    "slices",
    "spend",
    "timeline",
    "explorer",
    "details",
    "main",
)
_STYLES = ("page", "explorer")

REPORT = FileKind("a tidemem report", b"<!doctype html>\n<!-- tidemem report -->\n")


def save_report(
    path: Path, folders: Sequence[Path], named: Sequence[str], sampled: int
) -> list[str]:
    """Write the report of these runs, and return the warnings from comparing them.

    It explores the `named` users and `sampled` more. With none sampled, it is made for sharing.
    """
    REPORT.check(path)
    runs = open_runs(folders, for_sharing=not sampled)
    comparison = compare(runs)
    about_runs = {"runs": [_shown(run, runs) for run in runs], "comparison": comparison}
    data = {
        "version": version("tidemem"),
        "metrics": METRICS,
        **(about_runs if sampled else redacted(msgspec.to_builtins(about_runs))),
        "explorer": explore(runs, named, sampled),
    }
    with REPORT.replacing(path) as draft:
        draft.write_bytes(
            assembled("report", data, _SCRIPTS, _STYLES, connects_to="'none'").encode()
        )
    return comparison.warnings


def _shown(run: Run, runs: Sequence[Run]) -> dict[str, object]:
    return {
        **msgspec.structs.asdict(run.results),
        "name": run.name,
        "lead": run.lead,
        "caveat": CAVEAT if CAVEAT in run.results.warnings else None,  # for saved charts
        "scored_users": len(set(run.users)),
        "periods": periods(run),
        "comparable_runs": [other.name for other in runs if not mismatches(run, other)],
        "inputs": run.recipe.inputs,
        "seed": str(run.recipe.settings.get("seed")),  # it may be too large for JavaScript
        "versions": run.recipe.versions,
    }

"""The console of `serve` and of a worker: a page of the report's parts, that asks the routes."""

from importlib.metadata import version

from tidemem.replay.drift.results import Experiment
from tidemem.replay.report.page import SHARED_SCRIPTS, assembled
from tidemem.streams.http.site import Console

_SCRIPTS = (
    *SHARED_SCRIPTS,
    "console-calls",
    "console-health",
    "console-user",
    "console-main",
)
_STYLES = ("page", "explorer", "console")


def console_page() -> str:
    data = {"version": version("tidemem"), "runs": []}
    return assembled("console", data, _SCRIPTS, _STYLES, connects_to="'self'")


CONSOLE = Console(console_page, Experiment)

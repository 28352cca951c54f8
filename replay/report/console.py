"""The console of `serve` and of a worker: a page that polls their HTTP routes."""

from functools import partial
from importlib.metadata import version

from tidemem.replay.drift.results import LiveExperiment
from tidemem.replay.report.assembly import SHARED_SCRIPTS, assembled
from tidemem.replay.shop import CAVEAT
from tidemem.streams.http.site import Console

_SCRIPTS = (
    *SHARED_SCRIPTS,
    "console-calls",
    "console-forms",
    "console-health",
    "console-arms",
    "console-user",
    "console-main",
)
_STYLES = ("page", "explorer", "console")


def console_page(*warnings: str) -> str:
    data = {"version": version("tidemem"), "runs": [], "warnings": warnings}
    return assembled("console", data, _SCRIPTS, _STYLES, connects_to="'self'")


CONSOLE = Console(console_page, LiveExperiment)
DEMO_CONSOLE = Console(partial(console_page, CAVEAT), LiveExperiment)

"""Putting a page's data, styles and scripts into one HTML file, for the report and the console."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from string import Template

import msgspec

# One module, in the order of their dependence.
SHARED_SCRIPTS = (
    "elements",
    "patching",
    "formats",
    "choices",
    "systems",
    "charts",
    "pictures",
    "plots",
    "drift",
    "entries",
)


def assembled(
    kind: str, data: object, scripts: Sequence[str], styles: Sequence[str], *, connects_to: str
) -> str:
    """Return one HTML page of these assets, whose policy lets it call only `connects_to`."""
    # Read as a file: importing Plotly would gain nothing.
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    script = "\n".join(_asset(f"{name}.js") for name in scripts)
    return Template(_asset("page.html")).substitute(
        # With no `<`, no text can close the element that holds it.
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
        style="\n".join(_asset(f"{name}.css") for name in styles),
        kind=kind,
        connects_to=connects_to,
        plotly=plotly,
        script=script,
        allowed_scripts=" ".join(map(_policy_hash, (plotly, script))),
    )


def _asset(name: str) -> str:
    return (files("tidemem.replay.report") / "assets" / name).read_text("utf-8")


def _policy_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"

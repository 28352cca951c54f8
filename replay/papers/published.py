"""The papers' own figures, and how a replay differs from what produced them."""

import tomllib
from importlib import resources

import msgspec
from msgspec import Struct

from tidemem.replay.evaluation.results import Results


class PublishedFigures(Struct, frozen=True):
    source: str
    model: str
    metrics: list[str]
    remarks: list[str]
    interactions: dict[str, int]  # by data set, where known
    figures: dict[str, dict[str, list[float]]]  # by method and data set


def published(paper: str) -> PublishedFigures:
    text = (resources.files("tidemem.replay.papers") / "published.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text)[paper], PublishedFigures)


def differences(paper: PublishedFigures, results: Results) -> list[str]:
    """Return a sentence on each way in which a replay differs from the paper's experiment."""
    rows = results.dataset.events + results.dataset.duplicates
    same = next((name for name, count in paper.interactions.items() if count == rows), None)
    data = (
        f"Data: this log has as many rows as the paper's {same}."
        if same
        else "Data: this log is not known to be one of the paper's, so the rows do not compare."
    )
    ours = " and ".join(dict.fromkeys(results.models.values())) or "none"
    found = [data, f"Model: {ours} here, {paper.model} there."]
    if (results.protocol, results.candidates) != ("loo", "uniform:9"):
        found.append(f"Protocol: {results.protocol} with {results.candidates} here.")
    return found + paper.remarks

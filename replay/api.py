"""The public Python API: the names in `__all__`. See docs/replay.md."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.replay import run as engine
from tidemem.replay.evaluation.metrics import METRICS
from tidemem.replay.evaluation.options import PROTOCOLS, SYSTEMS, Candidates, Options, ProtocolName
from tidemem.replay.evaluation.plugins import Ask, Interest, Plugins, Ranker, Writer
from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.runs.run_folder import check_destination, ranks_table, save_run
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.parsing import parse_time
from tidemem.schemas.settings import DEFAULT_ENCODER, Settings
from tidemem.schemas.wire import Interaction, Item

__all__ = [
    "Ask",
    "InputError",
    "Interaction",
    "Interest",
    "Item",
    "Ranker",
    "SaveError",
    "Tables",
    "Writer",
    "replay",
]

_METRICS = pa.schema(
    dict.fromkeys(("system", "metric"), pa.string())
    | dict.fromkeys(("value", "low", "high"), pa.float64())
)


@dataclass(frozen=True, slots=True)
class Tables:
    metrics: pa.Table
    ranks: pa.Table
    results: dict[str, Any]  # as `tidemem replay --json`


class SaveError(InputError):
    """The replay ended, but `out` could not be written. `tables` has its results."""

    def __init__(self, message: str, tables: Tables) -> None:
        super().__init__(message)
        self.tables = tables


def replay(
    log: object,
    items: object = None,
    *,
    systems: Sequence[str] = SYSTEMS,
    rankers: Mapping[str, Ranker] | None = None,
    writer: Writer | None = None,
    protocol: ProtocolName = "stream",
    candidates: str = "full",
    score_from: float | str | None = None,
    sample: int | None = None,
    epoch_seconds: float | None = None,
    score_repeats: bool = False,
    seed: int = 0,
    encoder: str = DEFAULT_ENCODER,
    out: str | PathLike[str] | None = None,
) -> Tables:
    """Score systems on a log. `log` and `items` are each a path or a DataFrame."""
    plugins = Plugins(dict(rankers or {}), writer)
    if isinstance(systems, str) or not (systems or plugins.rankers):
        raise InputError('systems takes a list of names, such as ["tidemem", "star"]')
    if protocol not in PROTOCOLS:
        raise InputError(f"protocol is {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    if seed < 0 or any(size is not None and size <= 0 for size in (epoch_seconds, sample)):
        raise InputError("seed cannot be negative; epoch_seconds and sample must be positive")
    try:
        first = None if score_from is None else parse_time(score_from, "score_from")
    except RecordError as error:
        raise InputError(str(error)) from None
    options = Options(
        systems=tuple(dict.fromkeys((*systems, *plugins.rankers))),
        protocol=protocol,
        candidates=Candidates.parse(candidates),
        score_from=first,
        sample=sample,
        epoch_seconds=epoch_seconds,
        score_repeats=score_repeats,
        rankers=tuple(plugins.rankers),
    )
    if writer and not options.methods():
        raise InputError("a writer writes tidemem's notes; add tidemem to systems")
    if out is not None:
        check_destination(Path(out), replace=False)
    cached = CachedEncoder(SentenceEncoder(encoder), cache_folder())
    with tempfile.TemporaryDirectory(prefix="tidemem-") as scratch:
        items_file = None if items is None else _file(items, Path(scratch, "items.parquet"))
        with open_dataset(_file(log, Path(scratch, "log.parquet")), items_file) as dataset:
            done = engine.replay(dataset, options, Settings(seed), cached, plugins=plugins)
            tables = _tables(done)
            if out is not None:
                try:
                    save_run(Path(out), done, dataset)
                except InputError as error:
                    raise SaveError(f"{error}\n{_headline(done)}", tables) from None
    return tables


def _headline(done: engine.Replay) -> str:
    """Word the main scores, which a script that does not catch the error would lose."""
    scores = "; ".join(f"{name} {found['hr@10']}" for name, found in done.results.systems.items())
    return f"HR@10: {scores}. This error's `tables` has all the results."


def _tables(done: engine.Replay) -> Tables:
    metrics = [
        dict(
            zip(
                _METRICS.names,
                (name, m, found[m], *(found["ci95"][m] or (None, None))),
                strict=True,
            )
        )
        for name, found in done.results.systems.items()
        for m in METRICS
    ]
    results = msgspec.json.decode(msgspec.json.encode(done.results))
    return Tables(pa.Table.from_pylist(metrics, _METRICS), ranks_table(done.outcome), results)


def _file(given: object, scratch: Path) -> Path:
    """A DataFrame goes through a file, so that it is read by the same rules."""
    if isinstance(given, str | PathLike):
        return Path(given)
    try:
        pq.write_table(pa.table(given), scratch)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"the {scratch.stem} must be a path, or a DataFrame whose columns each hold one "
            f"type: {error}"
        ) from None
    return scratch

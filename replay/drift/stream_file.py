"""A planted stream as one Parquet file, for other tools to replay."""

import itertools
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import asdict

from tidemem.replay.drift.items import ItemChange
from tidemem.replay.drift.planting import UserChange
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.evaluation.protocols import EVENT_ORDER
from tidemem.replay.readers.dataset import Dataset
from tidemem.replay.whole_file import FileKind

_AT_ONCE = 65_536
_MARK = b"tidemem.planted"
_EVENT = {
    **dict.fromkeys(("user_id", "item_id"), pa.string()),
    "timestamp": pa.float64(),
    "event_id": pa.string(),
    "rating": pa.float64(),
    **dict.fromkeys(("text", "kind", "list_id"), pa.string()),
    "value": pa.float64(),
}


class Change(Protocol):
    """A planted change, of users or of items, in a log or a live stream."""

    @property
    def scenario(self) -> DriftScenario: ...

    def group_of(self, user_id: str, event_id: str) -> bool | None:
        """Return True for the changed group, False for the controls, and None for neither."""


def group_column(change: Change) -> str:
    return "item_changed" if change.scenario.is_of_items else "changed"


def _is_stream(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _MARK in (pq.read_schema(file).metadata or {})
    except pa.ArrowException:
        return False


STREAM = FileKind("an earlier planted stream", _is_stream)


def save_stream(path: Path, dataset: Dataset, change: UserChange | ItemChange) -> None:
    group, targets = group_column(change), change.scored
    columns = _EVENT | dict.fromkeys((group, "is_target"), pa.bool_())
    copied = {}
    if isinstance(change, ItemChange) and change.scenario.name == "new-items":
        columns["copy_of"] = pa.string()
        copied = {new: old for old, new in change.successors.items()}
    schema = pa.schema(columns, {_MARK: change.scenario.name})
    rows = (
        asdict(event)
        | {
            group: change.group_of(event.user_id, event.event_id),
            "is_target": (event.user_id, event.event_id) in targets,
            "copy_of": copied.get(event.item_id),
        }
        for event, _ in dataset.interactions("SELECT *, NULL AS label FROM events", EVENT_ORDER)
    )
    with (
        STREAM.replacing(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        while batch := list(itertools.islice(rows, _AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(batch, schema))

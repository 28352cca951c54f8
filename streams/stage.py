"""What a stage is: a batch of records in, table writes and records out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from tidemem.inference.encoder import Encoder
from tidemem.operators.writer import Writer
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Key, Row, Table, Write
from tidemem.state.view import View


class Topic(StrEnum):
    INTERACTIONS = "interactions"
    ITEMS = "items"
    REQUESTS = "requests"
    RECOMMENDATIONS = "recommendations"
    DEAD_LETTERS = "dead-letters"
    # The rest are internal, and keyed by the owner of what they change.
    INTERACTIONS_BY_USER = "interactions-by-user"
    ITEMS_BY_ID = "items-by-id"
    QUERIES = "queries"
    EXAMPLES = "examples"
    MEMORY_JOBS = "memory-jobs"
    PROPOSALS = "proposals"


class Send(NamedTuple):
    topic: Topic
    key: str | bytes | None
    record: Any


@dataclass(slots=True)
class Effects:
    """What a stage asks of the runtime. The stage itself changes nothing."""

    sends: list[Send] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)

    def send(self, topic: Topic, key: str | bytes | None, record: object) -> None:
        self.sends.append(Send(topic, key, record))

    def put(self, table: Table, row: Row) -> None:
        self.writes.append(Write(table, row.key, row))

    def delete(self, table: Table, key: Key) -> None:
        self.writes.append(Write(table, key, None))


@dataclass(frozen=True, slots=True)
class Worker:
    """All that a stage may read or call."""

    view: View
    settings: Settings
    encoder: Encoder
    writer: Writer


@dataclass(frozen=True, slots=True)
class Stage:
    source: Topic
    record: type
    run: Callable[[Sequence[Any], Worker], Effects]
    tables: tuple[Table, ...] = ()  # those that it alone writes

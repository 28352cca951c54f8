"""What a stage is: a batch of records in, table writes and records out."""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Protocol

from tidemem.inference.cache import for_user_text
from tidemem.inference.encoder import Encoder
from tidemem.inference.lm import LanguageModel
from tidemem.inference.stance import STANCE_MODEL, StanceModel
from tidemem.operators.erasure.expiry import expire, expired_by, horizon_of
from tidemem.operators.erasure.subtract import subtract
from tidemem.operators.lm.quota import CallQuota
from tidemem.operators.pruning.absorb import absorb, retract_replaced
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event, Key, Row, Table, Write
from tidemem.state.view import View
from tidemem.streams.input_warnings import InputWarnings

_HANDOVER_SECONDS = 1e-4  # a lock is not fair: its last holder would take it straight back


class Topic(StrEnum):
    INTERACTIONS = "interactions"
    ITEMS = "items"
    REQUESTS = "requests"
    PREFERENCES = "preferences"
    RECOMMENDATIONS = "recommendations"
    DRIFT = "drift"
    DEAD_LETTERS = "dead-letters"
    # The rest are internal, and keyed by the owner of what they change.
    INTERACTIONS_BY_USER = "interactions-by-user"
    ITEMS_BY_ID = "items-by-id"
    QUERIES = "queries"
    SAID = "said"
    EXAMPLES = "examples"
    ROUNDS = "concept-rounds"
    MEMORY_JOBS = "memory-jobs"
    REFLECTIONS = "reflections"
    RERANKS = "reranks"
    ERASURES = "erasures"
    AMENDMENTS = "amendments"  # only on Kafka, where `erase` cannot write to other partitions


INPUTS = (Topic.INTERACTIONS, Topic.ITEMS, Topic.REQUESTS, Topic.PREFERENCES)
OUTPUTS = (Topic.RECOMMENDATIONS, Topic.DRIFT, Topic.DEAD_LETTERS)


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
class StageContext:
    """All that a stage may read or call."""

    view: View
    settings: Settings
    encoder: Encoder
    instruction_encoder: Encoder | None = None  # the same model, where `encoder` keeps a cache
    memory_lm: LanguageModel | None = None
    rank_lm: LanguageModel | None = None  # where it is another model
    reflects_on: Callable[[Event], bool] = lambda event: True
    # Within it, other stages may have the view, so it must not be read.
    released: Callable[[], AbstractContextManager[None]] = nullcontext
    quota: CallQuota = field(default_factory=CallQuota)
    input_warnings: InputWarnings = field(default_factory=InputWarnings)
    stance_model: StanceModel = STANCE_MODEL
    is_live: bool = False  # so an erasure must not hold the view to absorb every event anew

    def apply(self, writes: Iterable[Write]) -> None:
        """Store the rows, and take any new events into the shared state."""
        writes, horizon = list(writes), horizon_of(self.view, self.settings)
        if expired := expired_by(writes, self.view, horizon):
            expire(expired, self.view, horizon)
        if self.is_live:
            subtract(writes, self.view, self.settings)
        retract_replaced(writes, self.view, self.settings)
        self.view.apply(writes)
        absorb(self.view, self.settings)

    def give_way(self) -> None:
        """Let work that waits for the view have a turn."""
        with self.released():
            time.sleep(_HANDOVER_SECONDS)

    @property
    def text_encoder(self) -> Encoder:
        """Return the encoder for instructions, and for what a model wrote."""
        return self.instruction_encoder or for_user_text(self.encoder)


@dataclass(frozen=True, slots=True)
class Stage:
    """A function from a batch of one topic's records to effects, and how to schedule it."""

    source: Topic
    record: Any  # a type, or a union of types
    run: Callable[[Sequence[Any], StageContext], Effects]
    tables: tuple[Table, ...] = ()  # those that it writes
    # What its records' keys are. A worker loads such a user first, and an erasure waits for them.
    keyed_by: Literal["user", "owner"] | None = None
    # The rest shape a live runtime's batches.
    batch: int = 1000  # the most records; other stages wait for the view meanwhile
    overlap: int = 1  # batches under way at once; more keep a model busy, if no table is written
    lingers: bool = False  # off the fast path, so it may wait for a fuller batch
    after: Topic | None = None  # what it sent there should be done with before it runs again
    slow: bool = False  # it waits for a model, or for other stages
    # While this holds it takes no batch, since it could only requeue its records.
    is_paused: Callable[[StageContext], bool] = lambda context: False
    # Run in its place on what an erasure finds waiting for a model that is down.
    drop_forgotten: Callable[[Sequence[Any], StageContext], Effects] | None = None
    # The writers whose keys it takes over during an erasure. Their batches in hand finish first.
    relieves: tuple[Topic, ...] = ()

    def check_ownership(self, owners: Container[object], writes: Iterable[Write]) -> None:
        """Refuse a write that another partition may be making too."""
        is_erasing = self.relieves or self.source == Topic.AMENDMENTS
        for write in writes:
            if write.table not in self.tables or not (is_erasing or write.key[0] in owners):
                raise RuntimeError(
                    f"the {self.source} stage does not own {write.table} {write.key}"
                )


@dataclass(frozen=True, slots=True)
class Lane:
    """Stages that share their batches. A record for a later one skips its topic, if it is local."""

    stages: tuple[Stage, ...]  # in the order that they run; the last shapes the batches
    then: tuple[Stage, ...] = ()  # more, which write no table, and whose topics another lane reads


class Runtime(Protocol):
    """The topology as a driver meets it, in this process or through a broker."""

    def send(self, topic: Topic, key: str | bytes | None, record: object) -> None: ...

    def drain(self) -> None:
        """Return when all that was sent, and all that follows from it, is done."""

    def take(self, topic: Topic) -> list[Any]:
        """Return the records that were published on an output topic since the last call."""

    def view(self) -> View:
        """Return the tables as they stand."""

"""The records that travel between stages.

A `generation` is that of the view that a record was made from: see `state.markers`. It is sent as
`era`, the name that records already in a queue have.
"""

from typing import NamedTuple

from msgspec import Struct, field

from tidemem.schemas.list_rules import Boost, Filter, Pin
from tidemem.schemas.requests import Recommendation
from tidemem.schemas.tables import (
    Event,
    Exposure,
    Link,
    Merge,
    Note,
    NoteKind,
    Relation,
    Source,
    Stance,
)
from tidemem.schemas.wire import Preference, Understood

FEATURE_STEPS = 1024


class Envelope(Struct, frozen=True, gc=False):
    """A record from a public topic, as received and not yet trusted."""

    payload: bytes | None
    key: bytes | None = None
    partition: int = 0
    offset: int = 0
    received_at: float | None = None  # by the broker; a replay has no such time
    topic: str | None = None  # as the broker names it


class Query(Struct, frozen=True):
    """Rank items for a user at a moment in event time."""

    trigger: str
    user_id: str
    now: float | None  # only earlier events count; with None, all do
    k: int
    candidates: tuple[str, ...] | None = None
    unobserved: tuple[Event, ...] = ()  # the user's events that the view may not hold yet
    with_reasons: bool = True
    instruction: str | None = None
    understood: Understood | None = None  # of the instruction, once it has been read
    context: tuple[str, ...] = ()  # items that the user is looking at
    offset: int = 0
    repeats: bool = True
    filter: Filter | None = None
    is_scored: bool = False  # by a replay, whose candidates include ids outside the catalogue
    is_notice: bool = False  # that the user is forgotten; it queues behind their last answers
    scenario: str | None = None
    boost: tuple[Boost, ...] = ()
    pin: tuple[Pin, ...] = ()
    max_per: dict[str, int] = field(default_factory=dict)
    seen: bytes = b""  # the marks of a cursor: the items on earlier pages

    @property
    def follows_events(self) -> bool:
        """Whether the user's events prompted this query, rather than a request."""
        return self.now is None and bool(self.unobserved)


class Utterance(Struct, frozen=True):
    """A stated preference, or a query whose instruction is to be read."""

    user_id: str
    text: str
    preference: Preference | None = None
    query: Query | None = None


class Statement(Struct, frozen=True):
    """A preference that has been read."""

    id: str
    timestamp: float
    understood: Understood
    vectors: tuple[bytes, ...]  # of what is wanted, then of what is not
    remove: str | None
    is_budget_for_wanted: bool = False  # "cheap wine" bounds the price of nothing else


class Rerank(Struct, frozen=True):
    """A list for a language model to put in order again."""

    query: Query
    first: Recommendation  # by the online ranker
    generation: int = field(default=0, name="era")


class Reflection(Struct, frozen=True, gc=False):
    """An event that a language model may write notes from."""

    event: Event
    text: str | None = None
    surprise: float = 0.0
    chosen: bool = False  # as worth a call


class Edit(Struct, frozen=True, gc=False, omit_defaults=True):
    """A change that a model proposes to one note. What it leaves empty stays as it is."""

    id: str
    owner: str
    note_id: str
    kind: NoteKind
    at: float
    user_id: str
    event_id: str
    users: tuple[str, ...]
    read: tuple[str, ...]
    writer: str = ""
    text: str = ""
    replaces: str | None = None  # the text that the model read, if it must still be there
    keywords: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    context: str = ""
    vector: bytes = b""
    sources: tuple[Source, ...] = ()
    links: tuple[Link, ...] = ()
    unlinks: tuple[Relation, ...] = ()
    retires: tuple[str, ...] = ()
    read_versions: tuple[int, ...] = ()
    generation: int = field(default=0, name="era")
    stance: Stance | None = None
    cuts: tuple[str, ...] = ()  # the notes whose links go, before `links` are added

    @property
    def rewords(self) -> bool:
        return bool(self.text or self.keywords or self.tags or self.context)

    @property
    def stands_alone(self) -> bool:
        """Whether it is a fact or a remark from one user's events, and from no note."""
        is_own = bool(self.sources) and self.users == (self.user_id,) and not self.read
        return is_own and self.kind in (NoteKind.FACT, NoteKind.INCREMENT)


class Expired(Struct, frozen=True, gc=False):
    """Asks an owner to part with what a model wrote from events before a time."""

    horizon: float
    edit_ids: tuple[str, ...] = ()


class MemoryJob(Struct, frozen=True, gc=False):
    """Changes to one owner's stored notes."""

    owner: str
    edits: tuple[Edit, ...] = ()
    statements: tuple[Statement, ...] = ()
    merge: Merge | None = None  # the owner's copy
    adopted: tuple[Note, ...] = ()  # what a guest stated or removed, and a model's facts on them
    expired: Expired | None = None


class UserJob(NamedTuple):
    """Work for the owner of a user's history: a guest's event to adopt, or an exposure to store.

    With neither, the user parts with the rows that have expired or been merged. It shares a topic
    with interactions, and is told from them by being an array.
    """

    user_id: str
    event: Event | None = None
    exposure: Exposure | None = None


class Round(Struct, frozen=True, gc=False):
    """Asks for the concepts to be learned again, if that is still due."""


class Erasure(Struct, frozen=True, gc=False):
    """Forget a user's events up to a time, and all that they fed."""

    user_hash: str
    until: float
    user_id: str = ""  # to tell subscribers, once no table has it
    asked_at: float = 0.0  # by the wall clock, to show how long a live erasure has taken


class Example(Struct, frozen=True, gc=False):
    """A training example: the chosen item and then negatives, as they were before the event."""

    id: int
    features: bytes  # int16, in `FEATURE_STEPS` to the unit, a row per item
    importances: bytes = b""  # float32: how many catalogue items each row is drawn from
    layout: int = 0  # a hash of the features' names
    strength: float = 1.0  # of the event


class Examples(Struct, frozen=True, gc=False):
    """Training examples from one batch."""

    examples: tuple[Example, ...] = ()

"""The rows of the changelog-backed tables.

A row's key is a tuple whose first part names its owner: only the partition that holds the owner
may write the row.
"""

import hashlib
from enum import StrEnum
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tidemem.schemas.hashing import stable_hash, stable_id
from tidemem.schemas.wire import Interaction, Item

Key = tuple[str, ...]
RANKER = "ranker"
ERASER = "eraser"
EXTRACTIVE = "extractive"  # the writer of the notes that are derived when read
DERIVED_VERSION = 1  # of such a note, whose id says all that it is about


class Table(StrEnum):
    ITEMS = "items"
    EVENTS = "events"
    NOTES = "notes"
    WEIGHTS = "weights"
    CONCEPTS = "concepts"
    EDITS = "edits"
    MERGES = "merges"
    EXPOSURES = "exposures"
    FORGOTTEN = "forgotten"


BY_USER_ID = (Table.EVENTS, Table.EXPOSURES)  # their keys begin with a bare id, and not an owner


class NoteKind(StrEnum):
    # Derived when read. A row of the first two holds a writer's words for one.
    INTEREST = "interest"  # a concept that a user's items share, or one item that none covers
    AVERSION = "aversion"  # likewise, of the items that they disliked
    OTHER = "other"  # the user's items that no other note covers
    ABOUT = "about"  # what an item is
    AUDIENCE = "audience"  # what else an item's users are into
    CONCEPT = "concept"  # what a link leads to
    # A user writes these.
    STATED = "stated"  # one thing that a user said they like or avoid
    BUDGET = "budget"  # the prices that they stated
    REMOVED = "removed"  # what is left of a note that its user removed
    # Only a language model writes these.
    FACT = "fact"  # one thing that a user's reviews show of them
    SUMMARY = "summary"  # all that is known of a user or an item
    INCREMENT = "increment"  # a remark that the next summary will take in
    ATOM = "atom"  # one fact or interest
    PROTOTYPE = "prototype"  # what a community's atoms have in common


class Stance(StrEnum):
    LIKES = "likes"
    AVOIDS = "avoids"


class Origin(StrEnum):
    EVENTS = "events"
    MODEL = "model"
    STATED = "stated"


class Relation(StrEnum):
    GOES_WITH = "goes-with"  # a concept that is near in the learned space
    HAS = "has"  # one of an item's concepts
    SHARED_TOPIC = "shared-topic"
    ADVANCES_INTENT = "advances-intent"
    CHANGES_TASTE = "changes-taste"
    SIMILAR_ATOM = "similar-atom"
    MEMBER_OF = "member-of"
    MEMBER = "member"


def user_owner(user_id: str) -> str:
    return f"user:{user_id}"


def item_owner(item_id: str) -> str:
    return f"item:{item_id}"


def community_owner(prototype_id: str) -> str:
    return f"community:{prototype_id}"


def concept_owner(name: str) -> str:
    return f"concept:{name}"


def is_community(owner: str) -> bool:
    return owner.startswith("community:")


def is_concept(owner: str) -> bool:
    return owner.startswith("concept:")


def owner_id(owner: str) -> str:
    return owner.partition(":")[2]


def is_user(owner: str) -> bool:
    return owner.startswith("user:")


def is_item(owner: str) -> bool:
    return owner.startswith("item:")


def about_note_id(item_id: str) -> str:
    return stable_id(item_owner(item_id))


def user_hash(user_id: str) -> str:
    """Return the hash under which a forgotten user is remembered, in place of their id."""
    return hashlib.sha256(f"tidemem forgot {user_id}".encode(errors="surrogatepass")).hexdigest()


class CatalogueItem(Struct, frozen=True, gc=False):
    item: Item
    version: int
    vector: bytes  # empty when the item has no metadata
    added_at: float = 0.0  # the stream's time when it was first stored; 0 before any event

    @property
    def key(self) -> Key:
        return (self.item.item_id,)


class Event(Struct, frozen=True, gc=False):
    """An interaction as stored: history, graph edge and dedup record in one small row."""

    user_id: str
    event_id: str
    item_id: str
    timestamp: float
    rating: float | None
    digest: int  # of the rating and the text
    kind: str | None = None
    list_id: str | None = None
    value: float | None = None
    merged_at: float | None = None  # the `until` of the merge that brought it from a guest

    @classmethod
    def of(cls, seen: Interaction) -> Self:
        digest = stable_hash(seen.rating, seen.text) >> 1
        return cls(
            seen.user_id,
            seen.event_id,
            seen.item_id,
            seen.timestamp,
            seen.rating,
            digest,
            seen.kind,
            list_id=seen.list_id,
            value=seen.value,
        )

    @property
    def key(self) -> Key:
        return (self.user_id, self.event_id)

    def as_interaction(self) -> Interaction:
        """Return the event as it was sent, but for its review, which is not stored."""
        return msgspec.convert(self, Interaction, from_attributes=True)

    def corrects(self, earlier: Self) -> bool:
        """Return whether this version replaces one of the same key that arrived before it."""
        return self.timestamp >= earlier.timestamp and earlier != self


class Source(Struct, frozen=True, gc=False):
    """An event that a note was written from."""

    user_id: str
    event_id: str
    item_id: str
    timestamp: float


class Link(Struct, frozen=True, gc=False, omit_defaults=True):
    note_id: str
    relation: Relation
    similarity: float
    description: str = ""


class Note(Struct, frozen=True, gc=False, omit_defaults=True):
    """One thing that is known of a user, an item or a concept, with the events behind it."""

    id: str  # opaque, so that a recommendation can cite a note without naming its owner
    owner: str
    kind: NoteKind
    version: int  # of the owner's memory when this note last changed
    writer: str
    text: str
    keywords: tuple[str, ...]
    tags: tuple[str, ...]
    context: str
    vector: bytes
    mass: float  # its strength as of `updated_at`
    events: int
    created_at: float
    updated_at: float
    links: tuple[Link, ...]
    sources: tuple[Source, ...]  # the latest first
    stance: Stance = Stance.LIKES
    concept: int = 0  # its key
    covered: bytes = b""  # of a removed note: its items' hashes, whose events end at `created_at`
    merged_at: float | None = None  # as an event's

    @classmethod
    def blank(cls, id_: str, owner: str, kind: NoteKind, writer: str, **fields: Any) -> Self:
        """Return a note of unit mass, in which all but these fields are empty."""
        empty = cls(id_, owner, kind, 0, writer, "", (), (), "", b"", 1.0, 0, 0.0, 0.0, (), ())
        return replace(empty, **fields)

    @property
    def key(self) -> Key:
        return (self.owner, self.id)

    @property
    def origin(self) -> Origin:
        if self.kind in (NoteKind.STATED, NoteKind.BUDGET, NoteKind.REMOVED):
            return Origin.STATED
        return Origin.EVENTS if self.writer == EXTRACTIVE else Origin.MODEL


class AppliedEdit(Struct, frozen=True, gc=False):
    """The lineage of a model's edit. It also keeps an owner from applying one twice."""

    owner: str
    edit_id: str
    note_id: str
    user_id: str  # of the event that prompted it
    event_id: str
    users: tuple[str, ...]  # whose data the model was shown
    read: tuple[str, ...]  # the notes that it was shown
    read_versions: tuple[int, ...]
    version: int  # of the note that it left
    rewords: bool
    linked: tuple[str, ...]  # the notes that it added links to
    at: float | None = None  # of its event; None if it never expires, as an erasure follows it

    @property
    def key(self) -> Key:
        return (self.owner, self.edit_id)


class Merge(Struct, frozen=True, gc=False):
    """Gives a user what a guest did and said up to a time. Each of the two ids stores a copy."""

    owner: str
    guest_id: str
    user_id: str
    until: float

    @property
    def key(self) -> Key:
        return (self.owner, stable_id(self.guest_id, self.until))


class Exposure(Struct, frozen=True, gc=False):
    """A user who has had a list of a split's arm, and what they have done since."""

    user_id: str
    split: str
    experiment: str  # see `ListSettings.experiment`
    arm: str
    known: float  # the time of their latest event before that list, or -1
    at: float  # the stream's time at that list
    has_responded: bool = False
    revenue: float = 0.0

    @property
    def key(self) -> Key:
        return (self.user_id, self.split)


class Lead(Struct, frozen=True):
    """Decaying sums of the network's margins over its prior, on examples not yet learned."""

    total: float = 0.0
    squares: float = 0.0


class Weights(Struct, frozen=True):
    """The ranker and its optimiser. Arrays are little-endian float32."""

    features: tuple[str, ...]
    hidden: int
    steps: int
    examples: int
    center: bytes  # a moving average of the features
    serving: bytes  # a moving average of `training`
    training: bytes
    momentum: bytes
    variance: bytes
    learned: bytes  # the latest examples' ids as uint64, to spot a redelivery
    typical: bytes = b""  # a moving average of the features of items drawn at random
    lead_with_returning: Lead = Lead()
    lead_with_newcomers: Lead = Lead()
    first_step_error: float = 0.0  # the variance of a score about its first guess; 0 is unknown

    @property
    def key(self) -> Key:
        return (RANKER,)


class ConceptVerdict(Struct, frozen=True, gc=False):
    """What a language model made of one concept. With nothing set, it stands as it is."""

    key: int
    name: str = ""
    into: int = 0  # the key of the concept that means the same
    is_rejected: bool = False


class Concepts(Struct, frozen=True):
    """What a round of learning found. `state.shared.concepts.Learned` reads its arrays."""

    events: int = 0  # that the shared state had counted
    items: int = 0  # that had metadata
    names: tuple[str, ...] = ()
    keys: bytes = b""
    strengths: bytes = b""
    vectors: bytes = b""
    links: bytes = b""
    similarities: bytes = b""
    text_map: bytes = b""
    squares: bytes = b""  # the optimiser's sums of squared gradients, by concept and row of the map
    generation: int = 0  # of erasures, when it was learned
    verdicts: tuple[ConceptVerdict, ...] = ()

    @property
    def key(self) -> Key:
        return (RANKER,)


class Removed(Struct, frozen=True):
    """How much one erasure has removed."""

    events: int = 0
    notes: int = 0  # the user's own, of those that are stored
    shared_notes_dropped: int = 0
    links: int = 0  # from notes that stay


class Forgotten(Struct, frozen=True):
    """Who was forgotten, and up to when. It keeps their events from being taken in again."""

    user_hash: str
    until: float
    changes: int  # how often an erasure of this user has begun or ended
    done: bool = False
    removed: Removed | None = None  # once it has been counted
    spread: bool = False  # whether a model wrote others' notes from their data

    @property
    def key(self) -> Key:
        return (self.user_hash,)


Row = CatalogueItem | Event | Note | Weights | Concepts | AppliedEdit | Merge | Exposure | Forgotten
ROW_TYPES: dict[Table, type[Row]] = {
    Table.ITEMS: CatalogueItem,
    Table.EVENTS: Event,
    Table.NOTES: Note,
    Table.WEIGHTS: Weights,
    Table.CONCEPTS: Concepts,
    Table.EDITS: AppliedEdit,
    Table.MERGES: Merge,
    Table.EXPOSURES: Exposure,
    Table.FORGOTTEN: Forgotten,
}


class Write(Struct, frozen=True, gc=False):
    """One changelog record. A row of None deletes the key."""

    table: Table
    key: Key
    row: Row | None

"""The memory methods, each a preset of one set of settings with its paper's defaults."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from tidemem.schemas.errors import InputError

Count = Annotated[int, Meta(ge=0, le=100)]
Positive = Annotated[int, Meta(ge=1, le=100)]
Share = Annotated[float, Meta(ge=0, le=1)]

# How a model ranks, in order of preference: by scores that it writes, or by log-probabilities.
Scoring = Literal["scores", "likelihood", "yes-no"]

# The parts of the memory that the online ranker can read.
PARTS = ("notes", "keywords", "links", "communities")


class Method(Struct, frozen=True):
    """How memory is written, and how items are ranked from it."""

    name: str = "tidemem"
    memory: Literal["interests", "summaries", "atomic-notes", "atoms", "none"] = "interests"
    ranker: Literal["online", "lm", "vector"] = "online"
    temperature: Annotated[float, Meta(ge=0, le=2)] = 0.0
    context_tokens: Annotated[int, Meta(ge=300, le=100_000)] = 1800  # of memory in one prompt
    note_characters: Annotated[int, Meta(ge=40, le=2000)] = 300
    shortlist: Positive = 20  # reranked, when a request names no candidates
    single_summary: bool = False  # one note per owner, in place of atomic notes or atoms
    grounded: bool = True  # drop what a model writes that cites none of its evidence

    # tidemem
    calls_per_event: Share = 0.1
    choose_by: Literal["surprise", "random"] = "surprise"  # the reviews that get those calls
    embeds: bool = False  # whether the ranker also compares items with each fact's embedding
    reads: tuple[str, ...] = PARTS
    collaborative: bool = True  # whether it also reads item lists, neighbours and text embeddings

    # MemRec
    curation: Literal["rules", "generic", "none"] = "rules"
    collaborative_read: bool = True
    facets: Positive = 7
    propagate_to: Count = 8

    # AtomRec
    fields: tuple[Literal["keywords", "tags", "context"], ...] = ("keywords", "tags", "context")
    links: Literal["judged", "embedding", "none"] = "judged"
    link_candidates: Positive = 20
    evolution: bool = True
    evolve_from: Share = 0.7
    retrieved: Positive = 15
    hops: Annotated[int, Meta(ge=0, le=4)] = 2

    # STEAM
    overlap_from: Share = 0.5
    consolidation: bool = True
    community_links: Count = 2
    atoms_per_candidate: Positive = 1
    community_size: Annotated[int, Meta(ge=2, le=16)] = 8
    cascade: Count = 2

    @property
    def combines_rankers(self) -> bool:
        """Whether the model's score is added to the online ranker's. A paper's stands alone."""
        return self.memory == "interests" and self.ranker == "lm"

    @property
    def shares_users_notes(self) -> bool:
        """Whether a prompt for one user can show another's notes."""
        return self.memory not in ("interests", "none")

    @property
    def needs_lm(self) -> bool:
        return self.memory != "interests" or self.ranker != "online"


PRESETS: dict[str, dict[str, Any]] = {
    "tidemem": {},
    "memrec": {"memory": "summaries", "ranker": "lm"},
    "atomrec": {"memory": "atomic-notes", "ranker": "lm"},
    "steam": {"memory": "atoms", "ranker": "lm", "temperature": 0.2},
    "plain-llm": {"memory": "none", "ranker": "lm"},
}
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "tidemem": {
        "reranked": {"ranker": "lm"},
        "extractive": {"calls_per_event": 0},
        "no-memory": {"reads": ()},
        **{
            f"no-{left}": {"reads": tuple(part for part in PARTS if part != left)} for left in PARTS
        },
        "no-notes-or-links": {"reads": ("keywords", "communities")},
        "notes-only": {"reads": ("notes", "links"), "collaborative": False},
    },
    "memrec": {
        "vector": {"ranker": "vector"},
        "no-propagation": {"propagate_to": 0},
        "generic-curation": {"curation": "generic"},
        "uncurated": {"curation": "none"},
        "no-collaborative-read": {"collaborative_read": False},
    },
    "atomrec": {
        "coarse": {"single_summary": True},
        "no-keywords": {"fields": ("tags", "context")},
        "no-tags": {"fields": ("keywords", "context")},
        "no-context": {"fields": ("keywords", "tags")},
        "embedding-links": {"links": "embedding"},
        "no-links": {"links": "none"},
        "append-only": {"evolution": False},
        "no-expansion": {"hops": 0},
    },
    "steam": {
        "single-summary": {"single_summary": True},
        "no-consolidation": {"consolidation": False},
        "no-communities": {"community_links": 0},
    },
    "plain-llm": {},
}


def method_named(name: str, changes: tuple[str, ...] = ()) -> Method:
    """Return the method `PRESET` or `PRESET:VARIANT`, with each change `KEY=VALUE` applied.

    A change cannot override a key that the variant sets.
    """
    preset, colon, variant = name.partition(":")
    if preset not in PRESETS:
        raise InputError(f"there is no method {preset!r}; choose from {', '.join(PRESETS)}")
    if colon and variant not in VARIANTS[preset]:
        known = ", ".join(VARIANTS[preset]) or "none"
        raise InputError(f"{preset} has no variant {variant!r}; its variants are: {known}")
    changed: dict[str, Any] = {}
    for key, _, value in (change.partition("=") for change in changes):
        changed[key] = list(filter(None, value.split(","))) if key in ("fields", "reads") else value
    fields = PRESETS[preset] | changed | VARIANTS[preset].get(variant, {}) | {"name": name}
    try:
        if unknown := fields.keys() - set(Method.__struct_fields__):
            raise InputError(f"there is no key {min(unknown)!r}")
        check_parts(method := msgspec.convert(fields, Method, strict=False))
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(
            f"--set is wrong: {error}. docs/language-models.md lists the keys."
        ) from None
    return method


def check_parts(method: Method) -> None:
    """Raise InputError if `reads` names a part that the ranker lacks."""
    if unknown := set(method.reads) - set(PARTS):
        raise InputError(f"reads has no part {min(unknown)!r}; choose from {', '.join(PARTS)}")

"""The protocol that every note writer follows, be it extractive or a language model."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from tidemem.operators.notes.evolve import Draft
from tidemem.schemas.tables import Link, Source
from tidemem.schemas.wire import Item
from tidemem.state.shared.rarity import Rarity


class Task(Struct, frozen=True, gc=False):
    """One note to write, with all that a writer may read for it."""

    draft: Draft
    sources: tuple[Source, ...]  # the latest behind the note, newest first
    items: tuple[Item, ...]  # of those sources; for an about note, the item itself
    rarity: Rarity


class Content(Struct, frozen=True, gc=False):
    text: str
    keywords: tuple[str, ...]
    tags: tuple[str, ...]
    context: str
    vector: bytes
    links: tuple[Link, ...]  # chosen from those that the draft offers
    writer: str | None = None  # where the writer left this note to another


class Writer(Protocol):
    @property
    def name(self) -> str:
        """Recorded on each note that it writes."""

    def write(self, tasks: Sequence[Task]) -> list[Content]:
        """Answer a batch of tasks, in order."""

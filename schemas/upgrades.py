"""Reads the notes of older stored formats, which also held the notes that are now derived."""

from typing import Any

import msgspec

from tidemem.schemas.tables import EXTRACTIVE, Note, Relation, Table

LINEAGE_TABLE = "lineage"  # in those formats, which event had fed which note

LATER_TABLES = (Table.CONCEPTS, Table.MERGES, Table.EXPOSURES)  # which those formats lack
_RELATIONS = frozenset(Relation)


def stored_note(fields: dict[str, Any]) -> Note | None:
    """Return the note, or None for one from events, which is derived now.

    Links that only joined such notes are left out.
    """
    if fields["writer"] == EXTRACTIVE:
        return None
    links = [link for link in fields["links"] if link["relation"] in _RELATIONS]
    return msgspec.convert(fields | {"links": links}, Note)

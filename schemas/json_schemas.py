"""JSON Schemas of the public records.

An output's schema comes from its own class. An input is parsed more leniently than it is stored,
so it is described here, and tests hold each description to its parser.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tidemem.schemas.limits import KIND_CHARACTERS
from tidemem.schemas.settings import Limits
from tidemem.schemas.wire import DEFAULT_K, DeadLetter, Drift, Recommendation

_LIMITS = Limits()

_Id = Annotated[
    Annotated[str, Meta(pattern=r"\S", max_length=_LIMITS.id_characters)]
    | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)],
    Meta(description="Text. An integer is read as its decimal text."),
]
_Time = Annotated[
    Annotated[float, Meta(ge=0, lt=1e14)] | str,
    Meta(
        description="Unix seconds; milliseconds from 1e11 on; or ISO 8601, UTC if it has no zone."
    ),
]


class Interaction(Struct):
    """A user had an item. Without an event_id, its user, item, time and kind identify it."""

    user_id: _Id
    item_id: _Id
    timestamp: _Time
    event_id: _Id | None = None
    rating: Annotated[float | None, Meta(description="0 means none.")] = None
    text: str | None = None
    kind: Annotated[
        Annotated[str, Meta(max_length=KIND_CHARACTERS)] | None,
        Meta(description="Such as view, cart, purchase or refund. Also read as event_type."),
    ] = None


class Item(Struct):
    """Replaces the item's earlier record, unless its updated_at is older."""

    item_id: _Id
    title: str | None = None
    brand: str | None = None
    categories: Annotated[
        list[str | list[str]] | str | None,
        Meta(description="Names from broad to narrow, lists of them, or text with | or commas."),
    ] = None
    description: str | list[str] | None = None
    available: bool | None = True
    updated_at: _Time | None = None
    price: Annotated[
        Annotated[float, Meta(ge=0)] | str | None,
        Meta(description="A number, or text such as $12.99 or Free. Other text means none."),
    ] = None


class Request(Struct):
    """Asks for a recommendation, whose trigger will be this request_id."""

    request_id: _Id
    user_id: _Id
    instruction: Annotated[str | None, Meta(description="What the user is looking for.")] = None
    candidates: Annotated[list[_Id] | None, Meta(description="Rank only these items.")] = None
    k: Annotated[int, Meta(ge=1, le=_LIMITS.k)] | None = DEFAULT_K


RECORDS: dict[str, type] = {
    "interactions": Interaction,
    "items": Item,
    "requests": Request,
    "recommendations": Recommendation,
    "drift": Drift,
    "dead-letters": DeadLetter,
}


def json_schema(topic: str) -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | msgspec.json.schema(RECORDS[topic])

"""The requests that a partition's owner answers over RPC."""

from msgspec import Struct

from tidemem.schemas.tables import Table
from tidemem.streams.http.node import ReadRequest


class ReadUser(Struct, frozen=True, tag=True):
    """Asks for a user's list or memory. The reply is an `Answer`."""

    question: ReadRequest


class PlanErasure(Struct, frozen=True, tag=True):
    """Asks for the `Erasure` that would forget a user, their marker, and whether one is running."""

    user_id: str
    until: float | None


class SearchUsers(Struct, frozen=True, tag=True):
    """Asks for the first `count` user ids, in order, that begin with the prefix."""

    prefix: str
    count: int


class GetTallies(Struct, frozen=True, tag=True):
    """Asks for the partition's A/B counts. The reply is a `Tallies`."""


class CancelModelCalls(Struct, frozen=True, tag=True):
    """Asks the owner to give up slow model calls for a moment, since an erasure is waiting."""


class RowsNamingUser(Struct, frozen=True, tag=True):
    """Asks for the rows that name a user."""

    user_hash: str
    user_id: str  # if it is known. Without it, every key is hashed.


class RowsCitingNotes(Struct, frozen=True, tag=True):
    """Asks for the edits that read one of the notes, or for the notes that link to one."""

    table: Table
    note_ids: frozenset[str]


class RowsOfOwners(Struct, frozen=True, tag=True):
    """Asks for the owners' rows in a table, or for only the first row of each."""

    table: Table
    owners: list[str]
    only_first: bool = False


RowsRequest = RowsNamingUser | RowsCitingNotes | RowsOfOwners
RpcRequest = ReadUser | PlanErasure | CancelModelCalls | SearchUsers | GetTallies | RowsRequest

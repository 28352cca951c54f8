"""The interface between the routes and the process behind them: a worker, or `serve`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

from msgspec import Struct

from tidemem.schemas.messages import Query
from tidemem.schemas.tables import Forgotten
from tidemem.state.owned.exposures import Tallies
from tidemem.streams.dead_letters import Dismissed, Retried
from tidemem.streams.http.metrics import Metrics
from tidemem.streams.lag import Lag
from tidemem.streams.stage import Send, StageContext, Topic
from tidemem.streams.tools import Tools

_T = TypeVar("_T")


class UnavailableError(Exception):
    """A request cannot be served now, and may be sent again."""


class ReadRequest(Struct, frozen=True):
    """A request about one user: a list by the online ranker or by the method, or their memory."""

    wants: Literal["online", "by-method", "memory"]
    query: Query


class ReadResult(Struct, frozen=True):
    json: bytes | None  # None for the memory of an unknown user
    is_current: bool  # whether the view was known to be up to date


class Probed(Protocol):
    """A process that has `/ready` and `/metrics`."""

    async def unready(self) -> str | None:
        """Return why the process is not ready, or None if it is."""

    def lm_outage(self) -> str | None:
        """Return why the language model cannot be asked, or None if it can."""

    async def scrape(self) -> bytes: ...


class Node(Probed, Protocol):
    """A worker, or `serve`."""

    context: StageContext
    metrics: Metrics
    tools: Tools
    rebuilt: bool

    async def lag(self) -> dict[Topic, Lag] | None:
        """Return each stage's lag, or None if the broker does not answer."""

    async def read(self, work: Callable[[], _T], users: Collection[str] = ()) -> tuple[_T, bool]:
        """Run work on a view with those users, and say whether it was known to be up to date."""

    async def answer(self, question: ReadRequest) -> ReadResult:
        """Answer the question, from whichever process has the user's state."""

    async def users_starting(self, prefix: str, count: int) -> list[str]:
        """Return the first `count` ids with that prefix, of users who have an event."""

    async def tallies(self) -> list[Tallies | None]:
        """Return the arms' counts by partition; None where its owner does not answer."""

    async def accept(self, sends: Sequence[Send]) -> None:
        """Return once the records are stored for good."""

    async def forget(self, user_id: str, until: float | None) -> tuple[Forgotten, bool] | None:
        """Forget a user. Return the marker and whether it was done already; None if unknown."""


class Changes(Struct, frozen=True):
    """Records in the order that they were stored. Ask again with after=next until next is end."""

    records: list[Any]
    next: int
    end: int


@runtime_checkable
class KeepsRecords(Protocol):
    """A node that lists its stored records, as `serve` does, which has no topics to read."""

    async def changes(self, topic: Topic, after: int, until: int | None) -> Changes: ...

    async def retry_letters(self) -> Retried: ...

    async def dismiss_letters(self) -> Dismissed: ...

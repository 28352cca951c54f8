"""Finding what has expired. `observe` and `remember` delete it, as its only writers."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterable

from tidemem.operators.erasure.expiry import expiry_jobs, horizon_of
from tidemem.schemas.batching import batched
from tidemem.schemas.messages import UserJob
from tidemem.schemas.settings import DAY
from tidemem.schemas.tables import AppliedEdit, Exposure, Note
from tidemem.streams.stage import Send, StageContext, Topic

_OWNERS_AT_ONCE = 100  # new events queue behind these
_LEAST_REST_SECONDS, _REST_PER_SECOND = 1.0, 10

log = logging.getLogger(__name__)


async def sweep(
    context: StageContext,
    partitions: Callable[[], Collection[int]],
    find: Callable[[int, float], Awaitable[list[Send]]],
    run: Callable[[list[Send]], Awaitable[None]],
) -> None:
    """Sweep each partition whenever the horizon has moved by a day, or a tenth of the retention.

    `find` gives a partition's `deletions`. `run` sends records, and waits until they are done.
    """
    if (days := context.settings.retention_days) is None:
        return
    swept: dict[int, float] = {}
    while True:
        swept, searched = {number: swept.get(number, -math.inf) for number in partitions()}, 0.0
        for number, last in swept.items():
            horizon = horizon_of(context.view, context.settings)
            if horizon < last + DAY * min(days / 10, 1):
                continue
            began = time.monotonic()
            sends = await find(number, horizon)
            searched += time.monotonic() - began
            for batch in batched(sends, _OWNERS_AT_ONCE):
                await run(batch)
            if sends:
                log.info("Deleting expired events and notes, in %d jobs", len(sends))
            swept[number] = horizon
        await asyncio.sleep(max(_REST_PER_SECOND * searched, _LEAST_REST_SECONDS))


def deletions(
    user_ids: Iterable[str],
    exposures: Iterable[Exposure],
    written: Iterable[Note | AppliedEdit],
    horizon: float,
) -> list[Send]:
    """Return the records that delete those users' expired events, and the expired of those rows."""
    users = sorted({*user_ids, *(row.user_id for row in exposures if row.at < horizon)})
    sends = [Send(Topic.INTERACTIONS_BY_USER, id_, UserJob(id_)) for id_ in users]
    return sends + [Send(Topic.MEMORY_JOBS, j.owner, j) for j in expiry_jobs(written, horizon)]


def covering_expired(until: float | None, context: StageContext) -> float | None:
    """Return an erasure's `until`, so that it also covers a user whose events have all expired."""
    has_expiry = context.settings.retention_days is not None
    return horizon_of(context.view, context.settings) if until is None and has_expiry else until

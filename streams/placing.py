"""Taking up each round of concepts beside the stages, since a large catalogue takes seconds."""

import asyncio
from contextlib import suppress
from functools import partial

from tidemem.streams.view_lock import StaleGenerationError, ViewLock

_POLL_SECONDS = 0.1


async def place_items(lock: ViewLock) -> None:
    """Place the items under each new round, with the view unlocked, until cancelled."""
    concepts = lock.view.shared.concepts
    concepts.may_fall_behind = True
    while True:
        if concepts.is_behind:
            with suppress(StaleGenerationError):
                await lock.run(partial(concepts.catch_up, lock.released))
        await asyncio.sleep(_POLL_SECONDS)

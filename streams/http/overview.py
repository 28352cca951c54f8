"""How a server is doing, as one record: what the console shows."""

import asyncio
import time
from collections.abc import Iterator, Mapping

from msgspec import Struct

from tidemem.schemas.settings import Budget
from tidemem.streams.http.activity import TICK_SECONDS, Tick
from tidemem.streams.http.arms import Splits, compare_arms
from tidemem.streams.http.node import Node
from tidemem.streams.input_warnings import InputWarning
from tidemem.streams.lag import Lag, memory_backlog, memory_staleness
from tidemem.streams.stage import Topic

_STALE_SECONDS = 30


class LmOverview(Struct, frozen=True):
    outage: str | None
    calls: int  # by this process
    tokens: int
    budget: Budget


class Overview(Struct, frozen=True):
    """The answer to `/status`. Lag is the whole deployment's, and null while the broker is down."""

    now: float
    started_at: int
    problems: list[str]
    input_warnings: list[InputWarning]  # counted by this process
    method: str
    rows: dict[str, int]
    lag: dict[Topic, Lag] | None
    memory_backlog: int | None
    memory_staleness_seconds: float | None
    lm: LmOverview | None
    drift_alarms: int
    tick_seconds: int
    timeline: list[Tick]
    recent_users: list[str]
    splits: Splits | None  # null if the settings have none


async def overview(node: Node) -> Overview:
    unready, lag, splits = await asyncio.gather(node.unready(), node.lag(), _splits(node))
    metrics, account = node.metrics, node.tools.account
    lm = LmOverview(node.lm_outage(), account.calls, account.tokens, account.budget)
    return Overview(
        now=time.time(),
        started_at=metrics.activity.total.at,
        problems=[*([f"Not ready: {unready}."] if unready else []), *_problems(node, lag)],
        input_warnings=node.context.input_warnings.listed(),
        method=node.context.settings.method.name,
        rows=metrics.rows(),
        lag=lag,
        memory_backlog=memory_backlog(lag) if lag else None,
        memory_staleness_seconds=memory_staleness(lag) if lag else None,
        lm=lm if node.tools.lms.memory else None,
        drift_alarms=metrics.drift_alarms,
        tick_seconds=TICK_SECONDS,
        timeline=metrics.activity.timeline(),
        recent_users=metrics.activity.recent_users(),
        splits=splits,
    )


async def _splits(node: Node) -> Splits | None:
    lists = node.context.settings.lists
    return compare_arms(lists, await node.tallies()) if lists.splits else None


def _problems(node: Node, lag: Mapping[Topic, Lag] | None) -> Iterator[str]:
    if lag is None:
        yield "The broker does not answer, so nothing new is taken in."
    if outage := node.lm_outage():
        yield f"The language model cannot be asked, so its work waits: {outage}"
    if unasked := sum(usage.over_budget for usage in list(node.tools.account.by_purpose.values())):
        yield f"The language model's budget is spent; questions not asked: {unasked:,}."
    for topic, (records, seconds) in ((t, (g.records, g.seconds)) for t, g in (lag or {}).items()):
        if seconds >= _STALE_SECONDS:
            yield f"{topic} is {seconds:,.0f} s behind; records waiting: {records:,}."
    if refused := node.metrics.last_refusal():
        yield f"A record was refused in the last five minutes: {refused}"

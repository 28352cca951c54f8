"""Running a shadow in a terminal, for `shadow` and `drift --live`."""

import asyncio
import logging
import os
import sys
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AsyncExitStack
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from tidemem.cli.display.shadow import rolling_display, shadow_report
from tidemem.cli.display.terminal import console_for, fail, plain, show_result, warn
from tidemem.cli.resources.cluster import connection_of
from tidemem.cli.resources.process import on_interrupt
from tidemem.inference.account import Account
from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.operators.lm.known_answers import check_models
from tidemem.replay.drift.results import LiveExperiment
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.evaluation.live.feed import Feed, RecordSource
from tidemem.replay.evaluation.live.harness import live_harness, systems_named
from tidemem.replay.evaluation.live.results import ShadowNode, ShadowResults, save_shadow
from tidemem.replay.evaluation.live.served_source import ServedSource
from tidemem.replay.evaluation.live.shadow import Shadow
from tidemem.replay.keywords import open_models
from tidemem.replay.runs.run_folder import check_destination
from tidemem.replay.runs.saved_run import SavedRows, open_rows
from tidemem.schemas.errors import InputError
from tidemem.schemas.prompts import load_prompts
from tidemem.schemas.settings import Settings
from tidemem.streams.http.client import Client, open_client
from tidemem.streams.http.node import UnavailableError
from tidemem.streams.http.probes import probe_routes
from tidemem.streams.http.server import bind, serving, url_of
from tidemem.streams.kafka.connection import load_config
from tidemem.streams.kafka.read_only_consumer import open_read_only_consumer
from tidemem.streams.stage import Topic

_STOP_SECONDS = 10
_SUMMARY_SHARE = 0.1  # of the time, at most, goes to bootstrapping the window

_T = TypeVar("_T")


def run_shadow(arguments: Namespace, scenario: DriftScenario | None = None) -> None:
    """Score systems on a stream. With a scenario, it is planted in their copy of the stream."""
    if (arguments.kafka is None) == (arguments.url is None):
        raise InputError("name the stream with either --kafka HOST:PORT, or --url for `serve`")
    if arguments.url is not None and (arguments.topic or arguments.items_topic):
        raise InputError("--topic and --items-topic need --kafka")
    if scenario and arguments.until_caught_up and arguments.score_from is None:
        raise InputError("--until-caught-up needs --change-at, or nothing follows the change")
    if arguments.skip_backlog and arguments.until_caught_up:
        raise InputError("--skip-backlog leaves --until-caught-up nothing to read; drop one")
    if arguments.out:
        check_destination(arguments.out, replace=arguments.replace)
    with threadpool_limits(1, "blas"):  # sums must not depend on the cores
        asyncio.run(_shadow(arguments, scenario))


async def _shadow(arguments: Namespace, scenario: DriftScenario | None) -> None:
    token, terminal = load_config(arguments.config).http_token, console_for(stderr=True)
    saved = open_rows(arguments.warm_start) if arguments.warm_start else None
    base = _base_settings(arguments, saved)
    systems = systems_named(arguments.systems, arguments.settings, base, tuple(arguments.set))
    async with AsyncExitStack() as stack:
        listener = None
        if arguments.port is not None:
            listener = stack.enter_context(bind(arguments.host, arguments.port, token))
        source = await _open_source(arguments, token, stack)
        terminal.print(plain(f"Shadowing {source.names[Topic.INTERACTIONS]}; Ctrl-C stops."))
        shadow, score_from = _open_shadow(arguments, systems, base, scenario), arguments.score_from
        if saved:
            shadow.restore(write.row for write in saved.writes if write.row)
        if score_from is None and (arguments.until_caught_up or arguments.skip_backlog):
            score_from = 0.0
        steps, console, began = _Steps(), None, time.monotonic()
        feed = Feed(source, shadow, score_from, steps.run)
        scores, drift = shadow.rolling.scores(), shadow.drift()
        if scenario and (url := arguments.console or arguments.url):
            console = _ConsoleFeed(await stack.enter_async_context(open_client(url, token)))

        def results() -> ShadowResults:
            return ShadowResults.of(feed, scores, drift)

        async def show_in_console(*, has_ended: bool) -> None:
            if console and scenario:
                lead = shadow.harness.lead
                await console.show(
                    LiveExperiment(scenario.name, lead, scores.scored, has_ended, drift)
                )

        if listener:
            routes = probe_routes(ShadowNode(results), token)
            await stack.enter_async_context(serving(routes, listener, token))
            terminal.print(plain(f"Metrics at {url_of(listener)}/metrics"))

        reading = asyncio.create_task(feed.run(until_caught_up=arguments.until_caught_up))
        on_interrupt(reading.cancel)
        await show_in_console(has_ended=False)
        pause = every = arguments.every or (1 if terminal.is_terminal else 10)
        with rolling_display(terminal) as display:
            while (await asyncio.wait([reading], timeout=pause))[1]:
                started = time.monotonic()
                scores = await asyncio.to_thread(shadow.rolling.scores)
                if shadow.change:
                    measuring = asyncio.ensure_future(steps.run(shadow.drift))
                    await asyncio.wait([reading, measuring], return_when=asyncio.FIRST_COMPLETED)
                    drift = drift if measuring.cancel() else measuring.result()
                pause = max(every, (time.monotonic() - started) / _SUMMARY_SHARE)
                display(results())
                await show_in_console(has_ended=False)
        has_finished = steps.finish(_STOP_SECONDS)

        # Whatever stopped it, what was measured is shown.
        scores, drift = shadow.rolling.scores(), shadow.drift() if has_finished else drift
        await show_in_console(has_ended=True)
        found = results()
        show_result(arguments, found, *shadow_report(found))
        if not has_finished:  # a step waits for a model, and a thread cannot be interrupted
            if arguments.out:
                fail(f"a step did not end in {_STOP_SECONDS} s, so {arguments.out} was not saved")
            sys.stdout.flush()
            os._exit(1 if arguments.out else 0)
        if arguments.out:
            seconds = time.monotonic() - began
            save_shadow(arguments.out, shadow, found, base, seconds, replace=arguments.replace)
            terminal.print(plain(f"Saved to {arguments.out}."))
        if not reading.cancelled():
            reading.result()


def _base_settings(arguments: Namespace, saved: SavedRows | None) -> Settings:
    base = saved.settings.for_live() if saved else Settings()
    encoder = SentenceEncoder(arguments.encoder or base.encoder)
    if saved and encoder.name != base.encoder:
        raise InputError(f"{arguments.warm_start} was embedded by {base.encoder}; drop --encoder")
    if not saved:
        base = replace(base, encoder=encoder.name, encoder_prompts=encoder.prompts)
    prompts = load_prompts(arguments.prompts) if arguments.prompts else base.prompts
    return replace(base, seed=arguments.seed, prompts=prompts)


def _open_shadow(
    arguments: Namespace,
    systems: dict[str, Settings | None],
    base: Settings,
    scenario: DriftScenario | None,
) -> Shadow:
    encoder = CachedEncoder(SentenceEncoder(base.encoder, base.encoder_prompts), cache_folder())
    models = open_models(vars(arguments), cache_folder())
    methods = [settings.method for settings in systems.values() if settings]
    check = check_models(models, methods, base, Account(arguments.budget), arguments.lm_scoring)
    warn(*check.remarks)
    budget, plants = check.left_of(arguments.budget), scenario is not None
    return Shadow(
        live_harness(systems, encoder, base.seed, models, budget, detects_drift=plants),
        arguments.window,
        on_demand=plants or arguments.on_demand,
        most=arguments.count,
        keeps_ranks=arguments.out is not None,
        scenario=scenario,
    )


async def _open_source(arguments: Namespace, token: str, stack: AsyncExitStack) -> RecordSource:
    """Open the stream that the flags name. Its first round is what it holds now."""
    log, handler = logging.getLogger("tidemem"), _Warnings()
    log.addHandler(handler)
    stack.callback(log.removeHandler, handler)
    source: RecordSource
    if arguments.url is not None:
        source = ServedSource(await stack.enter_async_context(open_client(arguments.url, token)))
    else:
        connection = connection_of(arguments)
        events = arguments.topic or connection.prefix + Topic.INTERACTIONS
        items = arguments.items_topic or connection.prefix + Topic.ITEMS
        if events == items:
            raise InputError("interactions and items need a topic each; check --items-topic")
        names = {Topic.INTERACTIONS: events, Topic.ITEMS: items}
        source = topics = await stack.enter_async_context(
            open_read_only_consumer(connection, names)
        )
        topics.require(Topic.INTERACTIONS, "--prefix or --topic")
        if arguments.items_topic:
            topics.require(Topic.ITEMS, "--items-topic")
        elif not topics.has(Topic.ITEMS) and not arguments.warm_start:
            warn(f"There is no topic {items}, so items have no text to rank by.")
    await source.begin(skip_interactions=arguments.skip_backlog)
    return source


class _Steps:
    """Runs the shadow's steps on one thread, so that signals and scrapes are answered meanwhile."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "shadow")

    def run(self, work: Callable[[], _T]) -> Awaitable[_T]:
        return asyncio.wrap_future(self._thread.submit(work))

    def finish(self, seconds: float) -> bool:
        """Wait for the step in hand, and return whether it ended in time."""
        last = self._thread.submit(lambda: None)
        self._thread.shutdown(wait=False)
        return not wait([last], seconds).not_done


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


class _ConsoleFeed:
    """Sends an experiment's results to a console, and only warns if the console is down."""

    def __init__(self, client: Client) -> None:
        self._client, self._is_up = client, True

    async def show(self, experiment: LiveExperiment) -> None:
        try:
            await self._client.call("PUT", "/experiment", experiment, msgspec.Raw)
        except (UnavailableError, InputError) as error:
            if self._is_up:
                warn(f"The console cannot show the experiment: {error}")
            self._is_up = False
        else:
            self._is_up = True

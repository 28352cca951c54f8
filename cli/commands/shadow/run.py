"""Runs `tidemem shadow`."""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AsyncExitStack, ExitStack

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from tidemem.cli.display.shadow import report, rolling_display
from tidemem.cli.display.terminal import console_for, plain, show, show_json, warn
from tidemem.cli.resources.cluster import connection_of
from tidemem.cli.resources.models import models_of
from tidemem.inference.account import Account
from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import Encoder, SentenceEncoder
from tidemem.operators.lm.known_answers import check_models
from tidemem.replay.runs.saved_run import SavedRows, open_rows
from tidemem.replay.shadowing.feed import Feed, Gate
from tidemem.replay.shadowing.results import ShadowNode, ShadowResults, results_of
from tidemem.replay.shadowing.settings import lineup
from tidemem.replay.shadowing.shadow import Shadow
from tidemem.replay.shadowing.systems import SideBySide
from tidemem.schemas.errors import InputError
from tidemem.schemas.prompts import load_prompts
from tidemem.schemas.settings import Settings
from tidemem.streams.http.probes import probe_routes
from tidemem.streams.http.server import bind, serving, url_of
from tidemem.streams.kafka import onlooker
from tidemem.streams.kafka.connection import Connection
from tidemem.streams.stage import Topic

_STOP_SECONDS = 10
_SUMMARY_SHARE = 0.1  # of the time, at most, goes to bootstrapping the window


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn([record.getMessage()])


class _Steps:
    """They run on a thread of their own, so that signals and scrapes are answered meanwhile."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "shadow")
        self._latest: Future[None] = self._thread.submit(lambda: None)

    async def compute(self, work: Callable[[], None]) -> None:
        self._latest = self._thread.submit(work)
        await asyncio.wrap_future(self._latest)

    def finish(self, seconds: float) -> bool:
        self._thread.shutdown(wait=False)
        return self._latest.cancelled() or not wait([self._latest], seconds).not_done


def run(arguments: Namespace) -> None:
    connection = connection_of(arguments)
    if arguments.skip_backlog and arguments.until_caught_up:
        raise InputError("--skip-backlog leaves --until-caught-up nothing to read; drop one")
    saved = open_rows(arguments.warm_start) if arguments.warm_start else None
    base = _base_settings(arguments, saved)
    systems = lineup(arguments.systems, arguments.settings, base, tuple(arguments.set))
    encoder = CachedEncoder(SentenceEncoder(base.encoder, base.encoder_prompts), cache_folder())

    def build() -> Shadow:
        models = models_of(arguments, cache_folder())
        methods = [settings.method for settings in systems.values() if settings]
        budget = arguments.budget
        verdict = check_models(models, methods, base, Account(budget), arguments.lm_scoring)
        warn(verdict.remarks)
        together = SideBySide(systems, encoder, base.seed, models, verdict.left_of(budget))
        shadow = Shadow(
            together, arguments.window, on_demand=arguments.on_demand, most=arguments.count
        )
        if saved:
            shadow.restore(write.row for write in saved.writes if write.row)
        return shadow

    with ExitStack() as stack:
        listener = None
        if arguments.port is not None:
            token = connection.config.http_token
            listener = stack.enter_context(bind(arguments.host, arguments.port, token))
        stack.enter_context(threadpool_limits(1, "blas"))  # sums must not depend on the cores
        onlooker.log.addHandler(handler := _Warnings())
        stack.callback(onlooker.log.removeHandler, handler)
        asyncio.run(_shadow(arguments, connection, build, encoder, listener))


def _base_settings(arguments: Namespace, saved: SavedRows | None) -> Settings:
    base = saved.settings.for_live() if saved else Settings()
    encoder = SentenceEncoder(arguments.encoder or base.encoder)
    if saved and encoder.name != base.encoder:
        raise InputError(f"{arguments.warm_start} was embedded by {base.encoder}; drop --encoder")
    if not saved:
        base = replace(base, encoder=encoder.name, encoder_prompts=encoder.prompts)
    prompts = load_prompts(arguments.prompts) if arguments.prompts else base.prompts
    return replace(base, seed=arguments.seed, prompts=prompts)


async def _shadow(
    arguments: Namespace,
    connection: Connection,
    build: Callable[[], Shadow],
    encoder: Encoder,
    listener: socket.socket | None,
) -> None:
    names = {
        Topic.INTERACTIONS: arguments.topic or connection.prefix + Topic.INTERACTIONS,
        Topic.ITEMS: arguments.items_topic or connection.prefix + Topic.ITEMS,
    }
    if len(set(names.values())) == 1:
        raise InputError(
            "interactions and items need a topic each; check --topic and --items-topic"
        )
    console = console_for(stderr=True)
    async with AsyncExitStack() as stack:
        source = await stack.enter_async_context(onlooker.open_onlooker(connection, names))
        source.require(Topic.INTERACTIONS, "--prefix or --topic")
        if arguments.items_topic:
            source.require(Topic.ITEMS, "--items-topic")
        elif not source.has(Topic.ITEMS) and not arguments.warm_start:
            warn([f"There is no topic {names[Topic.ITEMS]}, so items have no text to rank by."])
        await source.begin(skip_interactions=arguments.skip_backlog)
        console.print(plain(f"Shadowing {names[Topic.INTERACTIONS]}; Ctrl-C stops."))
        shadow, steps, score_from = build(), _Steps(), arguments.score_from
        if score_from is None and (arguments.until_caught_up or arguments.skip_backlog):
            score_from = 0.0
        feed = Feed(source, shadow, Gate(shadow.counts, encoder), score_from, steps.compute)
        standings = shadow.board.standings()

        def results() -> ShadowResults:
            return results_of(shadow, feed, source, standings)

        if listener:
            token = connection.config.http_token
            routes = probe_routes(ShadowNode(results), token)
            await stack.enter_async_context(serving(routes, listener, token))
            console.print(plain(f"Metrics at {url_of(listener)}/metrics"))

        reading = asyncio.create_task(feed.run(until_caught_up=arguments.until_caught_up))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, reading.cancel)
        pause = every = arguments.every or (1 if console.is_terminal else 10)
        with rolling_display(console) as display:
            while (await asyncio.wait([reading], timeout=pause))[1]:
                started = time.monotonic()
                standings = await asyncio.to_thread(shadow.board.standings)
                pause = max(every, (time.monotonic() - started) / _SUMMARY_SHARE)
                display(results())
        has_finished = steps.finish(_STOP_SECONDS)

        # Whatever stopped it, what was measured is shown.
        standings = shadow.board.standings()
        if arguments.json:
            show_json(results())
        else:
            show(*report(results()))
        if not has_finished:  # a step waits for a model, and a thread cannot be interrupted
            sys.stdout.flush()
            os._exit(0)
        if not reading.cancelled():
            reading.result()

"""Run the pipeline live on Kafka."""

import asyncio
import dataclasses
import logging
import os
from argparse import SUPPRESS, Namespace
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tidemem.cli.flags import Flags, number, whole
from tidemem.cli.resources.process import log_to_stderr, stopping, tuned
from tidemem.schemas.settings import Budget

log = logging.getLogger(__name__)


def add_flags(add: Flags) -> None:
    add.kafka().new_topics()
    add("--data-dir DIR", "where to keep tables and caches; safe to lose", Path)
    add.node()
    add("--requests-only", "answer requests, but recommend nothing after events, as in catching up")
    linger = "how long memory updates and training wait for a fuller batch"
    add("--linger SECONDS", linger, number(0, 600), default=0.5)
    silence = "the silence after which a worker's partitions go to others"
    add("--session-timeout SECONDS", silence, number(6, 30), default=10)
    copies = "other workers that keep a copy of each partition, for a quick takeover"
    add("--standbys N", copies, whole(0, 100), default=1)
    add("--replay-terms DIR", SUPPRESS, Path)


def run(arguments: Namespace) -> None:
    from tidemem.cli.resources.cluster import connection_of
    from tidemem.cli.resources.node import begin_checking, open_encoder, open_tools, revision_of
    from tidemem.cli.resources.replay_terms import ReplayTerms, report_spend
    from tidemem.inference.account import Account
    from tidemem.inference.cache import cache_folder
    from tidemem.replay.keywords import open_models
    from tidemem.replay.report.console import CONSOLE
    from tidemem.streams.http.server import bind
    from tidemem.streams.http.site import serving_node
    from tidemem.streams.kafka.cluster import Cluster, open_cluster
    from tidemem.streams.kafka.deployment import join
    from tidemem.streams.kafka.manifest import holds_memory
    from tidemem.streams.kafka.topics import ensure_topics
    from tidemem.streams.kafka.worker.node import WorkerOptions, open_node
    from tidemem.streams.kafka.worker.spend import open_ledger

    async def work(cluster: Cluster, stop: asyncio.Event) -> None:
        await ensure_topics(cluster, partitions=arguments.partitions, replicas=arguments.replicas)
        encoders, revise = partial(open_encoder, cache), revision_of(arguments)
        manifest = await join(cluster, encoders, arguments.encoder, revise)
        settings = manifest.settings
        if arguments.requests_only:  # for this worker alone, so it is not stored
            settings = replace(settings, recommend_after_events=False)
        tools = open_tools(settings, models, arguments.budget, cache)
        if settings.recommend_after_events and not await holds_memory(cluster):
            await asyncio.to_thread(tools.instruction_encoder.encode, [""])  # it is needed at once
        if terms := arguments.replay_terms and ReplayTerms.read(arguments.replay_terms):
            terms.connect(models)
            account = Account(terms.budget)
            tools = dataclasses.replace(tools, account=account, reflects_on=terms.reflects_on)
        lms = " and ".join(m.backend.name or m.backend.source for m in models.by_role().values())
        log.info(
            f"Topics {connection.prefix}*, {manifest.partitions} partitions; "
            f"{settings.method.name} method, {settings.encoder} encoder, "
            f"{settings.rules.name} rules, language model: {lms or 'none'}"
        )
        async with AsyncExitStack() as stack:
            if models.memory and tools.account.budget != Budget():
                ledger = open_ledger(cluster, arguments.replicas)
                tools.account.ledger = await stack.enter_async_context(ledger)
            if models.memory and not terms:
                await begin_checking(tools, settings, arguments.lm_scoring)
            folder = arguments.data_dir or cache
            how = WorkerOptions(
                folder, arguments.linger, arguments.session_timeout, arguments.standbys
            )
            node = await stack.enter_async_context(
                open_node(cluster, manifest, settings, tools, how)
            )
            async with serving_node(node, CONSOLE, listener, token):
                await node.run(stop)
        if terms:
            report_spend(arguments.replay_terms, tools.account)

    async def connect() -> None:
        with_stdin = arguments.stop_with_stdin
        async with stopping(with_stdin=with_stdin) as stop, open_cluster(connection) as cluster:
            await work(cluster, stop)

    connection, cache = connection_of(arguments), cache_folder(arguments.data_dir)
    log_to_stderr()
    models, token = open_models(vars(arguments), cache), connection.config.http_token
    with bind(arguments.host, arguments.port, token) as listener, tuned():
        asyncio.run(connect())
    log.info("Stopped")
    if models.memory:
        os._exit(0)  # not to wait for the calls of a batch that was given up

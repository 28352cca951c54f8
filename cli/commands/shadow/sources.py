"""What a shadow reads, and where it shows an experiment."""

import logging
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from tidemem.cli.display.terminal import warn
from tidemem.cli.resources.cluster import connection_of
from tidemem.replay.drift.results import Experiment
from tidemem.replay.shadowing.feed import Stream
from tidemem.replay.shadowing.served_source import ServedSource
from tidemem.schemas.errors import InputError
from tidemem.streams.http.client import Client, open_client
from tidemem.streams.http.node import UnavailableError
from tidemem.streams.kafka.onlooker import open_onlooker
from tidemem.streams.stage import Topic


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn([record.getMessage()])


def check_source(arguments: Namespace) -> None:
    if (arguments.kafka is None) == (arguments.url is None):
        raise InputError("name the stream with either --kafka HOST:PORT, or --url for `serve`")
    if arguments.url is None:
        connection_of(arguments)
    elif arguments.topic or arguments.items_topic:
        raise InputError("--topic and --items-topic need --kafka")


@asynccontextmanager
async def open_stream(arguments: Namespace, token: str) -> AsyncIterator[Stream]:
    """With its first round fixed: what it holds now."""
    log, handler = logging.getLogger("tidemem"), _Warnings()
    log.addHandler(handler)
    try:
        async with _topics(arguments) if arguments.url is None else _served(arguments, token) as s:
            await s.begin(skip_interactions=arguments.skip_backlog)
            yield s
    finally:
        log.removeHandler(handler)


@asynccontextmanager
async def _served(arguments: Namespace, token: str) -> AsyncIterator[Stream]:
    async with open_client(arguments.url, token) as client:
        yield ServedSource(client)


@asynccontextmanager
async def _topics(arguments: Namespace) -> AsyncIterator[Stream]:
    connection = connection_of(arguments)
    names = {
        Topic.INTERACTIONS: arguments.topic or connection.prefix + Topic.INTERACTIONS,
        Topic.ITEMS: arguments.items_topic or connection.prefix + Topic.ITEMS,
    }
    if len(set(names.values())) == 1:
        raise InputError(
            "interactions and items need a topic each; check --topic and --items-topic"
        )
    async with open_onlooker(connection, names) as source:
        source.require(Topic.INTERACTIONS, "--prefix or --topic")
        if arguments.items_topic:
            source.require(Topic.ITEMS, "--items-topic")
        elif not source.has(Topic.ITEMS) and not arguments.warm_start:
            warn([f"There is no topic {names[Topic.ITEMS]}, so items have no text to rank by."])
        yield source


class ConsoleFeed:
    """A console that is down costs the experiment nothing but a warning."""

    def __init__(self, client: Client) -> None:
        self._client, self._is_up = client, True

    async def show(self, experiment: Experiment) -> None:
        try:
            await self._client.call("PUT", "/experiment", experiment, msgspec.Raw)
        except (UnavailableError, InputError) as error:
            if self._is_up:
                warn([f"The console cannot show the experiment: {error}"])
            self._is_up = False
        else:
            self._is_up = True

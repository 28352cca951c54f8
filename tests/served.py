"""`serve` on a thread of the test's process, with the fake encoder."""

import asyncio
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial

from fakes import WordEncoder
from live import PATIENCE_SECONDS, Calls, eventually

from tidemem.inference.account import Account
from tidemem.inference.models import Models
from tidemem.replay.progress import silent
from tidemem.replay.report.console import CONSOLE
from tidemem.replay.runs.saved_run import open_memory
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Table
from tidemem.state.view import View
from tidemem.streams.http.server import bind, url_of
from tidemem.streams.http.site import serving_node
from tidemem.streams.local.database import FolderManifest
from tidemem.streams.local.journal import Journal, own_database
from tidemem.streams.local.node import LocalNode
from tidemem.streams.local.reopen import reopened
from tidemem.streams.stage import Send
from tidemem.streams.tools import Tools
from tidemem.streams.topology import STAGE_OF


class Server(Calls):
    def __init__(self, node, url):
        self.node, self.url, self.loop = node, url, asyncio.get_running_loop()

    def settle(self):
        eventually(lambda: not any(lag.records for lag in asyncio.run(self.node.lag()).values()))
        asyncio.run(self.node.read(lambda: None))  # the last batch has let go of the view
        self.node._journal.flush().result()


class ServedRuntime:
    """A server's stages as a `Runtime`. It publishes nothing, so its outputs are kept here."""

    def __init__(self, server):
        self._server, self._sends, self._outputs = server, [], defaultdict(list)
        journal, change = server.node._journal, server.node._journal.change

        def keeping_outputs(sends, *more, **named):
            for sent in sends:
                self._outputs[sent.topic].append(sent.record)
            change(sends, *more, **named)

        journal.change = keeping_outputs

    def send(self, topic, key, record):
        self._sends.append(Send(topic, key, record))

    def drain(self):
        node, sends, self._sends = self._server.node, self._sends, []

        async def drained():
            await node.accept(sends)
            await node._stages.until(lambda: not any(map(node._journal.waiting, STAGE_OF)))
            await node.read(lambda: None)

        asyncio.run_coroutine_threadsafe(drained(), self._server.loop).result(PATIENCE_SECONDS)

    def take(self, topic):
        return self._outputs.pop(topic, [])

    def live_view(self):
        return self._server.node.context.view

    def view(self):
        """As the next start would load it."""
        load = self._server.node._journal.after_storing
        return load(lambda database: database.load_view(database.manifest())).result()


def settle(*servers):
    """For a server or workers in other processes."""

    def is_idle(server):
        lag = server.json("/status")["lag"]  # null if the broker was slow to give it
        return lag and not any(stage["records"] for stage in lag.values())

    for server in servers:
        eventually(partial(is_idle, server))


@contextmanager
def served(folder, token="", lm=None, run=None, **settings):
    settings = Settings(**{"encoder": "words", "recommend_after_events": False} | settings)
    manifest, encoder = FolderManifest(WordEncoder.dimension, settings), WordEncoder()
    account = Account(charges_cached=False, is_live=True)
    tools = Tools(encoder, encoder, Models(lm), account, folder.parent)
    started, ended = Future(), Future()

    async def serve(database, listener):
        if not database.manifest():
            first = open_memory(run, tuple(Table)).view if run else View(manifest.dimension)
            database.begin(manifest, first)
        view, stop = reopened(database, manifest, silent), asyncio.Event()
        with closing(Journal(database)) as journal:
            node = LocalNode(journal, view, settings, tools)
            async with serving_node(node, CONSOLE, listener, token):
                started.set_result((Server(node, url_of(listener)), stop))
                await node.run(stop)
            await node.save_derived()

    def own():
        try:
            with own_database(folder) as database, bind("127.0.0.1", 0, token) as listener:
                asyncio.run(serve(database, listener))
            ended.set_result(None)
        except Exception as error:
            (ended if started.done() else started).set_exception(error)

    threading.Thread(target=own, daemon=True).start()
    server, stop = started.result(PATIENCE_SECONDS)
    try:
        yield server
    finally:
        if not stop.is_set():
            server.loop.call_soon_threadsafe(stop.set)
        ended.result(PATIENCE_SECONDS)

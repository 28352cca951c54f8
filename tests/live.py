"""Real workers on a real broker, and a verifier of what they stored."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import msgspec
from aiokafka.admin import NewTopic
from forked import Forked
from prometheus_client.parser import text_string_to_metric_families
from rocksdict import Options, Rdict

from tidemem.schemas.messages import Envelope
from tidemem.schemas.tables import RANKER, Concepts, Table
from tidemem.streams.kafka.connection import Config, Connection
from tidemem.streams.kafka.manifest import require_manifest
from tidemem.streams.kafka.one_user import read_user
from tidemem.streams.kafka.remote import open_remote
from tidemem.streams.kafka.topics import delete_topics, ensure_topics
from tidemem.streams.stage import Topic

PATIENCE_SECONDS = 240


def eventually(found):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := found()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def require_same(found, expected):
    """Compare two multisets. The soak runs outside pytest, so this shows the difference itself."""
    found, expected = Counter(found), Counter(expected)
    lacking, extra = expected - found, found - expected
    assert not lacking, f"lacking: {lacking.most_common(20)}; extra: {extra.most_common(20)}"
    assert not extra, f"extra: {extra.most_common(20)}"


class Calls:
    """Of the routes at `url`."""

    def call(self, method, path, body=None, **headers):
        """The status and the answer, which must be JSON."""
        if body is not None:
            headers = {"Content-Type": "application/json"} | headers
        is_raw = body is None or isinstance(body, bytes | Iterator)
        response = self._open(method, path, body if is_raw else json.dumps(body).encode(), headers)
        assert response.headers["Content-Type"].startswith("application/json")
        return response.status, json.load(response)

    def post(self, path, body):
        status, answer = self.call("POST", path, body)
        assert status in (200, 202), answer
        return answer

    def get(self, path, **headers):
        return self._open("GET", path, None, headers)

    def json(self, path):
        """An answer that is up to date. On a busy machine a worker's wait for that can time out."""

        def current():
            response = self.get(path)
            return response.status != 503 and "Tidemem-Stale" not in response.headers and response

        return json.load(eventually(current))

    def listed(self, path):
        return [item["item_id"] for item in self.json(path)["items"]]

    def metric(self, name, **labels):
        def scraped():
            """The figures of lag are left out while the broker is slow to give them."""
            text = self.get("/metrics").read().decode()
            is_of_lag = name.startswith(("lag_", "lost_", "memory_"))
            return not (is_of_lag and "broker_up 0" in text) and text

        families = text_string_to_metric_families(eventually(scraped))
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if (s.name, s.labels) == (f"tidemem_{name}", labels))

    def _open(self, method, path, data, headers):
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            return _DIRECT.open(request, timeout=PATIENCE_SECONDS)
        except urllib.error.HTTPError as refusal:
            return refusal


class WorkerProcess(Calls):
    def __init__(self, flags, folder, environment, real_encoder, data, command="worker"):
        folder.mkdir()
        self.data = data or folder / "data"
        self._log = folder / "log"
        flags = (*_QUICK[command], "--port=0", "--stop-with-stdin", *flags)
        if "--demo" not in flags:
            flags = (f"--data-dir={self.data}", *flags)
        inherited = {name: value for name, value in os.environ.items() if name != "TIDEMEM_CACHE"}
        words = [command, *map(str, flags)]
        environment = inherited | {"OMP_NUM_THREADS": "1"} | environment
        with self._log.open("wb") as log:
            if real_encoder:
                program = [sys.executable, "-m", "tidemem.cli", *words]
                self.process = subprocess.Popen(
                    program, stdin=subprocess.PIPE, stderr=log, env=environment
                )
            else:
                self.process = Forked(words, environment, self._log)

    @property
    def log(self):
        return self._log.read_text()

    def ready(self):
        self._logged("Ready")
        return self

    @property
    def partitions(self):
        """Its own, and its standbys, since the last rebalance."""
        own, standbys = re.findall(r"partitions (\[.*?]) and standbys (\[.*?])", self.log)[-1]
        return json.loads(own), json.loads(standbys)

    @property
    def url(self):
        return "http://127.0.0.1:" + self._logged(r"HTTP on \S+:(\d+)")[1]

    def frozen(self):
        stat = Path(f"/proc/{self.process.pid}/stat")
        eventually(lambda: stat.read_text().split()[2] == "T")

    def exit_code(self):
        return self.process.wait(PATIENCE_SECONDS)

    def stop(self):
        self.process.terminate()
        return self.exit_code()

    def _logged(self, pattern):
        def found():
            assert self.process.poll() is None, self.log
            return re.search(pattern, self.log)

        return eventually(found)


WORKER = Path(__file__).with_name("worker_process.py")
_QUICK = {"worker": ("--linger=0", "--session-timeout=6"), "serve": ()}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Stack:
    """A prefix of its own on a broker, with the workers that a test starts there."""

    def __init__(self, address, folder, config=None):
        self.address, self.prefix = address, f"test-{secrets.token_hex(4)}."
        self.flags = ("--kafka", address, "--prefix", self.prefix)
        self.connection = Connection(address, self.prefix, config or Config())
        self.workers, self.sent = [], []
        self._folder, self._cleanup = folder, ExitStack()
        self.deadline = time.monotonic() + 2 * PATIENCE_SECONDS

    def __enter__(self):
        self.runtime = self._cleanup.enter_context(open_remote(self.connection, self._check))
        self.cluster, self.run = self.runtime.cluster, self.runtime.run
        return self

    def __exit__(self, *error):
        with self._cleanup:
            for worker in self.workers:
                worker.process.kill()
                worker.process.communicate()
                print(worker.log)  # pytest shows it if the test failed
            self.run(delete_topics(self.cluster))

    def create_topics(self, partitions=None):
        self.run(self.cluster.refresh())
        self.run(ensure_topics(self.cluster, partitions=partitions))
        return self

    def make_topic(self, name, partitions=4, **configs):
        """As an operator would, by hand."""
        configs = {key.replace("_", "."): str(value) for key, value in configs.items()}
        topic = NewTopic(self.prefix + name, partitions, 1, topic_configs=configs)
        self.run(self.cluster.admin.create_topics([topic]))
        eventually(
            lambda: self.run(self.cluster.refresh()) or name in self.cluster.partition_counts
        )

    def start(self, *flags, real_encoder=False, data=None, **environment):
        folder = self._folder / f"{self.prefix}worker-{len(self.workers)}"
        flags = (*self.flags, *flags)
        self.workers.append(WorkerProcess(flags, folder, environment, real_encoder, data))
        return self.workers[-1]

    def produce(self, topic, records, keyed=True):
        """Without waiting for the workers. Keys are arbitrary, which must not matter."""
        for at, record in enumerate(records):
            payload = record if isinstance(record, bytes | None) else msgspec.json.encode(record)
            self.runtime.send(topic, str(at) if keyed else None, Envelope(payload))
        self.runtime.flush()

    def send(self, events):
        self.sent += events
        self.produce(Topic.INTERACTIONS, events)

    def records(self, topic):
        return self.run(self.cluster.records(topic))

    def changelog(self):
        return self.records("changelog")

    def shared_view(self):
        """As a new worker would load it."""
        return self.run(read_user(self.cluster, self.run(require_manifest(self.cluster)), "", int))

    def verify_disk(self, worker, partitions):
        """Those partitions of a stopped worker's tables are the changelog's."""
        written = {(record.partition, record.key): record.value for record in self.changelog()}
        for number in partitions:
            (path,) = worker.data.glob(f"tables/*/*/partitions/*-{number}.db")
            with Rdict(str(path), Options(raw_mode=True)) as db:
                held = {key: value for key, value in db.items() if key.startswith(b"[")}
            logged = ((key, v) for (at, key), v in written.items() if v and at == number)
            require_same(held.items(), logged)

    def verify(self):
        """Each event that was sent is once in the tables, its user's notes and its item's count."""
        self.runtime.drain()
        tables = {table.value: {} for table in Table}
        for record in self.changelog():
            table, *key = json.loads(record.key)
            tables[table][tuple(key)] = record.value and msgspec.msgpack.decode(record.value)
        tables = {name: {k: row for k, row in rows.items() if row} for name, rows in tables.items()}
        events = tables["events"].values()
        sent = {(row["user_id"], row["item_id"], row["timestamp"]) for row in self.sent}
        assert sent
        require_same(((e["user_id"], e["item_id"], e["timestamp"]) for e in events), sent)

        counted, catalogue = (shared := self.shared_view()).shared.rows.counters, shared.catalogue
        counts = dict(zip(catalogue.numbers.ids, counted["events"].tolist(), strict=False))
        require_same(counts, (item for _, item, _ in sent))
        notes = tables["notes"].items()
        of_items = {key: note["version"] for key, note in notes if key[0].startswith("item:")}

        def copies():
            found = self.shared_view().memory.notes.values()
            return {note.key: note.version for note in found if note.owner.startswith("item:")}

        eventually(lambda: copies() == of_items)
        learned = tables["concepts"].get((RANKER,), {})
        assert shared.shared.concepts.row == msgspec.convert(learned, Concepts)

        for worker in self.workers:
            if worker.process.poll() is None:
                user = self.sent[0]["user_id"]
                memory = worker.ready().json(f"/users/{quote(user)}/memory")
                own, noted = Counter(item for id_, item, _ in sent if id_ == user), set()
                for note in (n for n in memory["notes"] if n["kind"] in ("interest", "other")):
                    items = {source["item_id"] for source in note["sources"]}
                    assert note["events"] == sum(own[item] for item in items), note
                    noted |= items  # an item with two of the user's tastes lies under both
                assert (memory["events"], noted) == (own.total(), own.keys())
                sizes = {
                    kind: worker.metric("view_rows", kind=kind) for kind in ("events", "users")
                }
                require_same(sizes, {"events": len(sent), "users": len({row[0] for row in sent})})
        return tables

    def _check(self):
        assert any(worker.process.poll() is None for worker in self.workers), "no worker is left"
        assert time.monotonic() < self.deadline, "the workers never caught up"


def stored_notes(explained):
    """Less their strength, which decays at the pace that each worker has derived."""
    return [note | {"strength": None} for note in explained["notes"]]

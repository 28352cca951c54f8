"""`tidemem worker` or `serve` with fake models, and a fault if the environment names one.

FAULT is `TOPIC:MOMENT`, and kills the process in the first transaction with that topic's rows:
`amid` its records, while it is `open`, or once it is `committed`. FREEZE is `TOPIC:TARGET`: the
process stops just as that transaction puts its records for TARGET on the wire, or its `commit`.
With FLAKY, transactions fail in turn before and after they are committed. With STALE_ENDS, the
broker says that the changelog is shorter than it is. While the file
TRAINING_STALL exists, training waits. AN_HOUR is the seconds between upkeeps. With CRAMPED, a
worker holds a few users at a time, and writes checkpoints often; with EAGER_CHECKPOINTS too,
whenever anything has been shared. SILENCE is the seconds after which a model that does not answer
counts as down.
"""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import EndTxnRequest
from fakes import WordEncoder, WordStances

import tidemem.cli.resources.data_folder
import tidemem.cli.resources.traffic
import tidemem.cli.resources.workers
import tidemem.replay.report.console
import tidemem.streams.kafka.worker.node  # noqa: F401  (these are for a fork to find loaded)
from tidemem.cli.main import main
from tidemem.cli.resources import node
from tidemem.inference import circuit_breaker
from tidemem.inference.stance import STANCE_MODEL
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.shared import partial_view
from tidemem.streams.kafka.shared.shared_log import SharedLog
from tidemem.streams.kafka.worker import batches, erasure_cleanup, upkeep
from tidemem.streams.kafka.worker.lease import PartitionLease
from tidemem.streams.kafka.worker.transactions import Producer, StaleProducerError
from tidemem.streams.stages import serve

sources = []  # of the transaction in hand, if it has rows or answers requests


def stalling(work):
    def stalled(*given):
        while Path(os.environ.get("TRAINING_STALL", "/nonexistent")).exists():
            time.sleep(0.05)
        return work(*given)

    return stalled


def mark_transactions():
    attempt = PartitionLease._attempt

    async def marked(self, own):
        topics = (tp.topic.split(".")[-1] for tp in own.offsets)
        sources[:] = [topic for topic in topics if own.writes or topic == "requests"]
        await attempt(self, own)

    PartitionLease._attempt = marked


def plant(topic, moment):
    send, commit = Producer.send, Producer.commit

    def die_at(now):
        if topic in sources and now == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    async def sending(self, outgoing, offsets):
        if topic in sources and moment == "amid":
            outgoing = dict(list(outgoing.items())[::2])
        ends = await send(self, outgoing, offsets)
        die_at("amid")
        return ends

    async def committing(self):
        die_at("open")
        await commit(self)
        die_at("committed")

    Producer.send, Producer.commit = sending, committing


def fail_now_and_then():
    commit, fates = Producer.commit, itertools.cycle(["aborted", "unanswered", "committed"])

    async def flaky(self):
        fate = next(fates) if sources else "committed"
        if fate != "aborted":
            await commit(self)
        if fate != "committed":
            raise StaleProducerError(fate)

    Producer.commit = flaky


def give_stale_ends():
    ends = Cluster.ends

    async def stale(self, partitions):
        found = await ends(self, partitions)
        return {
            tp: end // 2 if tp.topic.endswith("changelog") else end for tp, end in found.items()
        }

    Cluster.ends = stale


def freeze_at_the_last_moment(topic, target):
    send, frozen = AIOKafkaConnection.send, []

    def late(self, request, *args, **options):
        targets = ["commit"] * isinstance(request, EndTxnRequest)
        if isinstance(request, ProduceRequest):
            targets = [name.split(".")[-1] for name, _ in request._topics]
        if not frozen and topic in sources and target in targets:
            frozen.append(True)
            os.kill(os.getpid(), signal.SIGSTOP)
        return send(self, request, *args, **options)

    AIOKafkaConnection.send = late


def encoder(name, prompts=None):
    fake = WordEncoder(prompts)
    fake.name = "words" if "MiniLM" in name else name
    return fake


def run(words):
    node.SentenceEncoder = encoder
    for method in ("leanings", "entailment", "word_ranks"):
        setattr(STANCE_MODEL, method, getattr(WordStances(), method))
    serve.learn = stalling(serve.learn)
    if seconds := os.environ.get("AN_HOUR"):
        upkeep._TRIM_SECONDS = erasure_cleanup._REST_SECONDS = float(seconds)
        batches._REFILTER_SECONDS = 4 * float(seconds)
    if seconds := os.environ.get("SILENCE"):
        circuit_breaker._SILENT_SECONDS = float(seconds)
    if os.environ.get("CRAMPED"):
        partial_view._HELD_BYTES, partial_view._FEWEST_NAMES, upkeep._LEAST_LOG_BYTES = (
            50_000,
            20,
            0,
        )
    if os.environ.get("EAGER_CHECKPOINTS"):
        SharedLog.checkpoint_bytes = property(lambda self: 0, lambda self, size: None)
    mark_transactions()
    if os.environ.get("STALE_ENDS"):
        give_stale_ends()
    if os.environ.get("FLAKY"):
        fail_now_and_then()
    if place := os.environ.get("FREEZE"):
        freeze_at_the_last_moment(*place.split(":"))
    if fault := os.environ.get("FAULT"):
        plant(*fault.split(":"))
    return main(words)


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))

"""LM_Mem against a scripted server with 64 slots and 200 ms replies, beside that server's limit.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/speed/lm_batches.py

The clock runs while events are chosen, prompts built and sent, replies checked, cached and encoded,
and notes stored. Each event gets one call. The encoder shares the CPU with the client and the
server, so one row leaves it out, and one has replies slow enough for it to keep up with.
"""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import msgspec
import numpy as np
from kafka_rig import Deployment, local_broker
from reflecting import reflector

from tidemem.state.vectors import unit
from tidemem.streams.stage import Topic

SLOTS, REPLY_SECONDS, SLOW_REPLY_SECONDS = 64, 0.2, 1.0
CONCURRENCY = 2 * SLOTS  # so that a call is waiting when a slot comes free
BATCH = 2000
SERVER = Path(__file__).parents[1] / "slot_server.py"


class FreeEncoder:
    def __init__(self, dimension):
        self.name, self.dimension = "free", dimension

    def encode(self, texts):
        return unit(np.ones((len(texts), self.dimension), np.float32))

    encode_queries = encode


def measure(batch=BATCH) -> list[dict]:
    with (
        serving(REPLY_SECONDS) as url,
        reflector(url, CONCURRENCY, events=24 * batch + 4000) as lm_mem,
    ):
        lm_mem.time(CONCURRENCY, CONCURRENCY)  # to connect, and to load the encoder
        whole, usage = lm_mem.time(batch, batch)
        free = FreeEncoder(lm_mem.worker.encoder.dimension)
        lm_mem.worker = replace(lm_mem.worker, instruction_encoder=free)
        unencoded, its_usage = lm_mem.time(batch, batch)
    rows = [
        row(f"LM_Mem on a scripted server, in a batch of {batch:,}", usage.calls / whole),
        row("The same, without encoding the new notes", its_usage.calls / unencoded),
    ]
    causes = [msgspec.structs.replace(cause, chosen=True) for cause in lm_mem.take(batch)]
    with local_broker() as broker:
        for seconds in (REPLY_SECONDS, SLOW_REPLY_SECONDS):
            rate, cpu = in_a_worker(broker, lm_mem.worker, causes, seconds)
            found = row(f"A worker's backlog, with replies in {seconds:g} s", rate, seconds)
            rows.append(found | {"ours": f"{found['ours']}, {cpu * 1000:.1f} ms of CPU each"})
    return rows


def in_a_worker(broker, worker, causes, reply_seconds):
    """Calls a second on Kafka, until the last note is stored, and the worker's CPU for each."""
    with serving(reply_seconds) as url, Deployment(*broker) as deployment:

        def seconds_for(causes):
            for cause in causes:
                deployment.runtime.send(Topic.REFLECTIONS, cause.event.user_id, cause)
            return deployment.work_off_what_was_sent(deployment.is_drained)

        def calls():
            return process.metric('lm_calls_total{purpose="interest"}')

        deployment.warm_start(worker.view, worker.settings)
        flags = ("--lm", url, f"--lm-concurrency={CONCURRENCY}")
        (process,) = deployment.start_workers(1, *flags)
        seconds_for(causes[:SLOTS])  # to load the encoder
        before, (seconds, cpu_seconds) = calls(), seconds_for(causes[SLOTS:])
        made = calls() - before
        return made / seconds, cpu_seconds / made


def row(what, rate, reply_seconds=REPLY_SECONDS):
    limit = SLOTS / reply_seconds
    return {
        "what": what,
        "ours": f"{rate:.0f} calls/s",
        "beside": f"that server's limit, {limit:.0f} calls/s",
        "result": f"{rate / limit:.1%}",
        "target": "90%",
        "met": rate >= 0.9 * limit,
    }


@contextmanager
def serving(reply_seconds):
    command = [sys.executable, SERVER, str(SLOTS), str(reply_seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield server.stdout.readline().decode().strip() or sys.exit("the server did not start")


if __name__ == "__main__":
    for found in measure():
        print(" | ".join(map(str, found.values())))

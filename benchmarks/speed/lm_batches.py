"""LM_Mem against a scripted server with 64 slots and 200 ms replies, beside that server's limit.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/speed/lm_batches.py

The clock runs while events are chosen, prompts built and sent, replies checked, cached and encoded,
and notes stored. Each event gets one call, and each batch ends before the next begins.
The encoder shares the CPU with the client and the server, so one row leaves it out.
"""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from reflecting import reflector

from tidemem.state.vectors import unit
from tidemem.streams.stage import Topic
from tidemem.streams.topology import TOPOLOGY

SLOTS, REPLY_SECONDS = 64, 0.2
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
    (in_a_worker,) = (stage.batch for stage in TOPOLOGY if stage.source == Topic.REFLECTIONS)
    with serving() as url, reflector(url, CONCURRENCY, events=16 * batch + 4000) as lm_mem:
        lm_mem.time(CONCURRENCY, CONCURRENCY)  # to connect, and to load the encoder
        whole = lm_mem.time(batch, batch)
        small = lm_mem.time(6 * in_a_worker, in_a_worker)
        free = FreeEncoder(lm_mem.worker.encoder.dimension)
        lm_mem.worker = replace(lm_mem.worker, instruction_encoder=free)
        unencoded = lm_mem.time(batch, batch)
    return [
        row(f"LM_Mem on a scripted server, in a batch of {batch:,}", *whole, target=0.9),
        row("The same, without encoding the new notes", *unencoded, target=0.9),
        row(f"With encoding, in a worker's batches of {in_a_worker}", *small),
    ]


def row(what, seconds, usage, target=None):
    rate, limit = usage.calls / seconds, SLOTS / REPLY_SECONDS
    return {
        "what": what,
        "ours": f"{rate:.0f} calls/s",
        "beside": f"that server's limit, {limit:.0f} calls/s",
        "result": f"{rate / limit:.1%}",
        "target": target and f"{target:.0%}",
        "met": target and rate >= target * limit,
    }


@contextmanager
def serving():
    command = [sys.executable, SERVER, str(SLOTS), str(REPLY_SECONDS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield server.stdout.readline().decode().strip() or sys.exit("the server did not start")


if __name__ == "__main__":
    for found in measure():
        print(" | ".join(map(str, found.values())))

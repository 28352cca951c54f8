"""`tidemem serve` on Beauty: its rate over HTTP, its latency while it takes in events, its memory.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/speed/serving.py

Rates are by the server's CPU time, so they hold if this client shares its core. Latency is by the
clock, from when each request was due, and needs a quiet machine.
"""

import asyncio
import gc
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parents[2]
CONNECTIONS, REQUESTS = 64, 12_000
LATENCY_SECONDS, EVENTS_A_SECOND = 20, 50
TIMES = "\N{MULTIPLICATION SIGN}"
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}
TIDEMEM = (sys.executable, "-m", "tidemem.cli")


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as name:
        run = Path(name, "run")
        return beside(run, replay_peak(run), Path(name, "data"))


def replay_peak(run):
    data = Path(os.environ["TIDEMEM_DATA"]) / "beauty-2014"
    replay = (*TIDEMEM, "replay", data / "interactions.parquet", "--items", data / "items.parquet")
    # The first caches the embeddings, so that the encoder is no part of the peak.
    for flags in (("--systems=recent", "--sample=1"), ("--systems=tidemem", "--out", run)):
        with subprocess.Popen([*replay, *flags], stdout=subprocess.DEVNULL, env=ENVIRONMENT) as own:
            _, status, usage = os.wait4(own.pid, 0)
        if status:
            sys.exit("the replay failed")
    return 1024 * usage.ru_maxrss


def beside(run, replay_bytes, folder):
    one_side = [sys.executable, ROOT / "benchmarks" / "one_side.py", ROOT, "recommend", run]
    in_process = json.loads(subprocess.check_output(one_side, env=ENVIRONMENT))
    events = pq.read_table(run / "memory" / "events.parquet").to_pydict()
    command = [*TIDEMEM, "serve", run, "--data-dir", folder, "--port=0", "--stop-with-stdin"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=ENVIRONMENT, **pipes) as server:
        ready = next(line for line in server.stderr if "Ready" in line)
        shop = Shop(int(ready.rpartition(":")[2]), events)
        gc.disable()  # this client's own pauses would count as the server's
        rate, latencies = asyncio.run(shop.visit(server.pid, in_process / 4))
        status = Path(f"/proc/{server.pid}/status").read_text()
        peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        server.communicate()
    median, p99 = 1000 * np.percentile(latencies, [50, 99])
    return [
        {
            "what": "`serve` on Beauty: recommendations over HTTP, with reasons",
            "ours": f"{rate:,.0f} a second",
            "beside": f"in the process, {in_process:,.0f} a second",
            "result": f"{rate / in_process:.0%}",
            "target": "50%",
            "met": rate >= in_process / 2,
        },
        {
            "what": f"Their latency at {in_process / 4:,.0f} a second, while it takes in "
            f"{EVENTS_A_SECOND} events a second, one to a post",
            "ours": f"median {median:.1f} ms, p99 {p99:.1f} ms",
            "beside": "",
            "result": f"{p99:.1f} ms",
            "target": "p99 within 20 ms",
            "met": p99 <= 20,
        },
        {
            "what": "Its peak memory, with the copying of the run",
            "ours": f"{peak / 1e9:.2f} GB",
            "beside": f"the replay, {replay_bytes / 1e9:.2f} GB",
            "result": f"{peak / replay_bytes:.2f}{TIMES}",
            "target": f"within 1.2{TIMES}",
            "met": peak <= 1.2 * replay_bytes,
        },
    ]


class Shop:
    """A bare client, since a library's would take more of the core than the server does."""

    def __init__(self, port, events):
        self._port, self._random, self._idle = port, random.Random(0), []
        self._users, self._items = sorted(set(events["user_id"])), events["item_id"]
        self._times = itertools.count(int(max(events["timestamp"])), 60)

    async def visit(self, pid, load):
        await self._steadily(200, 2)  # loads every kernel
        await self._settle()
        began = cpu_seconds(pid)
        await asyncio.gather(
            *(self._ask_often(REQUESTS // CONNECTIONS) for _ in range(CONNECTIONS))
        )
        rate = REQUESTS // CONNECTIONS * CONNECTIONS / (cpu_seconds(pid) - began)
        latencies = await self._steadily(load, LATENCY_SECONDS)
        lag = json.loads(await self._call("GET /status"))["memory_staleness_seconds"]
        print(f"At the end, memory was {lag} s stale", file=sys.stderr)
        return rate, latencies

    async def _steadily(self, load, seconds):
        paced = (
            paced_calls(self._ask, load, seconds),
            paced_calls(self._send, EVENTS_A_SECOND, seconds),
        )
        latencies, _ = await asyncio.gather(*paced)
        return latencies

    async def _settle(self):
        while any(
            g["records"] for g in json.loads(await self._call("GET /status"))["lag"].values()
        ):
            await asyncio.sleep(0.2)

    async def _ask_often(self, count):
        for _ in range(count):
            await self._ask()

    async def _ask(self):
        await self._call(f"GET /users/{self._random.choice(self._users)}/recommendations")

    async def _send(self):
        user, item = self._random.choice(self._users), self._random.choice(self._items)
        event = {"user_id": user, "item_id": item, "timestamp": next(self._times)}
        await self._call("POST /interactions", json.dumps(event))

    async def _call(self, line, body=""):
        idle = self._idle
        streams = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = streams
        writer.write(
            f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(answer)
        idle.append(streams)
        return answer


async def paced_calls(call, rate, seconds):
    """Each begins when it is due, whether or not the earlier ones have been answered."""

    async def timed(due):
        await call()
        return time.perf_counter() - due

    began, calls = time.perf_counter(), []
    for number in range(int(rate * seconds)):
        due = began + number / rate
        if (early := due - time.perf_counter()) > 0:
            await asyncio.sleep(early)
        calls.append(asyncio.create_task(timed(due)))
    return [await call for call in calls]


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    for measured in measure():
        print(" | ".join(map(str, measured.values())))

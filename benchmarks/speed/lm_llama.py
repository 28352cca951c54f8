"""LM_Mem on a real llama.cpp server, beside a bare async client that sends the same requests.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/speed/lm_llama.py

The model is SmolLM2-135M; see scripts/small_lm.py. The two sides take turns, and a turn has three
prompts for each slot, so no slot still holds a prompt when it comes again. A reply can vary with
what shares its batch in the server, so the sides are compared by the tokens written in a second.
"""

import asyncio
import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))

import aiohttp
import numpy as np
from broker import free_port
from reflecting import reflector
from small_lm import SLOTS, serving

from tidemem.inference.backends.dialect import request_of
from tidemem.state.devices import threads

CONCURRENCY = 16  # as --lm-concurrency is by default
TURN = 3 * SLOTS
SECONDS = 130  # no further round begins if it would end after these


class Recorded:
    def __init__(self, backend):
        self.name, self.source, self._backend = backend.name, backend.source, backend
        self.bodies = []

    def connect(self):
        self._backend.connect()

    def complete(self, prompts, meters):
        self.bodies += [request_of(prompt, self.name, frozenset())[1] for prompt in prompts]
        return self._backend.complete(prompts, meters)


def measure(seconds=SECONDS) -> list[dict]:
    calls, ours, bare = 0, [], []  # the seconds and tokens of each turn
    with (
        serving(free_port(), "--threads", str(threads())) as url,
        reflector(url, CONCURRENCY, events=4000) as lm_mem,
    ):
        lm_mem.time(SLOTS, SLOTS)  # to load the encoder, and give each slot the prompt's fixed part
        recorded = Recorded(lm_mem.model.backend)
        lm_mem.model = replace(lm_mem.model, backend=recorded)
        while len(lm_mem.unused) >= TURN:
            took, usage = lm_mem.time(TURN, TURN)
            ours.append((took, usage.completion_tokens))
            bare.append(asyncio.run(sent_bare(url, recorded.bodies[calls:])))
            calls = len(recorded.bodies)
            if sum(took for took, _ in ours + bare) * (1 + 1 / len(ours)) > seconds:
                break
    ours, bare = (tokens / took for took, tokens in (np.sum(ours, axis=0), np.sum(bare, axis=0)))
    return [
        {
            "what": f"LM_Mem on llama.cpp, {calls:,} calls to SmolLM2-135M",
            "ours": f"{ours:.1f} tokens/s",
            "beside": f"a bare async client, {bare:.1f} tokens/s",
            "result": f"{ours / bare:.1%}",
            "target": "90%",
            "met": bool(ours >= 0.9 * bare),
        }
    ]


async def sent_bare(url, bodies):
    """The seconds until every reply has been read, and the tokens written."""
    connector = aiohttp.TCPConnector(limit=CONCURRENCY)
    async with aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout(), raise_for_status=True
    ) as session:

        async def call(body):
            async with session.post(f"{url}/chat/completions", json=body) as response:
                return (await response.json())["usage"]["completion_tokens"]

        began = time.perf_counter()
        tokens = await asyncio.gather(*map(call, bodies))
        return time.perf_counter() - began, sum(tokens)


if __name__ == "__main__":
    for row in measure():
        print(" | ".join(map(str, row.values())))

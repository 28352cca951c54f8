"""Encoding item texts on one core, beside sentence-transformers as it comes.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/speed/encoding.py [--speed-only]

Accuracy needs Beauty's catalogue embedded both ways. That takes five minutes of a core, once: the
vectors are kept apart from a replay's, in the cache's `benchmarks` folder.
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder, item_text
from tidemem.inference.onnx_encoder import export
from tidemem.replay.evaluation.metrics import resamples
from tidemem.replay.evaluation.options import Options
from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.run import replay
from tidemem.schemas.settings import DEFAULT_ENCODER, Settings

LOGS = {"Beauty": "beauty-2014", "Yelp": "yelp-2019"}
PEER_BATCH = 32  # its default
BATCHES_A_ROUND = 16  # 512 texts, as many as a replay hands over at once
ROUNDS = 3
SCORED_LOG = "Beauty"  # on Yelp these baselines hit too seldom to show a change of 1%
SYSTEMS = ("star", "recent")


def measure(accuracy: bool = True) -> list[dict]:
    rows = [first_use()]
    for log, folder in LOGS.items():
        files = Path(os.environ["TIDEMEM_DATA"]) / folder
        with open_dataset(files / "interactions.parquet", files / "items.parquet") as dataset:
            rows.append(speed(log, [item_text(i) for i in dataset.items if i.has_metadata]))
            rows += hit_rates(log, dataset) if accuracy and log == SCORED_LOG else []
    return rows


def first_use():
    """Time the export, which a process of its own makes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        export(DEFAULT_ENCODER, Path(folder) / "model.onnx")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "what": "Exporting MiniLM to ONNX, at its first use",
        "ours": f"{after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime:.0f} s",
        "beside": "",
        "result": "",
        "target": None,
        "met": None,
    }


def speed(log, texts):
    """The peer gets batches that it would form from the whole catalogue, where it pads least.

    Ours gets the same texts, shuffled. The two take turns, so that other load slows both alike.
    """
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(DEFAULT_ENCODER, device="cpu")
    ours = SentenceEncoder(DEFAULT_ENCODER, choice="onnx")
    texts, rng = sorted(texts, key=len), np.random.default_rng(0)
    count = ROUNDS * BATCHES_A_ROUND
    starts = ((np.arange(count) + 0.5) / count * (len(texts) - PEER_BATCH)).astype(int)
    seconds = np.zeros(2)
    with threadpool_limits(1), patch.dict(os.environ, OMP_NUM_THREADS="1"):
        for encoder in (ours, peer):
            encoder.encode(texts[:PEER_BATCH])
        for turn in range(ROUNDS):
            batches = [texts[first : first + PEER_BATCH] for first in starts[turn::ROUNDS]]
            shuffled = rng.permutation([text for batch in batches for text in batch]).tolist()
            seconds[1] += sum(cpu_seconds(peer.encode, batch) for batch in batches[::2])
            seconds[0] += cpu_seconds(ours.encode, shuffled)
            seconds[1] += sum(cpu_seconds(peer.encode, batch) for batch in batches[1::2])
    cosine = (ours.encode(shuffled[:64]) * peer.encode(shuffled[:64])).sum(axis=1).mean()
    rate, peer_rate = count * PEER_BATCH / seconds
    return {
        "what": f"Encoding {log}'s items",
        "ours": f"{rate:,.0f} texts/s",
        "beside": f"sentence-transformers, {peer_rate:,.0f} texts/s",
        "result": f"{rate / peer_rate:.2f}\N{MULTIPLICATION SIGN}, at a cosine of {cosine:.4f}",
        "target": "2\N{MULTIPLICATION SIGN}",
        "met": bool(rate >= 2 * peer_rate),
    }


def cpu_seconds(encode, texts):
    began = time.process_time()
    encode(texts)
    return time.process_time() - began


def hit_rates(log, dataset):
    outcomes = []
    for choice in ("onnx", "torch"):
        encoder = SentenceEncoder(DEFAULT_ENCODER, choice=choice)
        cached = CachedEncoder(encoder, cache_folder() / "benchmarks")
        outcomes.append(replay(dataset, Options(systems=SYSTEMS), Settings(), cached).outcome)
    _, users = np.unique([event.user_id for event in outcomes[0].events], return_inverse=True)
    for system in SYSTEMS:
        ours, peers = (
            np.bincount(users, [rank is not None and rank <= 10 for rank in own.ranks[system]])
            for own in outcomes
        )
        change = ours.sum() / peers.sum() - 1
        drawn = [times @ ours / (times @ peers) - 1 for times in resamples(len(ours), seed=0)]
        low, high = np.quantile(np.concatenate(drawn), (0.025, 0.975))
        yield {
            "what": f"HR@10 of `{system}` on {log}, int8 vectors",
            "ours": f"{ours.sum() / len(users):.4f}",
            "beside": f"float32, {peers.sum() / len(users):.4f}",
            "result": f"{change:+.1%} [{low:+.1%}, {high:+.1%}]",
            "target": "within 1%",
            "met": bool(abs(change) <= 0.01),
        }


if __name__ == "__main__":
    for row in measure(accuracy="--speed-only" not in sys.argv):
        print(" | ".join(map(str, row.values())))

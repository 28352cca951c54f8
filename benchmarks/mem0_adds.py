"""Mem0's side of speed/ingestion.py, which runs this in Mem0's own environment.

    python mem0_adds.py FOLDER

FOLDER holds events.json and vectors.npy, and takes the store. Prints adds per CPU second.
"""

import json
import logging
import os
import sys
import time
from pathlib import Path

import numpy as np


class CachedVectors:
    def __init__(self, texts, vectors):
        self._by_text = dict(zip(texts, vectors, strict=True))

    def embed(self, text, memory_action=None):
        return self._by_text[text]


def in_memory(folder, texts, vectors):
    """A `Memory` on FAISS. As shipped, it would rewrite its index and texts at every add."""
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
    from mem0 import Memory  # it reads its environment when imported

    unused = {"provider": "openai", "config": {"api_key": "never called"}}
    index = {
        "path": str(folder / "index"),
        "distance_strategy": "inner_product",
        "embedding_model_dims": vectors.shape[1],
    }
    memory = Memory.from_config(
        {
            "vector_store": {"provider": "faiss", "config": index},
            "history_db_path": ":memory:",
            "llm": unused,
            "embedder": unused,
        }
    )
    memory.embedding_model = CachedVectors(texts, vectors)
    memory.vector_store.path = None
    return memory


def main(folder):
    # It would warn that spaCy and keyword search are absent, which only saves it work.
    logging.disable(logging.WARNING)
    given = json.loads((folder / "events.json").read_text())
    events, texts = given["events"], given["texts"]
    memory, began = in_memory(folder, texts, np.load(folder / "vectors.npy")), time.process_time()
    for user_id, item in events:
        memory.add(texts[item], user_id=user_id, infer=False)
    seconds = time.process_time() - began
    if (held := memory.vector_store.index.ntotal) != len(events):
        sys.exit(f"Mem0 holds {held:,} memories, and not {len(events):,}")
    print(len(events) / seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

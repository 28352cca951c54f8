"""Hashes that are the same in every process. Stored ids depend on them, so they never change."""

import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def stable_hash(*parts: str | float | None) -> int:
    """A 64-bit hash of the parts. `1` and `1.0` differ."""
    return xxhash.xxh3_64_intdigest(orjson.dumps(parts))


def stable_id(*parts: str | float | None) -> str:
    return f"{stable_hash(*parts):016x}"


def salted(hashes: Hashes, salt: int) -> Hashes:
    """Shuffle hashes anew for each salt, with the SplitMix64 finaliser."""
    mixed = hashes ^ np.uint64(salt)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))

"""Cosines on one scale, whatever the encoder.

Some encoders put every text near one direction: under e5 two unrelated products have a cosine of
0.8. Calibration shrinks the catalogue's common direction until two of its items, drawn at random,
have a mean cosine of `UNRELATED`. Every threshold and feature reads cosines on that scale.
"""

import math
from dataclasses import dataclass

import numpy as np

from tidemem.state.vectors import Floats, unit

UNRELATED = 0.3
SAMPLE = 512  # items

_FEWEST = 4
_MOST_ALIKE = 0.98  # past this, what is left of a vector would be rounding error


@dataclass(frozen=True, slots=True)
class Calibration:
    """The common direction of a catalogue's embeddings, and how far to shrink it."""

    mean: float = UNRELATED  # the encoder's own cosine between two random items
    common: Floats | None = None  # None where there is nothing to shrink

    @classmethod
    def of(cls, sample: Floats) -> "Calibration":
        if (count := len(sample)) < _FEWEST:
            return cls()
        total = sample.sum(axis=0, dtype=np.float64)
        mean = min(float(total @ total - count) / (count * (count - 1)), _MOST_ALIKE)
        return cls(mean, unit(total.astype(np.float32))) if mean > UNRELATED else cls()

    def vectors(self, raw: Floats) -> Floats:
        """Return unit vectors whose dot products are calibrated cosines."""
        if self.common is None:
            return raw
        shrunk = (raw @ self.common) * np.float32(1 - self._kept)
        return unit(np.subtract(raw, shrunk[..., None] * self.common, dtype=np.float32))

    def removed(self, dimension: int) -> Floats:
        """Return the r for which calibration turns a product a.b into a.b - (a.r)(b.r)."""
        if self.common is None:
            return np.zeros(dimension, np.float32)
        return self.common * np.float32(math.sqrt(1 - self._kept**2))

    @property
    def _kept(self) -> float:
        return math.sqrt(UNRELATED * (1 - self.mean) / (self.mean * (1 - UNRELATED)))

    def raw_cosine(self, calibrated: float) -> float:
        """Return the encoder's own cosine that typically goes with a calibrated one."""
        return self.mean + (calibrated - UNRELATED) * (1 - self.mean) / (1 - UNRELATED)

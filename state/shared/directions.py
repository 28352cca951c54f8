"""Unit vectors at a byte a component. A ranking reads hundreds, and waits mostly for memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemem.state.arrays import Ints, grown
from tidemem.state.vectors import Floats


class Directions(NamedTuple):
    codes: NDArray[np.int8]
    scales: Floats  # a row of codes times its scale is the vector

    @classmethod
    def empty(cls, dimension: int) -> "Directions":
        return cls(np.zeros((0, dimension), np.int8), np.zeros(0, np.float32))

    def with_room_for(self, rows: int) -> "Directions":
        return Directions(grown(self.codes, rows), grown(self.scales, rows))

    def put(self, rows: Ints, vectors: Floats) -> None:
        scales = np.abs(vectors).max(axis=1) / np.float32(127)
        self.codes[rows] = np.rint(vectors / np.maximum(scales, np.float32(1e-12))[:, None])
        self.scales[rows] = scales

"""How this package compiles its inner loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from tidemem.state.arrays import Record

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc"}, "_nrt": False}


def kernel(function: _Function) -> _Function:
    """Compile a function that releases the GIL and allocates nothing.

    Without Numba's runtime, a slice costs no reference count, which was most of the time. Sums
    may be reordered, but in the same way at every call.
    """
    return cast(_Function, njit(cache=True, nogil=True, **_OPTIONS)(function))


def new_record(dtype: np.dtype[np.void]) -> Record:
    """Room for a kernel to work in."""
    return np.zeros(1, dtype)[0]

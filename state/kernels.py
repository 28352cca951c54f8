"""How this package compiles its inner loops."""

import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from tidemem.state.arrays import Ints, Record

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc"}, "_nrt": False}
_COMPILED_FROM = re.compile(rb"@kernel|np\.dtype\(|IntEnum")
_NUMBERS = re.compile(rb"^[A-Z][A-Z_, ]* = [^\"\n]*\d.*", re.MULTILINE)  # which a kernel may import


def _checksum(package: Path) -> int:
    """Return a checksum of the files that define kernels or layouts, and of others' numbers."""
    folders = (package / name for name in ("schemas", "state", "operators"))
    texts = map(Path.read_bytes, sorted(file for own in folders for file in own.rglob("*.py")))
    read = (t if _COMPILED_FROM.search(t) else b"".join(_NUMBERS.findall(t)) for t in texts)
    return zlib.crc32(b"".join(read))


_CHECKSUM = _checksum(Path(__file__).parents[1])


def kernel(function: _Function) -> _Function:
    """Compile a function that releases the GIL and allocates nothing.

    Without Numba's runtime, a slice costs no reference count, which was most of the time. Sums
    may be reordered, but in the same way at every call.
    """
    # Numba's cache looks only at the function's own file, so after an upgrade a caller would keep
    # an old callee. It names its files after the function.
    function.__qualname__ += f"_{_CHECKSUM:x}"
    return cast(_Function, njit(cache=True, nogil=True, **_OPTIONS)(function))


def new_record(dtype: np.dtype[np.void]) -> Record:
    """Return a zeroed record, as room for a kernel to work in."""
    return np.zeros(1, dtype)[0]


@kernel
def number(items: Ints, slots: Ints) -> None:
    """Write each item's place, from 1, in its slot."""
    for place, item in enumerate(items):
        slots[item] = place + 1


@kernel
def clear(items: Ints, slots: Ints) -> None:
    for item in items:
        slots[item] = 0

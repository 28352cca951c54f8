"""Cutting a sequence into batches."""

from collections.abc import Iterator
from typing import Any, Protocol, Self, TypeVar


class _Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, where: slice, /) -> Self | Any: ...


_Things = TypeVar("_Things", bound=_Sliceable)


def batched(things: _Things, size: int) -> Iterator[_Things]:
    """Yield slices of up to `size` things, so that the batches of an array are arrays.

    >>> list(batched([1, 2, 3], 2))
    [[1, 2], [3]]
    """
    return (things[first : first + size] for first in range(0, len(things), size))

"""Measured figures: estimates with their uncertainty, and records of counts."""

from collections.abc import Collection
from typing import TypeVar

from msgspec import Struct

_Counts = TypeVar("_Counts", bound=Struct)


class Estimate(Struct, frozen=True):
    """A value and its 95% bounds, each null where there is too little to measure."""

    value: float | None = None
    ci95: tuple[float | None, float | None] = (None, None)


def summed(parts: Collection[Struct], type_: type[_Counts]) -> _Counts:
    """Return a record whose every field is the sum of the parts' field of that name."""
    return type_(*(sum(getattr(part, name) for part in parts) for name in type_.__struct_fields__))

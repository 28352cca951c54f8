"""A measured figure with its uncertainty."""

from msgspec import Struct


class Estimate(Struct, frozen=True):
    """A value and its 95% bounds, each null where there is too little to measure."""

    value: float | None = None
    ci95: tuple[float | None, float | None] = (None, None)

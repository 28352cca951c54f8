"""Advice for a log with no header. Users and items look alike, so their order is asked for."""

import re
from collections.abc import Callable, Sequence

from tidemem.replay.readers.header import is_time
from tidemem.schemas.parsing import Fields

_RATING = re.compile(r"(10|[0-9])([.,][0-9]+)?")
_LIST_OF_IDS = re.compile(r"\S*\d\S*( \S*\d\S*)+")


def advice(sample: Sequence[Fields]) -> str | None:
    """Return the likeliest flag, for the user to check; None if the rows have no times."""
    if len(sample[0]) < 3 or not (times := _where(sample, is_time)):
        return None
    first = "Its first row is: " + ", ".join(str(cell)[:40] for cell in [*sample[0].values()][:8])
    if lists := [
        column for column in _where(sample, _LIST_OF_IDS.fullmatch) if column not in times
    ]:
        return (
            f"{first}. Column {lists[-1]} holds lists, which --query can make into rows; "
            "docs/data.md shows it on MIND."
        )
    ratings = _where(sample, _RATING.fullmatch)
    others = [column for column in sample[0] if column != times[-1]]
    if len(others) > 2 and others[2] not in ratings and _counts_rows(sample, others[0]):
        others = others[1:]
    fields = dict.fromkeys(sample[0], "-") | {times[-1]: "timestamp"}
    fields |= zip(others, ("user_id", "item_id"), strict=False)
    fields |= dict.fromkeys([column for column in ratings if column in others[2:]][:1], "rating")
    flag = ",".join(fields.values()).rstrip(",-")
    gap = "=" if flag.startswith("-") else " "  # or it would be taken for another flag
    return f"{first}. If the user comes before the item, give --columns{gap}{flag}"


def _counts_rows(sample: Sequence[Fields], column: str) -> bool:
    cells = [row.get(column) for row in sample]
    return len(cells) > 2 and any(
        cells == [str(n + at) for at in range(len(cells))] for n in (0, 1)
    )


def _where(sample: Sequence[Fields], fits: Callable[[str], object]) -> list[str]:
    return [
        column
        for column in sample[0]
        if sum(bool(fits(str(row.get(column)))) for row in sample) >= 0.8 * len(sample)
    ]

"""Comparing the arms of each split. The user is the unit, since a split draws users."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from tidemem.schemas.estimates import Estimate, summed
from tidemem.schemas.scenarios import ListSettings
from tidemem.state.owned.exposures import Tallies, Tally
from tidemem.streams.http.sequences import difference, mean, rate

_ALPHA = 0.05


class Arm(Struct, frozen=True):
    """One arm's results. A lead is its difference from the first arm."""

    name: str
    users: int
    responders: int
    payers: int
    response_rate: Estimate
    revenue_per_user: Estimate
    response_lead: Estimate | None
    revenue_lead: Estimate | None


class Splits(Struct, frozen=True):
    """Every split's results, less the users of any partition that could not be read."""

    arms: dict[str, list[Arm]]  # by split
    partitions: int
    unread_partitions: int


def compare_arms(lists: ListSettings, partitions: Sequence[Tallies | None]) -> Splits:
    read = [tallies for tallies in partitions if tallies is not None]

    def totals(split: str) -> dict[str, Tally]:
        parts = [tallies.get(lists.experiment(split), {}) for tallies in read]
        return {a: summed([p[a] for p in parts if a in p], Tally) for a in lists.splits[split]}

    arms = {split: _compared(totals(split)) for split in lists.splits}
    return Splits(arms, len(partitions), len(partitions) - len(read))


def _compared(tallies: Mapping[str, Tally]) -> list[Arm]:
    alpha = _ALPHA / max(len(tallies) - 1, 1)  # so that all leads in a measure hold together
    first, arms = _estimates(next(iter(tallies.values())), alpha), list[Arm]()
    for name, tally in tallies.items():
        pairs = zip(_estimates(tally, alpha), first, strict=True)
        response_lead, revenue_lead = (difference(*pair) if arms else None for pair in pairs)
        counts = tally.users, tally.responders, tally.payers
        arms.append(Arm(name, *counts, *_estimates(tally, _ALPHA), response_lead, revenue_lead))
    return arms


def _estimates(tally: Tally, alpha: float) -> tuple[Estimate, Estimate]:
    revenue = mean(float(tally.revenue), float(tally.squares), tally.users, tally.payers, alpha)
    return rate(tally.responders, tally.users, alpha), revenue

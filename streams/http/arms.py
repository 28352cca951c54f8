"""The arms of each split: what their users did after a first list, and how the arms compare.

The user is the unit, since the split draws users. Each is counted by the process that serves their
partition, and only in its RAM. So counts start again with a restart, or when a partition moves.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct, field

from tidemem.schemas.estimates import Estimate
from tidemem.schemas.tables import user_hash
from tidemem.streams.http.sequences import difference, mean, rate

_MOST_USERS = 500_000  # in one process; later ones are not counted
_ALPHA = 0.05


class Tally(Struct, gc=False):
    """Sums over the users of one arm."""

    users: int = 0
    responders: int = 0
    payers: int = 0
    revenue: float = 0.0
    squares: float = 0.0  # of each user's revenue


class Tallies(Struct):
    """The tallies of one partition, by arm."""

    since: float | None = None  # by the clock, its first list
    is_full: bool = False
    arms: dict[str, Tally] = field(default_factory=dict)


class _Member(Struct, gc=False):
    """A user in one arm. They may be in one of each split."""

    arm: str
    tally: Tally
    known: float  # the time of their latest event before the arm's first list
    has_responded: bool = False
    revenue: float = 0.0

    def add_to_tally(self, sign: int) -> None:
        tally = self.tally
        tally.users += sign
        tally.responders += sign * self.has_responded
        tally.payers += sign * (self.revenue > 0)
        tally.revenue += sign * self.revenue
        tally.squares += sign * self.revenue**2


class ArmCounter:
    """Counts each arm's users and outcomes. Update it only with the view locked."""

    def __init__(self) -> None:
        self.partition_of: Callable[[str], int] = lambda user_id: 0
        self._users: dict[int, tuple[_Member, ...]] = {}
        self._partitions: dict[int, Tallies] = {}

    def tallies(self, partition: int = 0) -> Tallies:
        """Return a copy of the partition's tallies."""
        found = self._partitions.get(partition) or Tallies()
        arms = {arm: _summed([tally]) for arm, tally in list(found.arms.items())}
        return Tallies(found.since, found.is_full, arms)

    def served(self, user_id: str, arm: str, known: float) -> None:
        members = self._users.get(key := _key(user_hash(user_id)), ())
        if any(member.arm == arm for member in members):
            return
        tallies = self._partitions.setdefault(self.partition_of(user_id), Tallies(time.time()))
        if len(self._users) >= _MOST_USERS:
            tallies.is_full = True
            return
        member = _Member(arm, tallies.arms.setdefault(arm, Tally()), known)
        member.add_to_tally(1)
        self._users[key] = (*members, member)

    def acted(self, user_id: str, at: float, revenue: float, responds_to: str | None) -> None:
        """Count an event. A late one, from before the user's first list, is no outcome of it."""
        for member in self._users.get(_key(user_hash(user_id)), ()) if self._users else ():
            if member.arm == responds_to or at > member.known:
                member.add_to_tally(-1)
                member.has_responded |= member.arm == responds_to
                member.revenue += revenue
                member.add_to_tally(1)

    def forget(self, hashed: str) -> None:
        for member in self._users.pop(_key(hashed), ()):
            member.add_to_tally(-1)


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
    """Every split's results. `since` has the earliest and latest start of a partition's counts."""

    arms: dict[str, list[Arm]]  # by split
    since: tuple[float, float] | None
    partitions: int
    unread_partitions: int
    is_full: bool  # whether new users go uncounted


def compare_arms(
    splits: Mapping[str, Iterable[str]], partitions: Sequence[Tallies | None]
) -> Splits:
    read = [tallies for tallies in partitions if tallies is not None]

    def total(arm: str) -> Tally:
        return _summed([each.arms[arm] for each in read if arm in each.arms])

    starts = [each.since for each in read if each.since is not None]
    return Splits(
        {split: _compared({arm: total(arm) for arm in arms}) for split, arms in splits.items()},
        since=(min(starts), max(starts)) if starts else None,
        partitions=len(partitions),
        unread_partitions=len(partitions) - len(read),
        is_full=any(each.is_full for each in read),
    )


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
    revenue = mean(tally.revenue, tally.squares, tally.users, tally.payers, alpha)
    return rate(tally.responders, tally.users, alpha), revenue


def _summed(tallies: Sequence[Tally]) -> Tally:
    return Tally(*(sum(getattr(t, name) for t in tallies) for name in Tally.__struct_fields__))


def _key(hashed: str) -> int:
    return int(hashed[:16], 16)

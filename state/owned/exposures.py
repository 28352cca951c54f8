"""The exposures table, filed by user, and its sums for each arm."""

from collections.abc import Collection, Iterator
from decimal import Decimal, localcontext

from msgspec import Struct

from tidemem.schemas.tables import Exposure, Key

_DIGITS = 80


class Tally(Struct, frozen=True, gc=False):
    """Sums over the users of one arm. They are exact, so a removed outlier leaves no error."""

    users: int = 0
    responders: int = 0
    payers: int = 0
    revenue: Decimal = Decimal(0)
    squares: Decimal = Decimal(0)  # of each user's revenue


Tallies = dict[str, dict[str, Tally]]  # by experiment and arm


def retallied(tallies: Tallies, earlier: Exposure | None, row: Exposure | None) -> Tallies:
    """Return the sums after a row is added, replaced or deleted.

    The given ones do not change, so `/status` can read them without waiting for a batch.
    """
    for exposure, sign in ((earlier, -1), (row, 1)):
        if exposure:
            arms = tallies.get(exposure.experiment, {})
            tally = _added(arms.get(exposure.arm, Tally()), exposure, sign)
            tallies = tallies | {exposure.experiment: arms | {exposure.arm: tally}}
    return tallies


def _added(tally: Tally, exposure: Exposure, sign: int) -> Tally:
    with localcontext(prec=_DIGITS):
        revenue = round(Decimal(exposure.revenue), 6)
        return Tally(
            tally.users + sign,
            tally.responders + sign * exposure.has_responded,
            tally.payers + sign * (revenue > 0),
            tally.revenue + sign * revenue,
            tally.squares + sign * revenue**2,
        )


class Exposures:
    def __init__(self) -> None:
        self.tallies: Tallies = {}
        self._rows: dict[str, dict[Key, Exposure]] = {}

    def of(self, user_id: str) -> Collection[Exposure]:
        return self._rows[user_id].values() if user_id in self._rows else ()

    def rows(self) -> Iterator[Exposure]:
        return (row for own in self._rows.values() for row in own.values())

    def put(self, row: Exposure) -> None:
        own = self._rows.setdefault(row.user_id, {})
        self.tallies = retallied(self.tallies, own.get(row.key), row)
        own[row.key] = row

    def remove(self, key: Key) -> None:
        own = self._rows.get(key[0], {})
        self.tallies = retallied(self.tallies, own.pop(key, None), None)
        if not own:
            self._rows.pop(key[0], None)

    def unload(self, user_id: str) -> None:
        for row in list(self.of(user_id)):
            self.remove(row.key)

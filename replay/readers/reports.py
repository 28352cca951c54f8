"""Counts the rows of a log or of its items, and reports those that were rejected."""

import hashlib
import re
import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tidemem.replay.readers.batches import BadRow, Errors, RowBatch
from tidemem.replay.readers.reading import DEFAULT_REJECT_SHARE
from tidemem.replay.readers.rejects import Rejects
from tidemem.replay.readers.tables import InputTable
from tidemem.schemas.errors import InputError, NoIdError, RecordError

_SHOWN_REJECTS = 20
_FEW_REJECTS = 5
_HOPELESS_AFTER = 10_000

_FIELDS = reprlib.Repr()  # for Parquet, whose rows have no text of their own
_FIELDS.maxdict = _FIELDS.maxlist = 100
_FIELDS.maxstring = _FIELDS.maxother = 2000


@dataclass(slots=True)
class FileReport:
    """The rows read and rejected, for the log or for the items, in however many files."""

    path: Path  # the first that the user named
    rejects: Rejects
    max_rejects: float | None
    tables: Sequence[InputTable] = ()
    origins: Sequence[Path] = ()  # the user's files, if a query made the table from them
    rows: int = 0
    rejected: int = 0
    excused: int = 0  # of the rejected, well-formed rows that cannot be used, such as a guest's
    first_rejects: list[tuple[str, int, str]] = field(default_factory=list)  # file, line and cause
    # Excused rows, and rows kept without a bad cell: how many, and the first, by verb and subject.
    _counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    _firsts: dict[tuple[str, str], tuple[str, int, str]] = field(default_factory=dict)

    @property
    def layout(self) -> str:
        return " and ".join(dict.fromkeys(table.columns.layout.name for table in self.tables))

    @property
    def unused_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for table in self.tables for name in table.columns.unused))

    def sha256(self) -> str:
        """Return a single file's own digest; for several, the digest of theirs."""
        digests = []
        for path in dict.fromkeys(self.origins or (table.source.origin for table in self.tables)):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        together = hashlib.sha256("".join(digests).encode()).hexdigest()
        return digests[0] if len(digests) == 1 else together

    def count(self, name: str, batch: RowBatch, errors: Errors) -> None:
        """Count a batch's rows, and reject its bad rows and those with errors, in line order."""
        rejected = [(row, False) for row in batch.bad_rows]
        for (at, error), fields in zip(errors.items(), batch.fields([*errors]), strict=True):
            text = batch.text_of(at) or _FIELDS.repr(fields)
            rejected.append(
                (BadRow(int(batch.lines[at]), str(error), text), type(error) is NoIdError)
            )
        self.rows += len(batch.lines) + len(batch.bad_rows)
        for row, is_excused in sorted(rejected):
            self.reject(name, row, is_excused=is_excused)
        if self.rejected - self.excused == self.rows >= _HOPELESS_AFTER and self.max_rejects != 1:
            self.check(f" among its first {self.rows:,}")

    def reject(self, name: str, row: BadRow, *, is_excused: bool = False) -> None:
        self.rejected += 1
        self.rejects.add(name, row)
        if is_excused:
            self.excused += 1
            self._tally(("Left out", f", whose {row.cause}"), (name, row.line, row.cause))
        elif len(self.first_rejects) < _SHOWN_REJECTS:
            self.first_rejects.append((name, row.line, row.cause))

    def lose(self, name: str, line: int, lost: str, cause: RecordError) -> None:
        """Count a row that is kept without one bad field."""
        self._tally(("Kept", f" without their {lost}"), (name, line, str(cause)))

    def check(self, among: str = "") -> None:
        """Raise InputError if too many rows were rejected. Excused ones count only under a flag."""
        if not self.rejected:
            return
        excused = (first for (verb, _), first in self._firsts.items() if verb != "Kept")
        name, line, cause = [*self.first_rejects, *excused][0]
        counted, allowed = self.rejected, self.max_rejects
        if allowed is None:
            counted -= self.excused
            allowed = DEFAULT_REJECT_SHARE if counted > _FEW_REJECTS else 0.5
        where = f"line {line}" if name == str(self.path) else f"line {line} of {name}"
        first = f"The first, on {where}: {cause}."
        if re.search(r"expected (Unix|a time)", cause):
            first += " --date-format says how times are written."
        if self.rejected == self.rows:
            raise InputError(f"{self.path} has no usable row{among}. {first}")
        if counted > allowed * self.rows:
            raise InputError(
                f"{self.path}: {counted:,} of {self.rows:,} rows were rejected "
                f"({counted / self.rows:.1%}), and the limit is {allowed * 100:g}%. {first} All "
                f"are listed in {self.rejects.path}. Mend them, or allow more with --max-rejects."
            )

    def warnings(self) -> Iterator[str]:
        for name, line, cause in self.first_rejects:
            yield f"{name}, line {line}: {cause}"
        if unshown := self.rejected - self.excused - len(self.first_rejects):
            yield f"{self.path}: {unshown:,} more rows were rejected"
        for (verb, subject), (name, line, cause) in self._firsts.items():
            rows = f"{self._counts[verb, subject]:,} of {self.rows:,} rows"
            why = f": {cause}" if verb == "Kept" else ""
            yield f"{verb} {rows}{subject}. The first is on line {line} of {name}{why}."
        for table in self.tables:
            yield from table.source.warnings.values()
        members = (table for table in self.tables if table.source.is_member)
        unlike = [*{frozenset(each.columns.found): each.source.name for each in members}.values()]
        if len(unlike) > 1:
            yield (
                f"{unlike[0]} and {unlike[1]} have different columns, and were read as one table. "
                "--member chooses among them."
            )

    def _tally(self, key: tuple[str, str], place: tuple[str, int, str]) -> None:
        self._counts[key] += 1
        self._firsts.setdefault(key, place)

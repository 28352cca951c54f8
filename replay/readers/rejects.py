"""The file of rejected rows: CSV that is safe to open in a spreadsheet."""

import csv
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tidemem.inference.cache import cache_folder
from tidemem.replay.readers.batches import BadRow
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_id

_FOLDER = "rejects"
_HEADER = "\ufefffile,line,cause,row\r\n"
_CELL_CHARACTERS = 8000
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A spreadsheet that expects semicolons starts a cell after each, quoted or not.
_FORMULA = re.compile(r'(^|;)(?=[ "]*+[=+@-])')


class Rejects:
    """Writes the rejected rows of one reading to a CSV file."""

    def __init__(self, named: Path | None, inputs: Sequence[Path]) -> None:
        digest = stable_id(*(ascii(str(path.absolute())) for path in inputs))
        self.path = named or cache_folder() / _FOLDER / f"{digest}.csv"
        self._file: IO[str] | None = None
        if named and not _is_free(named):
            raise InputError(f"--rejects would overwrite {named}; name a new file")
        with suppress(OSError):
            self.path.unlink()  # an earlier run's, from before the log was mended
        if named:
            with self._writing():
                self._open()

    def add(self, name: str, row: BadRow) -> None:
        with self._writing():
            try:
                file = self._file or self._open()
            except OSError:  # the cache is not writable, or another run has begun this list
                self.path = Path(tempfile.mkdtemp(prefix="tidemem-rejects-"), self.path.name)
                file = self._open()
            text = inert(row.text.rstrip("\r\n"))
            csv.writer(file).writerow([inert(name), row.line, inert(row.cause), text])

    def close(self) -> None:
        if self._file:
            with self._writing():
                self._file.close()

    def _open(self) -> IO[str]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(0o600, exist_ok=False)
        self._file = self.path.open("w", encoding="utf-8", newline="")
        self._file.write(_HEADER)
        return self._file

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"cannot write rejected rows to {self.path}: {error.strerror}"
            raise InputError(f"{cause}. Name another place with --rejects.") from None


def forget_rejects(cache: Path) -> None:
    """Delete every list in the cache: whose row it is cannot be told of one that did not parse."""
    for path in (cache / _FOLDER).glob("*"):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"cannot delete {path}: {error.strerror}") from None


def _is_free(path: Path) -> bool:
    """Tell whether nothing is there but an earlier file of rejects."""
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                return file.read(len(_HEADER.encode())) in (b"", _HEADER.encode())
    return not os.path.lexists(path)


def inert(text: str) -> str:
    """Return the text as a cell that neither a spreadsheet nor a terminal acts on."""
    shown = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text[:_CELL_CHARACTERS])
    return _FORMULA.sub(r"\1'", shown) + "…" * (len(text) > _CELL_CHARACTERS)

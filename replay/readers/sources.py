"""Finds the tables in files, folders, archives and workbooks, whose members go to scratch files."""

import bz2
import fnmatch
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, AnyStr

import pyarrow as pa

from tidemem.replay.readers.scratch import write_copy
from tidemem.schemas import limits
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import ARCHIVE_DEPTH, ARCHIVE_MEMBERS, MIB, UNPACKED_RATIO

_Members = Iterator[tuple[str, IO[bytes] | None]]  # by name; a link or a device has no content

_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": partial(pa.CompressedInputStream, compression="zstd"),
}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
# What systems and tools leave beside data, and the papers and other tables that come with it.
_CLUTTER = re.compile(
    r"(^|/)(\.[^./]|__MACOSX/|~\$|_(SUCCESS|temporary|started|committed|(common_)?metadata)"
    r"|(readme|licen[cs]e)[^/]*$|yelp_academic_dataset_(user|checkin)\.json$"
    r"|(u[1-5ab]\.(base|test)|r[1-5ab]\.(train|test))$)|\.(md|pdf|html?|py|pl|sh|ipynb)$",
    re.IGNORECASE,
)


class NoTableError(InputError):
    """The file is whole, but holds neither a log nor items. In a folder it is skipped."""


class EmptyError(NoTableError):
    """The file has no rows. Among several files, it is skipped."""


@dataclass(slots=True, eq=False)
class TableSource:
    """A file, an archive's member or a workbook's sheet, and what reading it has shown."""

    name: str
    origin: Path  # the user's file that holds it
    path: Path  # where its bytes are; those of a text may still be compressed
    scratch: Path  # the folder for its copies
    is_member: bool = False  # found in a folder or an archive, not named by the user
    is_sheet: bool = False
    is_query: bool = False
    form: str = ""
    separator: str = ""
    notes: dict[str, str] = field(default_factory=dict)  # by subject, so that each is told once
    warnings: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open its bytes, decompressed."""
        with self.path.open("rb") as file:
            yield codec(file) if (codec := _codec(file.peek())) else file


@contextmanager
def readable(name: str) -> Iterator[None]:
    """Turn any library's error about the file into an InputError that names the cure."""
    damage = (zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, pa.ArrowException)
    try:
        yield
    except EOFError:
        raise InputError(f"{name} is cut off: its data ends early. Fetch it again.") from None
    except UnicodeDecodeError as error:
        cause = f"is cut off, or is not {error.encoding} ({error.reason})"
        raise InputError(f"{name} {cause}. Check --encoding.") from None
    except NotImplementedError as error:
        raise InputError(f"{name} cannot be read here ({error}); unpack or convert it") from None
    except (*damage, ValueError, OverflowError, RecursionError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {error.filename or name}: {error.strerror}") from None
        raise InputError(f"{name} is damaged or cut off ({error}). Fetch it again.") from None


class SizeLimit:
    """Refuses a decompression bomb, by counting all that comes out of a file at any depth."""

    def __init__(self, source: TableSource, free: int | None = None) -> None:
        self._name, self._free = source.name, free or limits.FREELY_UNPACKED_BYTES
        self._room = max(self._free, UNPACKED_RATIO * source.path.stat().st_size)

    def add(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise InputError(
                f"{self._name} unpacks to more than {UNPACKED_RATIO} times its size, the limit "
                f"beyond {self._free // MIB} MiB. If you trust it, unpack it or save it as CSV."
            )

    def counted(self, chunks: Iterable[AnyStr]) -> Iterator[AnyStr]:
        for chunk in chunks:
            self.add(len(chunk))
            yield chunk


class SourceFinder:
    """Finds the sources under paths. If there are `members`, only those that match one are read."""

    def __init__(self, scratch: Path, members: Sequence[str] = ()) -> None:
        self._scratch, self._members = scratch, members
        self.skipped: dict[str, str] = {}  # why, by name

    def find(self, paths: Sequence[Path]) -> list[TableSource]:
        return [source for path in paths for source in sorted(self._under(path), key=_natural)]

    def _under(self, path: Path) -> Iterator[TableSource]:
        with readable(str(path)):
            if path.exists() and not (path.is_dir() or path.is_file()):
                raise InputError(f"{path} is a pipe or a device; save its content to a file first")
            for file in self._files_in(path) if path.is_dir() else [path]:
                source = TableSource(str(file), file, file, self._scratch, is_member=file != path)
                try:
                    yield from filter(self._is_read, self._unpack(source, SizeLimit(source)))
                except InputError:
                    if self._is_read(source):
                        raise
                    self.skipped[source.name] = "unreadable, and not chosen"

    def _files_in(self, folder: Path, within: str = "") -> Iterator[Path]:
        names = sorted(path.name for path in folder.iterdir())
        if {"run.json", "ranks.parquet"} <= {*names}:
            self.skipped[str(folder)], names = "a saved run", []
        for name, path in ((name, folder / name) for name in names):
            if path.is_dir() and not path.is_symlink():
                yield from () if name.startswith(".") else self._files_in(path, f"{within}{name}/")
            elif self._is_wanted(str(path), within + name, path.is_file()):
                yield path

    def _is_wanted(self, name: str, inner: str, is_file: bool) -> bool:
        if _CLUTTER.search(inner):
            return is_file and self._is_chosen(inner)
        if not is_file:
            self.skipped[name] = "a link or a device"
        return is_file

    def _is_chosen(self, name: str) -> bool:
        return any(fnmatch.fnmatch(f"/{name}/", f"*/{pattern}/*") for pattern in self._members)

    def _is_read(self, source: TableSource) -> bool:
        return not (self._members and source.is_member) or self._is_chosen(source.name)

    def _unpack(self, source: TableSource, limit: SizeLimit, depth: int = 0) -> list[TableSource]:
        """Return the sources that are packed in this one, or else itself."""

        def unpacked(inner: TableSource, content: IO[bytes]) -> list[TableSource]:
            if depth == ARCHIVE_DEPTH:
                raise InputError(f"{inner.name} is packed more than {depth} deep; unpack it")
            copy = write_copy(self._scratch, limit.counted(iter(partial(content.read, MIB), b"")))
            return self._unpack(replace(inner, path=copy, notes={}, warnings={}), limit, depth + 1)

        with readable(source.name), source.open() as file:
            head = file.read(4096)
            is_tar = head[257:262] == b"ustar" and b"\0" in head[:257]
            if not isinstance(file, io.BufferedReader):  # it is compressed
                is_text = not (is_tar or _codec(head) or head.startswith((*_ZIP, b"PAR1")))
                with source.open() as again:  # text alone is read with no seeking
                    return [source] if is_text and not depth else unpacked(source, again)
            if is_tar:
                members = _tar_members(file)
            elif not head.startswith(_ZIP):
                return [source]
            elif "xl/workbook.xml" in (names := (archive := zipfile.ZipFile(file)).namelist()):
                from tidemem.replay.readers.workbook import sheets_as_csv  # openpyxl loads slowly

                return sheets_as_csv(source, archive, limit, self.skipped)
            elif "content.xml" in names or "xl/workbook.bin" in names:
                return [source]  # another kind of workbook, which is refused by name later
            else:
                members = _zip_members(archive, source.name)
            found: list[TableSource] = []
            for count, (inner, content) in enumerate(members, 1):
                name = f"{source.name}/{inner.removeprefix('./')}"
                if self._is_wanted(name, inner, content is not None) and content:
                    found += unpacked(replace(source, name=name, is_member=True), content)
                if max(count, len(found)) > ARCHIVE_MEMBERS:
                    raise InputError(f"{source.name} has over {ARCHIVE_MEMBERS:,} files; unpack it")
            return found


def _codec(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)


def _tar_members(file: IO[bytes]) -> _Members:
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in (member for member in archive if not member.isdir()):
            yield member.name, archive.extractfile(member) if member.isfile() else None
        file.seek(archive.offset)
        if file.read(512) != bytes(512):  # tarfile takes a missing or broken header for the end
            raise EOFError


def _zip_members(archive: zipfile.ZipFile, name: str) -> _Members:
    # If the archive has lost its own index, zipfile finds that of a zip inside it.
    if min((member.header_offset for member in archive.infolist()), default=0):
        raise EOFError
    for member in (member for member in archive.infolist() if not member.filename.endswith("/")):
        if member.flag_bits & 1:
            raise InputError(f"{name} needs a password; unpack it first")
        yield member.filename, archive.open(member)


def _natural(source: TableSource) -> list[str]:
    """Return a key that sorts `part-2` before `part-10`, and keeps sheets in their order."""
    name = source.name.rpartition("/")[0] if source.is_sheet else source.name
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

"""The tables in files, folders, archives and workbooks. Content decides, never a file's name."""

import fnmatch
import itertools
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from tidemem.replay.readers import unpacking
from tidemem.replay.readers.rows import Source, readable
from tidemem.replay.readers.scratch import no_room
from tidemem.replay.readers.unpacking import Member, Meter
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import ARCHIVE_DEPTH, ARCHIVE_MEMBERS, FREELY_UNPACKED_BYTES, MIB

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
# What systems and tools leave beside data, and the papers that come with it.
_CLUTTER = re.compile(
    r"(^|/)(\.[^./]|__MACOSX/|~\$|_(SUCCESS|temporary|started|committed|(common_)?metadata)"
    r"|(readme|licen[cs]e)[^/]*$)|\.(md|pdf|html?|py|pl|sh|ipynb)$",
    re.IGNORECASE,
)
_UNUSED_BY_PUBLISHERS = re.compile(
    r"(^|/)(yelp_academic_dataset_(user|checkin)\.json|u[1-5ab]\.(base|test)|r[1-5ab]\.(train|test))$"
)


class Finder:
    """An archive's members are copied to numbered scratch files, whatever paths they claim."""

    def __init__(self, scratch: Path, members: Sequence[str] = ()) -> None:
        self._scratch, self._members = scratch, members
        self._numbers = itertools.count()
        self.passed_over: dict[str, str] = {}  # why, by name

    def find(self, paths: Sequence[Path]) -> list[Source]:
        return [source for path in paths for source in sorted(self._at(path), key=_natural)]

    def discard_copies(self) -> None:
        for path in self._scratch.glob("unpacked-*"):
            path.unlink()

    def _at(self, path: Path) -> Iterator[Source]:
        with readable(str(path)):
            mode = path.stat().st_mode
            if stat.S_ISDIR(mode):
                for file in self._files_under(path):
                    yield from self._in_file(Source(str(file), file, file, is_member=True))
            elif stat.S_ISREG(mode):
                yield from self._in_file(Source(str(path), path, path))
            else:
                raise InputError(f"{path} is a pipe or a device; save its content to a file first")

    def _files_under(self, root: Path) -> Iterator[Path]:
        def refuse(error: OSError) -> None:
            raise InputError(f"cannot read {error.filename}: {error.strerror}")

        for folder, folders, names in os.walk(root, onerror=refuse):
            if {"run.json", "ranks.parquet"} <= {*names}:
                self.passed_over[folder] = "a saved run"
                folders.clear()
                continue
            links = [name for name in folders if Path(folder, name).is_symlink()]
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(folder, name) for name in sorted(names + links)):
                if self._is_wanted(str(path), path.relative_to(root).as_posix(), path.is_file()):
                    yield path

    def _is_wanted(self, name: str, inner: str, is_file: bool) -> bool:
        if is_file and self._is_chosen(inner):
            return True
        if _CLUTTER.search(inner) or _UNUSED_BY_PUBLISHERS.search(inner):
            return False
        if not is_file:
            self.passed_over[name] = "a link or a device"
        return is_file

    def _is_chosen(self, name: str) -> bool:
        return any(fnmatch.fnmatch(f"/{name}/", f"*/{pattern}/*") for pattern in self._members)

    def _in_file(self, source: Source) -> Iterator[Source]:
        try:
            with readable(source.name), source.path.open("rb") as file:
                found = self._unpack(source, file, Meter(source.name, file), depth=0)
        except InputError:
            if not (self._members and source.is_member) or self._is_chosen(source.name):
                raise
            self.passed_over[source.name], found = "unreadable, and not chosen", []
        for each in found:
            if not (self._members and each.is_member) or self._is_chosen(each.name):
                yield each

    def _unpack(self, source: Source, file: IO[bytes], meter: Meter, depth: int) -> list[Source]:
        name = source.name
        if depth > ARCHIVE_DEPTH:
            raise InputError(f"{name} is packed more than {ARCHIVE_DEPTH} deep; unpack it first")
        is_compressed = unpacking.is_compressed(file.read(16))
        with unpacking.opened(source.path, name) as stream:
            head = stream.read(512)
        with unpacking.decompressed(file, meter) as stream:
            if head[257:262] == b"ustar" and b"\0" in head[:257]:
                return self._each(source, unpacking.tar_members(stream, meter), meter, depth)
            needs_seeking = head.startswith((*_ZIP, b"PAR1")) or unpacking.is_compressed(head)
            if is_compressed and (needs_seeking or depth):
                return self._copied(source, stream, meter, depth)
            if head.startswith(_ZIP):
                return self._in_zip(source, file, meter, depth)
            if is_compressed:  # most bombs and broken downloads show here, before a row is parsed
                unpacking.drain(stream, most=FREELY_UNPACKED_BYTES)
        return [source]

    def _in_zip(self, source: Source, file: IO[bytes], meter: Meter, depth: int) -> list[Source]:
        with unpacking.open_zip(file, source.name) as archive:
            names = archive.namelist()
            if "xl/workbook.xml" in names:
                from tidemem.replay.readers.workbook import sheets_as_csv

                meter.add(sum(member.file_size for member in archive.infolist()))
                return sheets_as_csv(source, archive, self._scratch_file, self.passed_over)
            if "content.xml" in names or "xl/workbook.bin" in names:
                return [source]
            members = unpacking.zip_members(archive, source.name, meter)
            return self._each(source, members, meter, depth)

    def _each(
        self, archive: Source, members: Iterator[Member], meter: Meter, depth: int
    ) -> list[Source]:
        found = []
        for count, (inner, content) in enumerate(members, 1):
            name = f"{archive.name}/{inner.removeprefix('./')}"
            if self._is_wanted(name, inner, content is not None) and content:
                member = Source(name, archive.origin, archive.path, is_member=True)
                found += self._copied(member, content, meter, depth)
            if max(count, len(found)) > ARCHIVE_MEMBERS:
                raise InputError(
                    f"{archive.name} holds more than {ARCHIVE_MEMBERS:,} files; unpack it first"
                )
        return found

    def _copied(self, source: Source, content: IO[bytes], meter: Meter, depth: int) -> list[Source]:
        path = self._scratch_file()
        with readable(source.name), path.open("w+b") as copy:
            while chunk := content.read(MIB):
                try:
                    copy.write(chunk)
                    copy.flush()
                except OSError as error:
                    raise no_room(str(self._scratch), error.strerror) from None
            copy.seek(0)
            return self._unpack(replace(source, path=path), copy, meter, depth + 1)

    def _scratch_file(self) -> Path:
        return self._scratch / f"unpacked-{next(self._numbers)}"


def _natural(source: Source) -> list[str]:
    """`part-2` comes before `part-10`, and sheets keep their order."""
    name = source.name.rpartition("/")[0] if source.is_sheet else source.name
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

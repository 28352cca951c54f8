"""A file's bytes as text, in blocks of whole lines."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

from tidemem.replay.readers.rows import FileRow, NoTableError, Source
from tidemem.replay.readers.unpacking import opened
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.limits import MIB, ROW_CHARACTERS

TOO_LONG = f"the row is too long; the limit is {ROW_CHARACTERS:,} characters"
BLOCK = MIB

_FIRST_BLOCK = 1 << 17  # all that a look at the header has to parse
_ENDLESS = 8 * ROW_CHARACTERS
_WESTERN = "Windows-1252"
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1e]")
_UNDECODED = re.compile("[\udc80-\udcff]+")
_LONGEST_ACCENTS = 3  # in a row; other scripts fill whole words


class Block(NamedTuple):
    first: int  # its first line's number
    text: str  # ends with a line end
    faults: Sequence[FileRow] = ()


@contextmanager
def open_text(source: Source, head: bytes, named: str | None) -> Iterator[IO[str]]:
    """Open as the Unicode encoding that the first bytes show, or else as the named one."""
    encoding: str = json.detect_encoding(head)
    if encoding == "utf-8" and named and not _is_utf8(source):
        encoding = named
    if len(_CONTROL.findall(head.decode(encoding, "replace"))) > max(2, len(head) / 20) or (
        encoding.endswith(("-le", "-be")) and head.count(0) < len(head) / 8
    ):
        raise NoTableError(
            f"{source.name} is not Parquet, CSV, JSON, xlsx or an archive, or is cut off"
        )
    if not (is_utf8 := encoding.startswith("utf-8")):
        source.notes["encoding"] = encoding
    with opened(source.path, source.name) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, "surrogateescape" if is_utf8 else "strict")
        except UnicodeError as error:
            raise InputError(
                f"{source.name} is cut off, or is not {encoding} ({error}). Check --encoding."
            ) from None


def blocks_of(source: Source, stream: IO[str]) -> Iterator[Block]:
    """Yield the text. A line that is too long comes as an empty one and a fault."""
    first, size = 1, _FIRST_BLOCK
    while text := stream.read(size):
        start, faults = text.rfind("\n") + 1, []
        rest = stream.readline(ROW_CHARACTERS + 1)
        if len(text) - start + len(rest) > ROW_CHARACTERS:
            line, skipped = first + text.count("\n"), 0
            faults = [FileRow(line, RecordError(TOO_LONG), (text[start:] + rest[:MIB])[:MIB])]
            while rest and not rest.endswith("\n"):
                if (skipped := skipped + len(rest := stream.readline(MIB))) > _ENDLESS:
                    raise InputError(f"{source.name}, line {line}: {TOO_LONG}")
            text, rest = text[:start], "\n"
        text = with_accents(source, text + rest)
        yield Block(first, text if text.endswith("\n") else text + "\n", faults)
        first, size = first + text.count("\n"), BLOCK


def with_accents(source: Source, text: str) -> str:
    """Read the lines that are not UTF-8 as Windows-1252, in which Excel saves CSV, and say so."""
    if text.isascii() or not _UNDECODED.search(text):
        return text
    source.notes["encoding"] = _WESTERN
    source.warnings["encoding"] = (
        f"{source.name} is not UTF-8, and was read as {_WESTERN}. "
        "If that is wrong, name its encoding with --encoding."
    )
    if max(map(len, _UNDECODED.findall(text))) > _LONGEST_ACCENTS:
        raise InputError(
            f"{source.name} is not UTF-8. Name its encoding with --encoding, such as cp1252 "
            "(Western), cp1251 (Cyrillic), gbk or shift_jis."
        )
    return "\n".join(
        line.encode(errors="surrogateescape").decode(_WESTERN, "replace")
        if _UNDECODED.search(line)
        else line
        for line in text.split("\n")
    )


def _is_utf8(source: Source) -> bool:
    """Tell whether --encoding is meant for another of the files."""
    with opened(source.path, source.name) as stream:
        text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
        return not any(map(_UNDECODED.search, iter(lambda: text.read(BLOCK), "")))

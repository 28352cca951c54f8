"""A file's bytes as text: converted to UTF-8 once, and then read in blocks of whole lines."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import IO

import numpy as np
import pyarrow as pa

from tidemem.replay.readers.batches import RowBatch
from tidemem.replay.readers.scratch import write_copy
from tidemem.replay.readers.sources import NoTableError, SizeLimit, TableSource
from tidemem.schemas.errors import InputError
from tidemem.schemas.limits import MIB, ROW_CHARACTERS

BLOCK = MIB
TOO_LONG = f"the row is too long; the limit is {ROW_CHARACTERS:,} characters"

_WESTERN = "Windows-1252"
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1e]")
_UNDECODED = re.compile("[\udc80-\udcff]+")
_LONGEST_ACCENTS = 3  # in a row; other scripts fill whole words


@contextmanager
def opened(
    source: TableSource, codec: str = "utf-8-sig", errors: str = "strict"
) -> Iterator[IO[str]]:
    with source.open() as file, io.TextIOWrapper(file, codec, errors) as text:
        yield text


def chunks(
    source: TableSource, encoding: str = "utf-8-sig", errors: str = "strict"
) -> Iterator[str]:
    """Yield the whole text, unless it unpacks to more than the limit."""
    with opened(source, encoding, errors) as file:
        yield from SizeLimit(source).counted(iter(partial(file.read, BLOCK), ""))


def read_block(file: IO[str], size: int) -> str:
    """Return `size` characters and the rest of their last line, which is cut if it is too long."""
    block = file.read(size) + (rest := file.readline(ROW_CHARACTERS + 1))
    while rest and not rest.endswith("\n"):
        rest = file.readline(BLOCK)
    block = block.replace("\n\ufeff", "\n").removeprefix("\ufeff")  # where files were joined
    return block + "\n" * (block[-1:] not in "\n")


def batch_of_lines(first: int, block: str, rows: pa.Table) -> RowBatch:
    """Return the rows of a block that has one on each line."""
    lines = cache(partial(block.split, "\n"))
    return RowBatch(np.arange(len(rows)) + first, rows, lambda at: lines()[at])


def convert_to_utf8(source: TableSource, head: bytes, named: str | None) -> None:
    """Point the source at a copy in UTF-8, if it is in another encoding.

    The `named` one is for a file that is not Unicode, since it may be meant for another file.
    """
    encoding: str = json.detect_encoding(head)
    is_noise = encoding.endswith(("-le", "-be")) and head.count(0) < len(head) / 8
    if is_noise or len(_CONTROL.findall(head.decode(encoding, "replace"))) > max(2, len(head) / 20):
        forms = "Parquet, CSV, JSON, xlsx or an archive"
        raise NoTableError(f"{source.name} is not {forms}, or is cut off")
    texts = chunks(source, encoding)
    if encoding.startswith("utf-8"):
        as_utf8 = partial(chunks, source, encoding, "surrogateescape")
        if all(text.isascii() or not _UNDECODED.search(text) for text in as_utf8()):
            return
        if named and encoding == "utf-8":
            texts = chunks(source, encoding := named)
        else:
            encoding = _WESTERN
            texts = (_UNDECODED.sub(partial(_accents, source), text) for text in as_utf8())
            source.warnings["encoding"] = (
                f"{source.name} is not UTF-8, and was read as {encoding}. "
                "If that is wrong, name its encoding with --encoding."
            )
    source.notes["encoding"] = encoding
    source.path = write_copy(source.scratch, map(str.encode, texts))


def _accents(source: TableSource, undecoded: re.Match[str]) -> str:
    """Read bytes that are not UTF-8 as Windows-1252, in which Excel saves CSV."""
    if len(undecoded[0]) > _LONGEST_ACCENTS:
        raise InputError(
            f"{source.name} is not UTF-8. Name its encoding with --encoding, such as "
            "cp1252 (Western), cp1251 (Cyrillic), gbk or shift_jis."
        )
    return undecoded[0].encode(errors="surrogateescape").decode(_WESTERN, "replace")

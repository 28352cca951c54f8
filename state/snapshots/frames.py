"""A file of MessagePack values that appears whole, or not at all, and knows if it is damaged."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Protocol

import msgspec
import xxhash

_LENGTH_BYTES = 8
_DIGEST_BYTES = 8
_CHUNK_BYTES = 1 << 20


def write_frames(path: Path, values: Iterable[object]) -> None:
    partial, digest = partial_of(path), xxhash.xxh3_64()
    try:
        with partial.open("wb") as file:
            file.write(bytes(_DIGEST_BYTES))
            for frame in map(msgspec.msgpack.encode, values):
                for part in (len(frame).to_bytes(_LENGTH_BYTES), frame):
                    digest.update(part)
                    file.write(part)
            file.seek(0)
            file.write(digest.digest())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def partial_of(path: Path) -> Path:
    """Return where a file lies while it is written. Only a `kill -9` leaves that behind."""
    return path.with_name(f"{path.name}-partial")


class FrameReader(Protocol):
    def read(self, type_: Any) -> Any:
        """Return the next value."""


class Frames:
    """Reads a file's values in order. Opening it raises `ValueError` if its checksum is wrong."""

    def __init__(self, file: IO[bytes]) -> None:
        expected, digest = file.read(_DIGEST_BYTES), xxhash.xxh3_64()
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
        if digest.digest() != expected:
            raise ValueError("its checksum is wrong")
        file.seek(_DIGEST_BYTES)
        self._file = file

    def read(self, type_: Any) -> Any:
        length = int.from_bytes(self._file.read(_LENGTH_BYTES))
        return msgspec.msgpack.decode(self._file.read(length), type=type_)

"""Review texts, set aside in a scratch file so that a sort moves only their addresses."""

from typing import BinaryIO

from tidemem.schemas.errors import InputError


def no_room(scratch: str, cause: str | None) -> InputError:
    return InputError(
        f"cannot sort the log in {scratch}: {cause}. Set TMPDIR to a disk with more room."
    )


class TextStore:
    """All are added before any is read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = 0

    def add(self, text: str | None) -> tuple[int, int]:
        """Return the text's offset and length."""
        offset = self._size
        if text:
            try:
                self._size += self._file.write(text.encode())
                self._file.flush()
            except OSError as error:
                raise no_room(self._file.name, error.strerror) from None
        return offset, self._size - offset

    def read(self, offset: int, length: int) -> str | None:
        if not length:
            return None
        self._file.seek(offset)
        return self._file.read(length).decode()

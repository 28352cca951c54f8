"""Each user's instruction and persona, as InstructRec gives them."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tidemem.replay.readers.formats import open_scan
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.sources import SourceFinder, readable
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.names import fold
from tidemem.schemas.parsing import Fields, parse_id


@dataclass(frozen=True, slots=True)
class Instructions:
    instructions: dict[str, str] = field(default_factory=dict)  # shown at ranking only
    personas: dict[str, str] = field(default_factory=dict)


def read_instructions(path: Path | None) -> Instructions:
    found = Instructions()
    for line, row in _rows(path) if path else ():
        try:
            fields = {fold(name): value for name, value in row.items()}
            if "instruction" not in fields:
                raise RecordError("it needs the columns user_id and instruction")
            user_id = parse_id(fields.get(fold("user_id")), "user_id")
        except RecordError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        for name, by_user in (("instruction", found.instructions), ("persona", found.personas)):
            if isinstance(text := fields.get(name), str) and text.strip() not in ("", "nan"):
                by_user[user_id] = text.encode(errors="replace").decode()
    return found


def _rows(path: Path) -> Iterator[tuple[int, Fields]]:
    with tempfile.TemporaryDirectory(prefix="tidemem-") as scratch:
        if not (sources := SourceFinder(Path(scratch)).find([path])):
            raise InputError(f"{path} holds no file of instructions")
        for source in sources:
            with readable(source.name):
                for batch in open_scan(source, ReadOptions())(None):
                    for line, cause, _ in batch.bad_rows:
                        raise InputError(f"{path}, line {line}: {cause}")
                    yield from zip(batch.lines.tolist(), batch.fields(), strict=True)

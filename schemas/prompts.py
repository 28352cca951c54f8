"""The prompts, which are data: the built-in ones, or the user's in their place."""

from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import Path

import msgspec
from msgspec import Struct

from tidemem.schemas.errors import InputError
from tidemem.schemas.toml_files import read_toml


class WorkedExample(Struct, frozen=True, forbid_unknown_fields=True):
    """A worked example in a prompt, and the reply that it should get."""

    example: str
    reply: str


class Template(Struct, frozen=True, forbid_unknown_fields=True):
    """The fixed part of a prompt."""

    task: str
    example: str = ""
    reply: str = ""
    cue: str = ""  # follows the data
    more: tuple[WorkedExample, ...] = ()

    @property
    def worked(self) -> tuple[WorkedExample, ...]:
        first = [WorkedExample(self.example, self.reply)] if self.example else []
        return (*first, *self.more)


@cache
def built_in_prompts() -> Mapping[str, Template]:
    file = resources.files("tidemem.schemas") / "prompts.toml"
    return msgspec.toml.decode(file.read_bytes(), type=dict[str, Template])


def load_prompts(path: Path | None) -> dict[str, Template]:
    if path is None:
        return {}
    try:
        prompts = msgspec.convert(read_toml(path, "prompts"), dict[str, Template])
    except msgspec.ValidationError as error:
        raise InputError(f"the prompts in {path} are not valid: {error}") from None
    if unknown := sorted(prompts.keys() - built_in_prompts().keys()):
        known = ", ".join(built_in_prompts())
        raise InputError(f"{path} has a prompt {unknown[0]!r}; the prompts are {known}")
    return prompts

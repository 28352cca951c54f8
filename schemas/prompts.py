"""The prompts, which are data: the built-in ones, or the user's in their place."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import Path

import msgspec
from msgspec import Struct

from tidemem.schemas.errors import InputError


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
    text = (resources.files("tidemem.schemas") / "prompts.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, Template])


def load_prompts(path: Path | None) -> dict[str, Template]:
    if path is None:
        return {}
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        prompts = msgspec.convert(fields, dict[str, Template])
    except OSError as error:
        raise InputError(f"cannot read the prompts {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"the prompts in {path} are not valid: {error}") from None
    if unknown := sorted(prompts.keys() - built_in_prompts().keys()):
        known = ", ".join(built_in_prompts())
        raise InputError(f"{path} has a prompt {unknown[0]!r}; the prompts are {known}")
    return prompts

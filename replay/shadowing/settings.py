"""The systems of a shadow by name: baselines, methods, and the settings that a file names."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from tidemem.replay.evaluation.options import BASELINES, SYSTEMS
from tidemem.schemas.errors import InputError
from tidemem.schemas.methods import PRESETS, method_named
from tidemem.schemas.rules import BUILT_IN, load_rules
from tidemem.schemas.settings import Settings

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}")
_LARGEST = 1e9
_LEAST = {"hidden": 2, "half_life_days": 1e-6} | dict.fromkeys(
    (
        *("interests_per_user", "audiences_per_item", "atoms_per_owner", "increments_per_owner"),
        *("sources_per_note", "max_mass", "examples_per_step"),
    ),
    1,
)

_S = TypeVar("_S", bound=Struct)


class _Entry(Struct, frozen=True, forbid_unknown_fields=True):
    preset: str = "tidemem"
    rules: str | None = None
    method: dict[str, Any] = {}
    memory: dict[str, Any] = {}
    ranker: dict[str, Any] = {}


def lineup(
    names: Sequence[str] | None, file: Path | None, base: Settings, changes: tuple[str, ...] = ()
) -> dict[str, Settings | None]:
    """Each system's settings, or None for a baseline. With no names: the usual, and the file's."""
    named = _read(file, base, changes) if file else {}
    found: dict[str, Settings | None] = {}
    for name in (*SYSTEMS, *named) if names is None else names:
        if name in named or name in BASELINES:
            found[name] = named.get(name)
        elif name.partition(":")[0] in PRESETS:
            found[name] = replace(base, method=method_named(name, changes))
        else:
            known = ", ".join((*PRESETS, *BASELINES, *named))
            raise InputError(
                f"there is no system {name!r}; choose from {known}, or name it in --settings"
            )
    return found


def _read(file: Path, base: Settings, changes: tuple[str, ...]) -> dict[str, Settings]:
    try:
        tables = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the settings {file}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None
    if not tables:
        raise InputError(f"{file} names no settings; begin each with a line such as [my-setting]")
    named = {}
    for name, table in tables.items():
        try:
            named[name] = _settings(name, msgspec.convert(table, _Entry), file, base, changes)
        except (InputError, msgspec.ValidationError) as error:
            raise InputError(
                f"[{name}] in {file} is wrong: {str(error).rstrip('.')}. "
                "docs/shadow.md describes the file."
            ) from None
    return named


def _settings(
    name: str, entry: _Entry, file: Path, base: Settings, changes: tuple[str, ...]
) -> Settings:
    if not _NAME.fullmatch(name):
        raise InputError("a name is up to 40 letters, digits, dots, dashes or underscores")
    if name in PRESETS or name in BASELINES:
        raise InputError("that is a built-in system's name; choose another")
    rules = base.rules
    if entry.rules is not None:
        is_built_in = entry.rules in BUILT_IN
        rules = load_rules(entry.rules if is_built_in else str(file.parent / entry.rules))
    return replace(
        base,
        rules=rules,
        method=replace(_changed(method_named(entry.preset, changes), entry.method), name=name),
        memory=_changed(base.memory, entry.memory),
        ranker=_changed(base.ranker, entry.ranker),
    )


def _changed(settings: _S, changes: Mapping[str, Any]) -> _S:
    fields = asdict(settings)
    for key, value in changes.items():
        if key not in fields:
            raise InputError(f"there is no key {key!r}; choose from {', '.join(fields)}")
        least = _LEAST.get(key, 0)
        if type(value) in (int, float) and (math.isnan(value) or not least <= value <= _LARGEST):
            raise InputError(f"{key} must be from {least:g} to {_LARGEST:g}")
    return msgspec.convert(fields | dict(changes), type(settings))

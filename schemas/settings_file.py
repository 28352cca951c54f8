"""The settings file of `replay`, `drift`, `shadow`, `serve` and `worker`.

Its top level changes the settings. Any other table is a named variant, with further changes.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from tidemem.schemas.errors import InputError
from tidemem.schemas.feedback import FeedbackSettings
from tidemem.schemas.methods import check_parts, method_named
from tidemem.schemas.parsing import parse_kind
from tidemem.schemas.rules import BUILT_IN, load_rules
from tidemem.schemas.scenarios import parse_list_settings
from tidemem.schemas.settings import Settings
from tidemem.schemas.toml_files import read_toml

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}")
_LARGEST = 1e9
_LEAST = {
    "hidden": 2,
    "half_life_days": 1e-6,
    "interests_per_user": 1,
    "atoms_per_owner": 1,
    "increments_per_owner": 1,
    "sources_per_note": 1,
    "examples_per_step": 1,
}

_S = TypeVar("_S", bound=Struct)


class SettingsChanges(Struct, frozen=True, forbid_unknown_fields=True):
    """What one table of a settings file changes."""

    preset: str | None = None
    rules: str | None = None
    method: dict[str, Any] = {}
    memory: dict[str, Any] = {}
    ranker: dict[str, Any] = {}
    drift: dict[str, Any] = {}
    feedback: dict[str, Any] = {}
    lists: dict[str, Any] | None = None  # replaces the stored ones whole, so that a split can end
    retention_days: float | None = None  # `inf` keeps all again

    def applied_to(self, settings: Settings) -> Settings:
        """Return the settings with these changes. The caller has already applied `preset`."""
        lists = settings.lists if self.lists is None else parse_list_settings(self.lists)
        return replace(
            settings,
            rules=settings.rules if self.rules is None else load_rules(self.rules),
            method=_changed(settings.method, self.method),
            memory=_changed(settings.memory, self.memory),
            ranker=_changed(settings.ranker, self.ranker),
            drift=_changed(settings.drift, self.drift),
            feedback=_feedback(settings.feedback, self.feedback),
            lists=lists.following(settings.lists),
            retention_days=_retention(settings.retention_days, self.retention_days),
        )

    def method_flags(self) -> tuple[str, ...]:
        """Return the changes to the method, as `--set` takes them."""
        return tuple(
            f"{key}={','.join(value) if isinstance(value, list) else value}"
            for key, value in self.method.items()
        )


class SettingsFile(NamedTuple):
    common: SettingsChanges
    named: dict[str, SettingsChanges]  # each with the common changes too


def read_settings_file(file: Path) -> SettingsFile:
    if not (tables := read_toml(file, "settings")):
        raise InputError(f"{file} names no settings; docs/settings.md describes the file")
    named = {
        name: table
        for name, table in tables.items()
        if isinstance(table, dict) and name not in SettingsChanges.__struct_fields__
    }
    top = {key: value for key, value in tables.items() if key not in named}
    with _blaming(str(file)):
        found = SettingsFile(_checked(top, file), {})
    for name, table in named.items():
        with _blaming(f"[{name}] in {file}"):
            if not _NAME.fullmatch(name):
                raise InputError("a name is up to 40 letters, digits, dots, dashes or underscores")
            found.named[name] = _checked(_merged(top, table), file)
    return found


def chosen_changes(where: str | None) -> SettingsChanges:
    """Return the changes in `FILE`, or those of one variant for `FILE#NAME`."""
    if where is None:
        return SettingsChanges()
    path, hash_, name = where.rpartition("#")
    if not hash_ or Path(where).exists():
        path, name = where, ""
    common, named = read_settings_file(Path(path))
    if name in named or (not name and common != SettingsChanges()):
        return named.get(name, common)
    lacks = f"has no [{name}]" if name else "has only named settings"
    raise InputError(f"{path} {lacks}; add #NAME to choose from: {', '.join(named) or 'none'}")


def changes_from(table: Mapping[str, Any]) -> SettingsChanges:
    """Return the changes of a table that is laid out as the file's top level is."""
    with _blaming("settings"):
        return _checked(table, Path())


def check_revision(stored: Settings, revised: Settings) -> None:
    """Raise InputError if a stored memory cannot go on under the revised settings."""
    if revised.ranker.hidden != stored.ranker.hidden:
        raise InputError(
            f"this memory's ranker has ranker.hidden = {stored.ranker.hidden}, which cannot "
            "change; replay the log with the new settings, and begin from that run"
        )


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (InputError, ValueError) as error:
        cause = str(error).rstrip(".")
        raise InputError(
            f"{place} is wrong: {cause}. docs/settings.md describes the file."
        ) from None


def _checked(table: Mapping[str, Any], file: Path) -> SettingsChanges:
    changes = msgspec.convert(table, SettingsChanges)
    if changes.rules is not None and changes.rules not in BUILT_IN:
        changes = replace(changes, rules=str(file.parent / changes.rules))
    method = method_named(changes.preset or "tidemem")
    check_parts(changes.applied_to(Settings(method=method)).method)
    return changes


def _merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(earlier)
    for key, value in later.items():
        are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if are_tables else value
    return merged


def _feedback(settings: FeedbackSettings, changes: Mapping[str, Any]) -> FeedbackSettings:
    """Apply the changes. A kind is normalised as an event's is, so that `add-to-cart` matches."""
    changed = _changed(replace(settings, kinds={}), changes)
    kinds = {parse_kind(kind) or "": meaning for kind, meaning in changed.kinds.items()}
    return replace(changed, kinds=settings.kinds | kinds)


def _retention(stored: float | None, days: float | None) -> float | None:
    if days is not None and not days > 0:
        raise InputError("retention_days must be above 0, or inf to keep every event")
    return None if days == math.inf else days or stored


def _changed(settings: _S, changes: Mapping[str, Any]) -> _S:
    fields = asdict(settings)
    for key, value in changes.items():
        if key not in fields:
            raise InputError(f"there is no key {key!r}; choose from {', '.join(fields)}")
        least = _LEAST.get(key, 0)
        if type(value) in (int, float) and (math.isnan(value) or not least <= value <= _LARGEST):
            raise InputError(f"{key} must be from {least:g} to {_LARGEST:g}")
    return msgspec.convert(fields | dict(changes), type(settings))

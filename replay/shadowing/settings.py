"""The systems of a shadow by name: baselines, methods, and the settings that a file names."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tidemem.replay.evaluation.options import BASELINES, SYSTEMS
from tidemem.schemas.errors import InputError
from tidemem.schemas.methods import PRESETS, method_named
from tidemem.schemas.settings import Settings
from tidemem.schemas.settings_file import Changes, read_settings_file


def lineup(
    names: Sequence[str] | None, file: Path | None, base: Settings, flags: tuple[str, ...] = ()
) -> dict[str, Settings | None]:
    """Each system's settings, or None for a baseline. With no names: the usual, and the file's."""
    common, named = read_settings_file(file) if file else (Changes(), {})
    if taken := [name for name in named if name in PRESETS or name in BASELINES]:
        raise InputError(f"[{taken[0]}] in {file} is a built-in system's name; choose another")

    def changed(name: str, preset: str, changes: Changes) -> Settings:
        method = replace(method_named(preset, flags), name=name)
        return changes.applied_to(replace(base, method=method))

    found: dict[str, Settings | None] = {}
    for name in (*SYSTEMS, *filter(None, [common.preset]), *named) if names is None else names:
        if name in named:
            found[name] = changed(name, named[name].preset or "tidemem", named[name])
        elif name in BASELINES:
            found[name] = None
        elif name.partition(":")[0] in PRESETS:
            found[name] = changed(name, name, common)
        else:
            known = ", ".join((*PRESETS, *BASELINES, *named))
            raise InputError(
                f"there is no system {name!r}; choose from {known}, or name it in --settings"
            )
    return found

"""Reading a TOML file that a user wrote."""

import tomllib
from importlib.resources.abc import Traversable
from typing import Any

from tidemem.schemas.errors import InputError


def read_toml(file: Traversable, what: str, cure: str = "") -> dict[str, Any]:
    """Return the file's tables. `what` it holds, and the `cure`, are for when it cannot be read."""
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the {what} {file}: {error.strerror}{cure}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None

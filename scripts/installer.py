"""Install programs on first use into .tools/, from conda-forge, with no conda.

python scripts/installer.py FOLDER PACKAGE...     the same, into a folder of your choice
"""

import asyncio
import fcntl
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import rattler
from rattler.exceptions import GatewayError, InstallerError, SolverError

TOOLS = Path(__file__).resolve().parent.parent / ".tools"

_CHANNELS = ["conda-forge"]
_failures: dict[str, "InstallError"] = {}  # so that each test does not wait for the same download


class InstallError(Exception):
    """A program cannot be installed on this machine."""


def conda_environment(name: str, *packages: str) -> Path:
    """Return the folder of these conda-forge packages, installed on first use."""
    with installing(name) as missing:
        if missing:
            install(TOOLS / name, packages)
    return TOOLS / name


@contextmanager
def installing(name: str) -> Iterator[bool]:
    """Yield whether the tool is missing. An install that was cut short counts as missing."""
    if name in _failures:
        raise _failures[name]
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.state").open("a+") as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        state.seek(0)
        if missing := not state.read():
            print(f"Installing {name} into {TOOLS}", file=sys.stderr)
            shutil.rmtree(TOOLS / name, ignore_errors=True)
        try:
            yield missing
        except InstallError as error:
            _failures[name] = error
            raise
        if missing:
            state.write("installed")


def install(folder: Path, packages: Sequence[str], *, with_dependencies: bool = True) -> None:
    """Install conda-forge's packages into the folder, and keep no download."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as cache:
        try:
            asyncio.run(_install(folder, packages, Path(cache), with_dependencies))
        except (GatewayError, InstallerError, SolverError) as error:
            names = ", ".join(packages)
            raise InstallError(f"cannot install {names} from conda-forge: {error}") from None


async def _install(
    folder: Path, packages: Sequence[str], cache: Path, with_dependencies: bool
) -> None:
    gateway, machine = rattler.Gateway(cache_dir=cache), rattler.VirtualPackage.detect()
    records = await rattler.solve(_CHANNELS, packages, gateway, virtual_packages=machine)
    if not with_dependencies:
        specs = [rattler.MatchSpec(package) for package in packages]
        records = [record for record in records if any(spec.matches(record) for spec in specs)]
    await rattler.install(records, folder, cache_dir=cache, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        install(Path(sys.argv[1]).resolve(), sys.argv[2:])
    except InstallError as error:
        sys.exit(str(error))

"""Runs `tidemem doctor`."""

import asyncio
import platform
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.metadata import version

from rich.text import Text

from tidemem.cli.display.terminal import plain, show, show_json
from tidemem.cli.resources.cluster import connection_of
from tidemem.inference.cache import cache_folder
from tidemem.inference.probe import probe_cache, probe_devices, probe_encoder, probe_lm
from tidemem.schemas.errors import InputError
from tidemem.schemas.findings import Finding
from tidemem.state.index.probe import probe_index

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


def run(arguments: Namespace) -> None:
    findings = {}
    for name, finding in _findings(arguments):
        findings[name] = finding
        if not arguments.json:
            status = (f"{finding.status:<9}", _STYLES[finding.status])
            show(Text.assemble((f"{name:<9}", "bold"), status, plain(finding.message)))
    is_well = all(finding.status != "problem" for finding in findings.values())
    if arguments.json:
        show_json({"ok": is_well, "checks": findings})
    elif arguments.kafka is None and arguments.lm is None:
        show(plain("--kafka checks a broker too, and --lm a language model.", "dim"))
    if not is_well:
        sys.exit(1)


def _findings(arguments: Namespace) -> Iterator[tuple[str, Finding]]:
    connection = None if arguments.kafka is None else connection_of(arguments)
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield "tidemem", Finding("ok", f"{version('tidemem')} on {system}.")
    devices, has_cuda = probe_devices()
    yield "devices", devices
    yield "index", probe_index(has_cuda=has_cuda)
    yield "encoder", _checked(lambda: probe_encoder(arguments.encoder))
    yield "cache", _checked(lambda: probe_cache(cache_folder()))
    if connection:
        try:
            from tidemem.streams.kafka.probe import probe_broker
        except (ImportError, OSError) as error:  # it needs FAISS, which may be what is broken
            yield "broker", Finding("problem", f"Not checked: {error}. Mend the above first.")
        else:
            yield "broker", _checked(lambda: asyncio.run(probe_broker(connection)))
    if arguments.lm is not None:
        yield "lm", _checked(lambda: probe_lm(arguments.lm, has_cuda=has_cuda))


def _checked(probe: Callable[[], Finding]) -> Finding:
    try:
        return probe()
    except InputError as error:
        return Finding("problem", str(error))

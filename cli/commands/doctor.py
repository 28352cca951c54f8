"""Check the devices, index and encoder, and any broker or model named."""

import asyncio
import platform
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.metadata import version

from rich.text import Text

from tidemem.cli.display.terminal import plain, show, show_json
from tidemem.cli.flags import Flags
from tidemem.schemas.errors import InputError
from tidemem.schemas.findings import Finding
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import DEFAULT_ENCODER, Settings

_CALL_SECONDS = 120
_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


def add_flags(add: Flags) -> None:
    add.kafka("check this broker too")
    add("--lm URL|MODEL", "check this language model too")
    add("--encoder MODEL", "a sentence-transformers model or folder", default=DEFAULT_ENCODER)
    add.json()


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
    from tidemem.cli.resources.cluster import connection_of
    from tidemem.inference.cache import cache_folder
    from tidemem.inference.probe import probe_cache, probe_devices, probe_encoder
    from tidemem.state.index.probe import probe_index

    def broker() -> Finding:
        from tidemem.streams.kafka.probe import probe_broker

        return asyncio.run(probe_broker(connection_of(arguments)))

    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield "tidemem", Finding("ok", f"{version('tidemem')} on {system}.")
    devices, has_cuda = probe_devices()
    yield "devices", devices
    yield "index", probe_index(has_cuda=has_cuda)
    yield "encoder", _checked(lambda: probe_encoder(arguments.encoder))
    yield "cache", _checked(lambda: probe_cache(cache_folder()))
    if arguments.kafka is not None:
        yield "broker", _checked(broker)
    if arguments.lm is not None:
        yield "lm", _checked(lambda: _probe_lm(arguments.lm, has_cuda=has_cuda))


def _probe_lm(where: str, *, has_cuda: bool) -> Finding:
    """Check a model as a run would. One that can write and not rank still serves `tidemem`."""
    from tidemem.inference.account import Account
    from tidemem.inference.cache import cache_folder
    from tidemem.inference.lm import LmUnavailableError
    from tidemem.inference.models import ModelLimits, Models, is_url, open_model
    from tidemem.inference.probe import probe_local_lm

    if not is_url(where):
        return probe_local_lm(where, has_cuda=has_cuda)
    from tidemem.operators.lm.known_answers import check_models

    model = open_model(
        where, "TIDEMEM_LM_API_KEY", cache_folder(), ModelLimits(timeout=_CALL_SECONDS)
    )
    check_models(Models(model), [method_named("tidemem")], Settings(), Account())
    found = f"{model.backend.name} at {model.backend.source} writes notes"
    try:
        check = check_models(Models(model), [method_named("plain-llm")], Settings(), Account())
    except LmUnavailableError as error:
        return Finding("note", f"{found}, so it serves the tidemem method alone: {error}")
    return Finding("ok", " ".join([f"{found}, and ranks known answers.", *check.remarks]))


def _checked(probe: Callable[[], Finding]) -> Finding:
    try:
        return probe()
    except InputError as error:
        return Finding("problem", str(error))
    except (ImportError, OSError) as error:  # it needs FAISS, which may be what is broken
        return Finding("problem", f"Not checked: {error}. Mend the above first.")

"""Starting workers on new topics for one replay or demo, and stopping them when it ends."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from tidemem.cli.resources.cluster import connection_of
from tidemem.cli.resources.replay_terms import ReplayTerms
from tidemem.inference.account import Account, Usage
from tidemem.inference.cache import cache_folder
from tidemem.replay.evaluation.systems import Spending
from tidemem.replay.progress import Progress
from tidemem.schemas.errors import InputError
from tidemem.schemas.estimates import summed
from tidemem.schemas.settings import DEFAULT_WORKERS, Settings
from tidemem.streams.kafka.deployment import begin
from tidemem.streams.kafka.manifest import require_manifest, write_manifest
from tidemem.streams.kafka.remote import RemoteRuntime, open_remote
from tidemem.streams.kafka.topics import ALL, delete_topics, ensure_topics
from tidemem.streams.kafka.worker.disk import folder_of

_SHOWN_LOG_BYTES = 2000
_PROGRAM = ("-P", "-m", "tidemem.cli", "worker")
_LM_FLAGS = ("lm", "rank_lm", "lm_concurrency", "lm_timeout", "lm_gpu_share", "lm_context")


@contextmanager
def private_deployment(
    arguments: Namespace,
    progress: Progress,
    settings: Settings,
    dimension: int,
    spending: Spending | None = None,
) -> Iterator[RemoteRuntime]:
    """Start workers on new topics, which are deleted afterwards unless --prefix named them."""
    connection = connection_of(arguments, f"tidemem-{arguments.command}-{secrets.token_hex(4)}.")
    processes: list[tuple[subprocess.Popen[bytes], IO[bytes]]] = []

    def check(allowed: tuple[int | None, ...] = (None,)) -> None:
        for process, log in processes:
            if process.poll() not in allowed:
                log.seek(0)
                ending = log.read()[-_SHOWN_LOG_BYTES:].decode(errors="replace").strip()
                raise InputError(f"a worker exited with status {process.returncode}: {ending}")

    with open_remote(connection, check) as runtime, ExitStack() as cleanup:
        cluster = runtime.cluster
        if taken := [topic for topic in ALL if topic in cluster.partition_counts]:
            raise InputError(
                f"the topic {cluster.name(taken[0])} exists, and `{arguments.command}` needs "
                "topics of its own; leave --prefix out, or choose a new one"
            )
        if arguments.prefix is None:
            cleanup.callback(lambda: runtime.run(delete_topics(cluster)))
        runtime.run(ensure_topics(cluster, partitions=arguments.partitions))
        runtime.run(begin(cluster, settings, dimension))
        tables = folder_of(cache_folder(), runtime.run(require_manifest(cluster)).identity)
        cleanup.callback(shutil.rmtree, tables, ignore_errors=True)

        count, flags = arguments.workers or DEFAULT_WORKERS, [f"--prefix={connection.prefix}"]
        terms = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tidemem-")))
        if spending and spending.models.memory:
            _write_terms(terms, spending)
            flags += [f"--replay-terms={terms}", *_lm_flags(arguments)]
        progress(f"Starting workers on {connection.prefix}*", None)
        for _ in range(count):
            log = cleanup.enter_context(tempfile.TemporaryFile("a+b"))
            process = cleanup.enter_context(_worker(arguments, flags, count, log))
            processes.append((process, log))
        for process, _ in processes:
            cleanup.callback(process.terminate)  # all at once, before any is waited for
        runtime.await_workers(count)
        yield runtime
        if spending and spending.models.memory:  # a worker reports as it ends
            for process, _ in processes:
                process.terminate()
            for process, _ in processes:
                process.wait()
                check(allowed=(None, 0))
                _add_spend(terms / f"{process.pid}.json", spending.account)
        if arguments.prefix is not None:  # so that the user's own workers can carry on from here
            manifest = runtime.run(require_manifest(cluster))
            runtime.run(write_manifest(cluster, replace(manifest, settings=settings.for_live())))


def _add_spend(path: Path, account: Account) -> None:
    spent = msgspec.json.decode(path.read_bytes(), type=tuple[dict[str, Usage], int, int, str])
    by_purpose, calls, tokens, fault = spent
    account.calls, account.tokens = account.calls + calls, account.tokens + tokens
    account.last_fault = fault or account.last_fault
    for purpose, usage in by_purpose.items():
        account.by_purpose[purpose] = summed((account.by_purpose[purpose], usage), Usage)


def _write_terms(folder: Path, spending: Spending) -> None:
    checked = {
        role: (m.scoring, m.thinking_tokens) for role, m in spending.models.by_role().items()
    }
    ReplayTerms(spending.account.budget, spending.users, checked).write(folder)


def _lm_flags(arguments: Namespace) -> list[str]:
    given = ((name.replace("_", "-"), getattr(arguments, name)) for name in _LM_FLAGS)
    return [f"--{flag}={value}" for flag, value in given if value is not None]


def _worker(
    arguments: Namespace, flags: list[str], count: int, log: IO[bytes]
) -> subprocess.Popen[bytes]:
    command = [sys.executable, *_PROGRAM, "--kafka", arguments.kafka, *flags]
    command += ["--port=0", "--linger=0", "--standbys=0", "--stop-with-stdin"]
    command += [f"--config={arguments.config}"] if arguments.config else []
    # Idle OpenMP threads spin, and would take the cores that the other workers need.
    threads = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // count, 1))}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=threads | os.environ
    )

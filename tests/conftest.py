import os
from pathlib import Path

import pytest
from fakes import WordEncoder
from hypothesis import HealthCheck, settings

from tidemem.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEMEM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def real_data():
    folder = os.environ.get("TIDEMEM_DATA")
    if folder is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("TIDEMEM_DATA is not set")
    return Path(folder)


@pytest.fixture
def tidemem(capsys, monkeypatch, request):
    """Run the command, and return its exit code, output and errors."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("tidemem.cli.replay.SentenceEncoder", lambda name: WordEncoder())

    def run(*words):
        try:
            code = main([str(word) for word in words])
        except SystemExit as exit_:
            code = exit_.code
        return code, *capsys.readouterr()

    return run

import logging
import os
from pathlib import Path

import pytest
from broker import Broker, free_port
from fakes import WordEncoder
from hypothesis import HealthCheck, settings
from live import Stack
from scripted_lm import ScriptedServer

from tidemem.cli.main import main
from tidemem.inference.models import ModelLimits, open_model

pytest_plugins = ["pytester", "skip_policy"]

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
        pytest.skip("TIDEMEM_DATA does not name the real logs; see docs/development.md")
    return Path(folder)


@pytest.fixture
def tidemem(capsys, monkeypatch, request):
    """Run the command, and return its exit code, output and errors."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("tidemem.replay.experiment.SentenceEncoder", lambda name: WordEncoder())

    def run(*words):
        try:
            code = main([str(word) for word in words])
        except SystemExit as exit_:
            code = exit_.code
        return code, *capsys.readouterr()

    monkeypatch.setattr(logging.root, "handlers", [*logging.root.handlers])
    yield run
    logging.getLogger("tidemem").setLevel(logging.NOTSET)  # `worker` and `serve` set up logging


@pytest.fixture
def lm_server(monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    monkeypatch.setattr("tidemem.inference.circuit_breaker._FIRST_PAUSE_SECONDS", 0)
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def open_lm(lm_server, tmp_path):
    """Open the scripted server's model, with a reply cache that lasts for the test."""

    def open_lm(suffix="", url=None, **limits):
        return open_model(
            (url or lm_server.url) + suffix, "LM_KEY", tmp_path, ModelLimits(**limits)
        )

    return open_lm


@pytest.fixture(scope="session")
def broker_folder(tmp_path_factory):
    """With TIDEMEM_TEST_KAFKA, TIDEMEM_TEST_KAFKA_DIR is that broker's --dir."""
    return Path(os.environ.get("TIDEMEM_TEST_KAFKA_DIR") or tmp_path_factory.mktemp("broker"))


@pytest.fixture(scope="session")
def kafka(broker_folder):
    """The address of a broker: the one in TIDEMEM_TEST_KAFKA, or one of our own."""
    if address := os.environ.get("TIDEMEM_TEST_KAFKA"):
        yield address
        return
    properties = {"log.cleaner.backoff.ms": 200, "log.retention.check.interval.ms": 500}
    with Broker(broker_folder, free_port(), properties) as broker:
        yield broker.address


@pytest.fixture
def stack(kafka, tmp_path):
    with Stack(kafka, tmp_path) as stack:
        yield stack

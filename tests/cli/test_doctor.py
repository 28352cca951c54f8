import json
import re
import socket
import sys
from types import SimpleNamespace

import pytest
from fakes import WordModel
from tiny_bert import write_bert

from tidemem.state.index import probe as index_probe


@pytest.fixture
def doctor(tidemem, monkeypatch, tmp_path):
    """On a machine with a CPU build of torch, which takes no time to import."""
    cuda = SimpleNamespace(is_available=lambda: False)
    torch = SimpleNamespace(__version__="2", cuda=cuda, version=SimpleNamespace(cuda=None))
    model = write_bert(tmp_path / "encoder")
    monkeypatch.setenv("TIDEMEM_ENCODER_BACKEND", "onnx")
    monkeypatch.setattr("tidemem.inference.onnx_encoder.open_onnx", lambda name: WordModel())
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.setattr("tidemem.state.index.vector_index.best_device", lambda: "cpu")

    def run(*flags):
        import huggingface_hub.file_download  # noqa: F401  (it must not meet the fake)

        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "torch", torch)
            code, out, _ = tidemem("doctor", "--encoder", model, "--json", *flags)
        found = json.loads(out)
        assert code == (0 if found["ok"] else 1)
        return {name: f"{c['status']}: {c['message']}" for name, c in found["checks"].items()}

    return run


@pytest.fixture
def offline(monkeypatch):
    def refuse(*given):
        pytest.fail("it reached for the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


def test_unasked_it_contacts_nothing_and_downloads_nothing(doctor, offline):
    found = doctor("--encoder", "nobody/nothing")
    assert list(found) == ["tidemem", "devices", "index", "encoder", "cache"]
    assert found["index"].startswith("ok: faiss-cpu (FAISS")
    assert found["encoder"].startswith("note: nobody/nothing is not on disk")


def test_each_fault_comes_with_its_cure(doctor, offline, monkeypatch, tmp_path):
    (file := tmp_path / "file").touch()
    monkeypatch.setenv("TIDEMEM_CACHE", str(file))
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(index_probe, "_version", lambda package: "1")
    found = doctor("--lm", tmp_path)
    assert found["devices"].endswith("install a CUDA build.")
    assert found["index"].endswith("then `pip install faiss-cpu`.")
    assert "set TIDEMEM_CACHE" in found["cache"]
    assert found["lm"].endswith("holds no weights. Download the model again.")
    assert "a URL starts with http" in doctor("--lm", "localhost:8080/v1")["lm"]


def test_faiss_is_not_blamed_for_another_library(doctor, monkeypatch):
    def fail(*given, **options):
        raise RuntimeError("CUDA out of memory")

    monkeypatch.setattr("tidemem.state.index.vector_index.best_device", lambda: "torch-cuda")
    monkeypatch.setattr("tidemem.state.index.gpu.TorchFlat.__init__", fail)
    assert doctor()["index"].startswith("problem: torch does not run: CUDA out of memory.")
    monkeypatch.setitem(sys.modules, "numba", None)
    assert doctor()["devices"].startswith("problem: numba does not load")


def test_a_server_must_take_the_key_and_answer_real_questions(doctor, lm_server, monkeypatch):
    lm_server.key = "secret"
    assert "TIDEMEM_LM_API_KEY" in doctor("--lm", lm_server.url)["lm"]
    monkeypatch.setenv("TIDEMEM_LM_API_KEY", "secret")
    assert doctor("--lm", lm_server.url)["lm"].startswith("ok: small at")
    lm_server.scripts_checks = True
    lm_server.script = lambda call: "Hello to you." if call.purpose == "rank" else None
    assert "serves the tidemem method alone" in doctor("--lm", lm_server.url)["lm"]
    lm_server.script = lambda call: "Hello to you."
    assert re.match("problem: .* held no JSON", doctor("--lm", lm_server.url)["lm"])


@pytest.mark.slow
def test_it_tells_an_unused_prefix_from_a_deployment_that_is_not_ready(doctor, stack):
    assert "start `tidemem worker`, which creates them" in doctor(*stack.flags)["broker"]
    stack.run(stack.cluster.refresh())
    assert not stack.cluster.partition_counts
    assert "manifest is empty" in doctor(*stack.create_topics().flags)["broker"]

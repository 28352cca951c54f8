import json
import os
import subprocess
import sys

import numpy as np
import pytest
from fakes import WordEncoder, WordModel
from tiny_bert import random_weights, write_bert

from tidemem.inference import encoder as encoders
from tidemem.inference import onnx_encoder
from tidemem.inference.cache import CachedEncoder, backends_of
from tidemem.inference.encoder import BACKEND_VARIABLE, SentenceEncoder
from tidemem.inference.probe import probe_encoder
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import DEFAULT_ENCODER, EncoderPrompts

MODEL = os.environ.get("TIDEMEM_TEST_ENCODER", DEFAULT_ENCODER)
TEXTS = ["moisturising shampoo", "hair conditioner", "socket wrench set"]
AWKWARD = ["", " \n", "Crème BRÛLÉE", "抹茶 🍵", "a [SEP] b\x00", "green tea, " * 200]
CONFIG = "config_sentence_transformers.json"
E5 = EncoderPrompts("query: ", "passage: ")


@pytest.fixture(autouse=True)
def no_choice(monkeypatch):
    monkeypatch.delenv(BACKEND_VARIABLE, raising=False)


@pytest.fixture
def exports(tmp_path, monkeypatch):
    (folder := tmp_path / "exports").mkdir()
    monkeypatch.setattr(onnx_encoder, "cached_assets_path", lambda *parts: folder)
    return folder


@pytest.fixture
def fake_torch(monkeypatch):
    """On a machine with no CUDA."""
    loaded = encoders._Loaded(WordModel().encode, "torch", "cpu")
    monkeypatch.setattr(SentenceEncoder, "_on_torch", lambda self: loaded)
    monkeypatch.setattr(encoders, "torch_has_cuda", lambda: False)


@pytest.fixture
def fake_backends(fake_torch, monkeypatch):
    monkeypatch.setattr(onnx_encoder, "open_onnx", lambda name: WordModel(sign=-1))


def test_cuda_and_the_variable_each_choose_torch(tmp_path, fake_backends, monkeypatch, caplog):
    model = write_bert(tmp_path)
    monkeypatch.setattr(encoders, "torch_has_cuda", lambda: True)
    assert SentenceEncoder(model).backend == "torch"
    assert SentenceEncoder(model, device="cpu").backend == "onnx-int8"
    monkeypatch.setenv(BACKEND_VARIABLE, "torch")
    assert SentenceEncoder(model, device="cpu").backend == "torch"
    assert not caplog.records
    monkeypatch.setenv(BACKEND_VARIABLE, "fast")
    with pytest.raises(InputError, match="set it to auto, onnx or torch"):
        SentenceEncoder(model)


def test_a_model_that_cannot_be_exported_goes_to_torch_and_says_why(
    tmp_path, fake_torch, exports, monkeypatch, caplog
):
    failed = subprocess.CompletedProcess([], 1, "Tracing\nit is too large\n", "a warning")
    monkeypatch.setattr(subprocess, "run", lambda *words, **options: failed)
    finding = probe_encoder(model := write_bert(tmp_path / "model"))
    assert finding.status == "note"
    assert finding.message.endswith("by torch on cpu. It cannot run on onnx-int8: it is too large.")
    assert "Encoding with torch" in caplog.text
    with pytest.raises(InputError, match=f"onnx-int8: it is too large. Unset {BACKEND_VARIABLE}"):
        SentenceEncoder(model, choice="onnx").encode(["tea"])
    assert not any(exports.iterdir())


@pytest.mark.parametrize(
    ("name", "config", "prompts"),
    [
        ("plain", {}, EncoderPrompts()),
        ("plain", {"prompts": {"query": "", "document": ""}}, EncoderPrompts()),
        ("own", {"prompts": {"query": "Q ", "passage": "P "}}, EncoderPrompts("Q ", "P ")),
        ("own", {"prompts": {"query": "Q ", "document": ""}}, EncoderPrompts("Q ")),
        (
            "own",
            {"prompts": {"query": "Q"}, "default_prompt_name": "query"},
            EncoderPrompts("Q", ""),
        ),
        ("e5-small-v2", {}, E5),
        ("multilingual-e5-base", {}, E5),
        ("multilingual-e5-large-instruct", {}, EncoderPrompts()),
        ("e5-tuned", {"prompts": {"query": "Q "}}, EncoderPrompts("Q ")),
    ],
)
def test_a_model_has_the_prompts_that_it_declares_or_is_known_for(tmp_path, name, config, prompts):
    assert SentenceEncoder(write_bert(tmp_path / name, {CONFIG: config})).prompts == prompts


def test_a_damaged_config_is_never_taken_for_no_prompts(tmp_path):
    model = write_bert(tmp_path, {CONFIG: {"prompts": ["query"]}})
    with pytest.raises(InputError, match=r"cannot load the encoder.*prompts"):
        SentenceEncoder(model).encode(["tea"])


def test_a_cached_vector_serves_only_the_prompt_that_it_was_made_with(tmp_path, fake_backends):
    model = write_bert(tmp_path / "e5-small-v2")
    for prompts in (EncoderPrompts(), None, EncoderPrompts()):  # an older memory's, and its own
        encoder = CachedEncoder(SentenceEncoder(model, prompts, choice="torch"), tmp_path)
        expected = WordEncoder(prompts or E5)
        assert np.array_equal(encoder.encode(["tea"]), expected.encode(["tea"]))
        assert np.array_equal(encoder.encode_queries(["tea"]), expected.encode_queries(["tea"]))
    assert probe_encoder(model).message.endswith("Its prompts are 'query: ' and 'passage: '.")


def test_a_released_cache_serves_with_no_model(tmp_path, monkeypatch):
    released = WordEncoder()
    released.name = f"{DEFAULT_ENCODER}#onnx-int8"
    stored = CachedEncoder(released, tmp_path).encode(["tea"])
    for library in ("torch", "onnxruntime", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, library, None)
    encoder = CachedEncoder(SentenceEncoder(DEFAULT_ENCODER), tmp_path)
    assert np.array_equal(encoder.encode(["tea"]), stored)
    assert np.array_equal(encoder.encode_queries(["tea"]), stored)


def test_caches_of_either_backend_serve_unless_one_is_demanded(
    tmp_path, fake_backends, monkeypatch
):
    model = write_bert(tmp_path / "model")

    def cached(choice, texts):
        encoder = CachedEncoder(SentenceEncoder(model, choice=choice), tmp_path)
        return [encoder.encode([text]).tolist() for text in texts], backends_of(encoder)

    earlier = WordEncoder()  # stores under the model's bare name, as every older cache does
    earlier.name = model
    old = CachedEncoder(earlier, tmp_path).encode(["tea"]).tolist()
    assert cached("auto", ["tea"]) == ([old], ["torch"])
    (_, tent), backends = cached("auto", ["tea", "tent"])
    assert backends == ["onnx-int8", "torch"]
    assert cached("torch", ["tent"]) == ([earlier.encode(["tent"]).tolist()], ["torch"])
    assert cached("onnx", ["tea"])[0] != [old]
    monkeypatch.delattr(SentenceEncoder, "_load")
    assert cached("auto", ["tent"]) == ([tent], ["onnx-int8"])


@pytest.mark.slow
def test_a_model_is_exported_once_and_then_runs_without_torch(tmp_path, exports, monkeypatch):
    changes = {"1_Pooling/config.json": {"pooling_mode": "cls"}, CONFIG: {"truncate_dim": 24}}
    model = write_bert(tmp_path / "e5-small-v2", changes)
    exact = SentenceEncoder(model, device="cpu", choice="torch").encode_queries(TEXTS + AWKWARD)
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    found = SentenceEncoder(model, choice="onnx").encode_queries(TEXTS + AWKWARD)
    assert np.abs(found - exact).max() < 0.01
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

    monkeypatch.setattr(onnx_encoder, "export", lambda *given: pytest.fail("exported again"))
    assert np.array_equal(SentenceEncoder(model, choice="onnx").encode_queries(TEXTS), found[:3])
    (kept,) = exports.iterdir()
    kept.write_bytes(b"damaged")
    with pytest.raises(InputError, match=f"delete {kept}"):
        SentenceEncoder(model, choice="onnx").encode(TEXTS)
    (tmp_path / "e5-small-v2" / CONFIG).write_text(json.dumps({}))
    with pytest.raises(pytest.fail.Exception, match="exported again"):
        SentenceEncoder(model, choice="onnx").encode(TEXTS)


@pytest.mark.slow
def test_a_model_that_int8_would_spoil_goes_to_torch(tmp_path, fake_torch, exports):
    weights = random_weights()
    # An outlier that float32 multiplies by zero, and that leaves 8 bits nothing for the rest.
    weights["encoder.layer.0.intermediate.dense.bias"][0] = 1e4
    weights["encoder.layer.0.output.dense.weight"][:, 0] = 0
    encoder = SentenceEncoder(write_bert(tmp_path / "model", weights=weights))
    assert encoder.why_not_onnx == "int8 changes its vectors too much"


@pytest.mark.slow
def test_minilm_in_int8_keeps_its_meaning_in_any_batch_on_any_threads(monkeypatch):
    texts = [*TEXTS, *AWKWARD, *(f"{colour} tent" for colour in ("red", "blue", "green"))]
    encoder = SentenceEncoder(MODEL, device="cpu")
    alone = np.concatenate([encoder.encode([text]) for text in texts])
    shampoo, conditioner, wrench = alone[:3]
    assert (encoder.backend, encoder.dimension) == ("onnx-int8", 384)
    assert shampoo @ shampoo == pytest.approx(1, abs=0.001)
    assert shampoo @ conditioner > 0.5 > 0.2 > shampoo @ wrench
    monkeypatch.setattr("tidemem.inference.onnx_encoder.threads", lambda: 3)
    assert np.array_equal(encoder.encode(texts), alone)
    exact = SentenceEncoder(MODEL, device="cpu", choice="torch").encode(texts)
    cosines = (alone * exact).sum(axis=1)
    assert cosines[: len(TEXTS)].min() > 0.998
    assert cosines.min() > 0.99  # texts with no known word are the furthest


@pytest.mark.slow
def test_a_folder_with_no_model_fails_with_the_cure(tmp_path):
    with pytest.raises(InputError, match=r"cannot load the encoder.*--encoder"):
        SentenceEncoder(str(tmp_path)).encode(["tea"])


@pytest.mark.slow
@pytest.mark.gpu
def test_cuda_is_chosen_and_agrees_with_the_cpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    chosen = SentenceEncoder(MODEL)
    difference = chosen.encode(TEXTS) - SentenceEncoder(MODEL, device="cpu", choice="torch").encode(
        TEXTS
    )
    assert (chosen.backend, chosen.device) == ("torch", "cuda")
    assert np.abs(difference).max() <= 2**-11

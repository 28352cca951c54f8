"""SmolLM2-135M: through a real llama.cpp server, and in this process."""

import json

import pytest
from broker import free_port
from builders import event, shelf, write_rows
from fakes import WordEncoder
from small_lm import serving

from tidemem.inference.account import Account
from tidemem.inference.models import ModelLimits, Models, open_model
from tidemem.operators.lm.known_answers import check_models
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.schemas.errors import InputError
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import Settings

pytestmark = pytest.mark.slow

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_real_llama_cpp_server_writes_and_a_model_in_this_process_ranks(
    tidemem, tmp_path, monkeypatch
):
    monkeypatch.setattr("tidemem.replay.experiment.SentenceEncoder", lambda name: WordEncoder())
    log = [event(user, f"tea{n}", n) for user in ("ann", "bob") for n in range(3)]
    files = (
        write_rows(tmp_path / "log", log),
        "--items",
        write_rows(tmp_path / "i", shelf(each=3)),
    )
    small = ("note_characters=40", "facets=1", "propagate_to=0")
    with serving(free_port(), "--api-key", "key", "--threads", "1") as url:
        command = ("replay", *files, "--lm", url, "--protocol=loo", "--candidates=uniform:2")
        code, _, err = tidemem(*command)
        assert (code, "401" in err) == (2, True)
        monkeypatch.setenv("TIDEMEM_LM_API_KEY", "key")
        served = open_model(url, "TIDEMEM_LM_API_KEY", tmp_path, ModelLimits()).direct_client(
            Account()
        )
        page = PromptPage(Settings())
        likelihood, yes_or_no = served.ask([page.likelihood_of(["Tea"]), page.yes_or_no()])
        assert likelihood is None  # it gives no log-probabilities of a prompt
        assert max(yes_or_no["logprobs"]) < 0
        code, out, err = tidemem(
            *(*command, "--systems=memrec", "--users=1"),
            *("--rank-lm", SMALL, "--lm-scoring=likelihood"),
            *(f"--set={change}" for change in small),
            *("--out", tmp_path / "run", "--json"),
        )
    assert code == 0, err
    results = json.loads(out)
    assert {name: set(usage) for name, usage in results["lm_usage"].items()} == {
        "memrec": {"synthesize", "propagate", "likelihood"},
    }
    assert results["lm"]["failures"] == 0 < results["lm"]["completion_tokens"]
    assert {system["hr@3"] for system in results["systems"].values()} == {1}
    assert results["lm_check"]["scoring"] == {"rank": "likelihood"}
    assert "SmolLM2" in results["memory"]["writer"]


def test_transformers_writes_and_weighs_in_a_batch_as_it_would_alone(tmp_path, monkeypatch):
    def question(most, *interests):
        page = PromptPage(Settings())
        page.add("Interests", interests)
        schema = shapes.record(summary=shapes.text(most), pick=shapes.one_of(["n7", "n9"]))
        return page.question("summarize", schema)

    # In bfloat16, what shares a batch can change a close choice.
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    model = open_model(SMALL, "", tmp_path, ModelLimits())
    lm = model.direct_client(account := Account())
    ends_first, padded = question(4, *["Plays the guitar loudly."] * 4), question(30, "Drinks tea.")
    first, second, overlong = lm.ask([ends_first, padded, question(20_000)])
    assert (first["pick"] in ("n7", "n9"), overlong) == (True, None)
    assert "does not fit" in account.last_fault

    page = PromptPage(Settings())
    titles = ["Tea", "A much longer title of many words"]
    (together,) = lm.ask([page.likelihood_of(titles)])
    assert lm.ask([padded]) == [second]
    alone = [reply["logprobs"][0] for reply in lm.ask([page.likelihood_of([t]) for t in titles])]
    assert together["logprobs"] == [pytest.approx(tokens, abs=0.01) for tokens in alone]


def test_a_folder_with_no_language_model_fails_with_the_cure(tmp_path):
    with pytest.raises(InputError, match="cannot load the language model"):
        open_model(str(tmp_path), "", tmp_path, ModelLimits())


@pytest.mark.gpu
def test_vllm_follows_the_schema(tmp_path):
    pytest.importorskip("vllm", reason="needs a CUDA device and the vllm extra")
    model = open_model(f"vllm:{SMALL}", "", tmp_path, ModelLimits(gpu_share=0.2, context=2048))
    question = PromptPage(Settings()).question(
        "summarize", shapes.record(pick=shapes.one_of(["n7"]))
    )
    assert model.charged_to(Account()).ask([question]) == [{"pick": "n7"}]
    verdict = check_models(Models(model), [method_named("plain-llm")], Settings(), Account())
    assert verdict.scoring == {"memory": "likelihood"}

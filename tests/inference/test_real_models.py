"""SmolLM2-135M: through a real llama.cpp server, and in this process."""

import json

import pytest
from broker import free_port
from builders import event, shelf, write_rows
from fakes import WordEncoder
from msgspec.structs import replace
from small_lm import serving

from tidemem.inference.asking import Account
from tidemem.inference.models import open_model
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import Page
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings

pytestmark = pytest.mark.slow


def test_each_method_on_a_real_llama_cpp_server(tidemem, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tidemem.cli.commands.replay.run.SentenceEncoder", lambda name: WordEncoder()
    )
    log = [event(user, f"tea{n}", n) for user in ("ann", "bob") for n in range(3)]
    files = (
        write_rows(tmp_path / "log", log),
        "--items",
        write_rows(tmp_path / "i", shelf(each=3)),
    )
    small = ("note_characters=60", "facets=2", "propagate_to=1", "link_candidates=2", "retrieved=2")
    with serving(free_port(), "--api-key", "key", "--threads", "1") as url:
        command = ("replay", *files, "--lm", url, "--protocol=loo", "--candidates=uniform:2")
        code, _, err = tidemem(*command)
        assert (code, "401" in err) == (2, True)
        monkeypatch.setenv("TIDEMEM_LM_API_KEY", "key")
        code, out, err = tidemem(
            *(*command, "--systems=memrec,atomrec,steam,tidemem", "--users=1", "--warm-up=2"),
            *(f"--set={change}" for change in (*small, "calls_per_event=1", "evolve_from=0")),
            *("--out", tmp_path / "run", "--json"),
        )
    assert code == 0, err
    results = json.loads(out)
    assert {name: set(usage) for name, usage in results["lm_usage"].items()} == {
        "memrec": {"synthesize", "propagate", "rank"},
        "atomrec": {"construct", "link", "evolve", "condense", "rank"},
        "steam": {"rank", "reflect"},
        "tidemem": {"interest"},
    }
    assert results["lm"]["failures"] == 0 < results["lm"]["completion_tokens"]
    assert {system["hr@3"] for system in results["systems"].values()} == {1}
    assert "SmolLM2" in results["memory"]["writer"]


def test_transformers_follows_the_schema_in_a_padded_batch(tmp_path):
    def question(*interests):
        page = Page(Settings())
        page.add("Interests", interests)
        schema = shapes.record(summary=shapes.text(40), pick=shapes.one_of(["n7", "n9"]))
        return page.question("summarize", schema)

    account = Account()
    model = open_model("HuggingFaceTB/SmolLM2-135M-Instruct", "", tmp_path, 1, 1)
    short, long = question("Drinks tea."), question(*["Plays the guitar loudly."] * 4)
    first, second = model.charged_to(account).ask([short, long])
    assert {first["pick"], second["pick"]} <= {"n7", "n9"}
    assert account.by_purpose["summarize"].invalid == 0
    ((alone,),) = map(dict.values, model.backend.complete([short.prompt]))
    assert json.loads(alone.text)["pick"] == first["pick"]
    assert json.loads(alone.text)["summary"].strip() == first["summary"]
    (refused,) = model.backend.complete([replace(short.prompt, max_tokens=9000)])
    assert "does not fit" in refused[0].refusal


def test_a_folder_with_no_language_model_fails_with_the_cure(tmp_path):
    with pytest.raises(InputError, match="cannot load the language model"):
        open_model(str(tmp_path), "", tmp_path, 1, 1)


@pytest.mark.gpu
def test_vllm_follows_the_schema(tmp_path):
    pytest.importorskip("vllm", reason="needs a CUDA device and the vllm extra")
    model = open_model("vllm:HuggingFaceTB/SmolLM2-135M-Instruct", "", tmp_path, 1, 1)
    question = Page(Settings()).question("summarize", shapes.record(pick=shapes.one_of(["n7"])))
    assert model.charged_to(Account()).ask([question]) == [{"pick": "n7"}]

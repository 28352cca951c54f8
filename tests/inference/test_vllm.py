"""vLLM in this process, on a stand-in with the interface and the refusals of vLLM 0.27."""

import json
import os
import sys
from types import SimpleNamespace

import pytest
from jinja2 import TemplateError

from tidemem.inference.account import Account
from tidemem.inference.models import ModelLimits, open_model
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.schemas.settings import Settings


class Tokenizer:
    """A character is a token. Like Gemma 2's, its template has no system role."""

    def encode(self, text, add_special_tokens=True):
        return [1] * add_special_tokens + [ord(character) for character in text]

    def decode(self, tokens):
        return "".join(map(chr, tokens))

    def apply_chat_template(self, messages, **options):
        if messages[0]["role"] == "system":
            raise TemplateError("System role not supported")
        return self.encode("".join(message["content"] for message in messages))


class Engine:
    def __init__(self, **options):
        self.options, self.environment = options, dict(os.environ)
        self.model_config = SimpleNamespace(max_model_len=options["max_model_len"])

    def get_tokenizer(self):
        return Tokenizer()

    def generate(self, prompts, sampling, use_tqdm):
        tokens = [prompt["prompt_token_ids"] for prompt in prompts]
        if max(map(len, tokens)) >= self.model_config.max_model_len:
            raise ValueError("The decoder prompt is longer than the maximum model length")
        return [self._output(*request) for request in zip(tokens, sampling, strict=True)]

    def _output(self, tokens, sampling):
        text = json.dumps({"summary": "tea"})
        logprobs = [None, *({token: SimpleNamespace(logprob=-1.0)} for token in tokens[1:])]
        return SimpleNamespace(
            outputs=[SimpleNamespace(text=text, finish_reason="stop", token_ids=[7])],
            prompt_token_ids=tokens,
            prompt_logprobs=logprobs if hasattr(sampling, "prompt_logprobs") else None,
        )


@pytest.fixture
def model(monkeypatch, tmp_path):
    shapes = SimpleNamespace(SamplingParams=SimpleNamespace, StructuredOutputsParams=dict)
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=Engine))
    monkeypatch.setitem(sys.modules, "vllm.sampling_params", shapes)
    monkeypatch.setattr(os, "environ", {})
    return open_model("vllm:any", "", tmp_path, ModelLimits(gpu_share=0.5, context=1000))


def test_the_engine_is_sized_quiet_compact_and_in_this_process(model):
    engine = model.backend._engine
    assert (engine.options["gpu_memory_utilization"], engine.options["max_model_len"]) == (
        0.5,
        1000,
    )
    assert engine.options["structured_outputs_config"]["disable_any_whitespace"]
    assert engine.environment == {
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_NO_USAGE_STATS": "1",
    }


def test_an_overlong_prompt_fails_alone(model):
    def question(text):
        page = PromptPage(Settings())
        page.add("Interests", [text])
        return page.question("summarize", shapes.record(summary=shapes.text(9)))

    likelihood = PromptPage(Settings()).likelihood_of(["a", "abc"])
    replies = model.charged_to(account := Account()).ask(
        [question("long " * 300), likelihood, question("tea")]
    )
    assert replies == [None, {"logprobs": [[-1] * 4, [-1] * 6]}, {"summary": "tea"}]
    assert "does not fit in 1000 tokens" in account.last_fault

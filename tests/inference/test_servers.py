"""Each kind of server, as a mock that refuses and answers as its documentation says."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from scripted_lm import Http

from tidemem.inference.account import Account
from tidemem.inference.backends.completions import reply_to
from tidemem.inference.lm import LmSetupError, LmUnavailableError
from tidemem.inference.models import Models
from tidemem.operators.lm.known_answers import check_models
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import Settings


def question(text="tea"):
    page = PromptPage(Settings(), "ann")
    page.add("Interests", [text])
    return page.question("summarize", shapes.record(summary=shapes.text(50)))


def ask(model, text="tea"):
    (reply,) = model.charged_to(Account()).ask([question(text)])
    return reply and reply["summary"]


def refusal(message):
    return Http(400, {"error": {"message": message, "type": "invalid_request_error"}})


def out_of_thought(message, **usage):
    choice = {"message": message, "finish_reason": "length"}
    return Http(200, {"choices": [choice], "usage": {"completion_tokens": 9, **usage}})


def reasoning_model(call):
    if "max_tokens" in call.body:
        return refusal(
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
        )
    if call.body.get("temperature", 1) != 1:
        return refusal("Unsupported value: 'temperature' does not support 0 with this model.")
    if call.body["max_completion_tokens"] < 5000:
        return out_of_thought({"content": ""}, completion_tokens_details={"reasoning_tokens": 9})
    return None


def thinking_in(message):
    return lambda call: out_of_thought(message) if call.body["max_tokens"] < 1000 else None


def no_system_role(error):
    return lambda call: error if call.messages[0]["role"] == "system" else None


def strict_azure(call):
    if "maxLength" in json.dumps(call.schema):
        return refusal("Invalid schema for response_format: 'maxLength' is not permitted.")
    return None


def gemini_error(message):
    return Http(400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}])


def gemini(call):
    if "seed" in call.body:
        return gemini_error(
            'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
        )
    if call.body["max_tokens"] < 1000:
        return out_of_thought({}, prompt_tokens=50, completion_tokens=0, total_tokens=120)
    return None


def anthropic(call):
    """It ignores `response_format`, so the model knows only what the messages say."""
    if "temperature" in call.body:
        return refusal("`temperature` is deprecated for this model.")
    if call.body["max_tokens"] < 1000:
        return out_of_thought({"content": ""})
    if '{"summary": <text, at most 50 characters>}' not in call.messages[0]["content"]:
        return '{"answer": "They like hot drinks."}'
    return f"```json\n{json.dumps(call.sensible())}\n```"


SERVERS = {
    "Gemini": (gemini, 1),
    "Anthropic": (anthropic, 1),
    "OpenAI's reasoning models": (reasoning_model, 2),
    "Ollama and vLLM, thinking": (thinking_in({"content": None, "reasoning": "Hm"}), 0),
    "llama.cpp, thinking": (thinking_in({"content": "", "reasoning_content": "Hm"}), 0),
    "thinking with no parser": (thinking_in({"content": "<think>Hm"}), 0),
    "Gemma 2": (no_system_role(refusal("System role not supported")), 1),
    "Mistral": (no_system_role(Http(500, "Conversation roles must alternate user/assistant")), 1),
    "Azure's schemas": (strict_azure, 1),
}


@pytest.mark.parametrize(("script", "adjustments"), SERVERS.values(), ids=SERVERS)
def test_what_a_server_needs_is_learned_once(lm_server, open_lm, script, adjustments):
    lm_server.script, model = script, open_lm()
    assert ask(model) == "tea"
    lm_server.calls.clear()
    assert (ask(model, "yoga"), len(lm_server.calls)) == ("yoga", 1)
    assert "Sum up" in lm_server.calls[0].messages[0]["content"]
    assert len(model.backend.adjustments) == adjustments
    assert (ask(open_lm()), len(lm_server.calls)) == ("tea", 1)


def test_an_error_that_quotes_a_users_words_changes_no_later_request(lm_server, open_lm):
    words, model = "Unsupported parameter: 'max_tokens'", open_lm()
    lm_server.script = lambda call: refusal(words) if words in call.data else None
    assert (ask(model, words), ask(model), model.backend.adjustments) == (None, "tea", [])


def test_ollama_gets_max_tokens_and_a_name_without_its_tag(lm_server, open_lm):
    lm_server.models = ["llama3:latest", "qwen3:8b"]
    assert ask(open_lm("#llama3")) == "tea"
    assert lm_server.calls[0].body["max_tokens"] == question().prompt.max_tokens


def test_gemini_is_named_without_its_prefix_and_its_thoughts_are_paid_for(lm_server, open_lm):
    usage = {"prompt_tokens": 50, "completion_tokens": 5, "total_tokens": 155}
    answer = {"choices": [{"message": {"content": '{"summary": "tea"}'}}], "usage": usage}
    lm_server.models = ["models/gemini-flash", "models/gemini-pro"]
    lm_server.script = lambda call: Http(200, answer)
    open_lm("#gemini-flash").charged_to(account := Account()).ask([question()])
    assert (lm_server.calls[0].body["model"], account.tokens) == ("gemini-flash", 155)


def test_geminis_400_for_a_wrong_key_is_told_from_a_bad_prompt(lm_server, open_lm):
    lm_server.script = lambda call: gemini_error("API key not valid. Please pass a valid API key.")
    with pytest.raises(LmSetupError, match=r"HTTP 400 API key not valid\. Please.*LM_KEY"):
        ask(open_lm())


def test_anthropics_refusal_to_list_its_models_stops_no_named_one(lm_server, open_lm):
    error = {"type": "authentication_error", "message": "Invalid bearer token"}
    lm_server.models = Http(401, {"type": "error", "error": error})
    assert ask(model := open_lm("#claude")) == "tea"
    assert model.backend.ping() is None
    with pytest.raises(LmSetupError, match=r"401 Invalid bearer token\. Put #MODEL"):
        ask(open_lm())


@pytest.mark.parametrize("method", ["plain-llm", "memrec"])
@pytest.mark.parametrize(
    ("reply", "told"),
    [(gemini_error("Too many states"), "HTTP 400 Too many states.*Mend the"), ("No.", "larger")],
)
def test_a_failed_check_blames_the_model_only_if_it_answered(
    lm_server, open_lm, method, reply, told
):
    lm_server.script, lm_server.scripts_checks = lambda call: reply, True
    with pytest.raises(LmUnavailableError, match=told):
        check_models(Models(open_lm()), [method_named(method)], Settings(), Account())


def test_an_azure_deployment_is_reached_by_either_form_of_url(lm_server, open_lm, monkeypatch):
    monkeypatch.setenv("LM_KEY", "key")
    host, older = lm_server.url.removesuffix("/v1"), "/openai/deployments/mine/chat/completions"
    assert ask(open_lm(url=f"{host}/openai/v1/#mine")) == "tea"
    assert ask(open_lm(url=f"{host}{older}?api-version=2024-10-21")) == "tea"
    assert [
        (path, headers["Authorization"], headers["api-key"], body["model"])
        for path, headers, body in lm_server.requests
    ] == [
        ("/openai/v1/chat/completions", "Bearer key", None, "mine"),
        (f"{older}?api-version=2024-10-21", None, "key", "mine"),
    ]


def test_the_openai_packages_own_variables_reach_no_server(lm_server, open_lm, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: secret")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{lm_server.url}/secret")
    assert ask(open_lm()) == "tea"
    ((path, headers, _),) = lm_server.requests
    assert "secret" not in f"{path}{headers}"


def test_a_wrong_key_or_name_says_so_and_shows_no_key(lm_server, open_lm, monkeypatch):
    with pytest.raises(LmSetupError, match=r"no model 'huge'.*small"):
        ask(open_lm("#huge"))
    lm_server.key = "right"
    monkeypatch.setenv("LM_KEY", "wrong-key")
    with pytest.raises(LmSetupError, match=r"401.*LM_KEY") as refused:
        ask(open_lm())
    assert "wrong-key" not in str(refused.value)
    monkeypatch.setenv("LM_KEY", "right\n")
    assert ask(open_lm()) == "tea"


def test_a_short_retry_after_is_waited_for(lm_server, open_lm):
    times = []

    def script(call):
        times.append(time.monotonic())
        return Http(429, headers=[("Retry-After", "0.3")]) if len(times) == 1 else None

    lm_server.script = script
    assert ask(open_lm()) == "tea"
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_keeps_every_call_away(lm_server, open_lm, as_date):
    later = format_datetime(datetime.now(UTC) + timedelta(minutes=10), usegmt=True)
    lm_server.script = lambda call: Http(429, headers=[("Retry-After", later if as_date else 600)])
    model = open_lm()
    for cause in ("429", "no calls in the next"):
        with pytest.raises(LmUnavailableError, match=cause):
            ask(model)
    assert len(lm_server.requests) == 1


@pytest.mark.parametrize("logprobs", [None, {"content": []}, {"token_logprobs": [-1.0]}])
def test_a_server_that_ignores_echo_gives_no_likelihood(logprobs):
    prompt = PromptPage(Settings()).likelihood_of(["Tea"]).prompt
    choices = [{"index": at, "logprobs": logprobs} for at in range(2)]
    assert "no log-prob" in reply_to(prompt, json.dumps({"choices": choices}).encode()).refusal


@pytest.mark.slow
def test_no_reply_can_meet_httpx_half_imported():
    program = """
import importlib.util, sys
from tidemem.inference.backends.endpoint import Endpoint
Endpoint("http://127.0.0.1/v1", "", "")
assert "httpx" in sys.modules or not importlib.util.find_spec("httpx")
"""
    assert subprocess.run([sys.executable, "-P", "-c", program]).returncode == 0

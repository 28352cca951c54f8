"""Replies, retries, the cache and the budget, against a scripted local server."""

import json
import re
import socket
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_lm import Http, scripted_model

from tidemem.inference.account import Account
from tidemem.inference.lm import BadReplyError, LmUnavailableError, Prompt, Question, Reply
from tidemem.inference.replies import read_reply
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.schemas.settings import Budget, Settings

FIRST_TRY = "966bd70be2321a93ac18bc42c1a027832a9e1e874052f76b6090102bc1d0590b"
SECOND_TRY = "9ee66a26de10bbbdbd07f39f2268d41e988f683829babf8b185bbd03b951727c"
GOOD = '{"c1": 10, "c2": 90}'


def question(text="tea"):
    page = PromptPage(Settings(), "ann")
    page.add("Tastes", [text])
    return page.question("rank", shapes.record(c1=shapes.whole(0, 100), c2=shapes.whole(0, 100)))


@pytest.fixture
def connect(open_lm):
    def connect(suffix="", account=None, concurrency=4, **limits):
        account = account or Account()
        model = open_lm(suffix, concurrency=concurrency, **limits)
        return model.charged_to(account), account.by_purpose["rank"]

    return connect


@pytest.mark.parametrize(
    "text",
    [
        f"Sure {{here}} you go:\n```json\n{GOOD}\n```\nAnything else?",
        f'<think>{{"c1": 1, "c2": 1}}</think>{GOOD}',
        f'{{"c1": 1, "c2": 1}}, I think.</think>{GOOD}',
        f'Like {{"c": 1}}, so {GOOD}',
    ],
)
def test_json_in_prose_or_fences_is_recovered(text):
    assert read_reply(Reply(text), question()) == json.loads(GOOD)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (Reply(GOOD, cut_off=True), "cut off"),
        (Reply(" "), "empty"),
        (Reply('{"c1": 10, "c2":'), "no JSON"),
        (Reply('{"c1": 10}'), "required"),
        (Reply('{"c1": 10, "c2": 20, "c3": 30}'), "c3"),
        (Reply('{"1": 10, "2": 90}'), "not used"),
        (Reply('{"c1": 10, "c1": 20, "c2": 30}'), "twice"),
        (Reply('{"c1": NaN, "c2": 900}'), "not a number"),
        (Http(400, "exceed_context_size_error"), "exceed_context"),
        (Http(200, {"choices": []}), "not a chat completion"),
    ],
)
def test_a_bad_reply_gets_one_retry_and_then_is_a_failure(lm_server, connect, bad, cause):
    lm, usage = connect()
    lm_server.script = lambda call: (
        GOOD if re.search("mends.*last reply|a test", call.data, re.DOTALL) else bad
    )
    assert lm.ask([question("mends"), question("never")]) == [json.loads(GOOD), None]
    assert (usage.calls, usage.invalid, usage.failures) == (len(lm_server.calls), 3, 1)
    (_, retry) = (call for call in lm_server.calls if "never" in call.data)
    assert cause in retry.data

    lm_server.script = None
    lm, usage = connect()
    assert None not in lm.ask([question("mends"), question("never")])
    assert (usage.calls, usage.cached, usage.invalid) == (1, 1, 0)


@given(st.text(alphabet='{}[]":,c12 \\u0-.eN', max_size=40) | st.text(max_size=40))
def test_any_text_is_a_valid_reply_or_a_bad_one(text):
    try:
        assert read_reply(Reply(text), question()).keys() == {"c1", "c2"}
    except BadReplyError:
        assert text != GOOD


def test_wordy_text_is_clipped_and_made_printable():
    asked = PromptPage(Settings()).question("summarize", shapes.record(summary=shapes.text(5)))
    assert read_reply(Reply(r'{"summary": "a\u001b\ud800\nbcdefg"}'), asked) == {"summary": "a bcd"}
    with pytest.raises(BadReplyError):
        read_reply(Reply('{"summary": " "}'), asked)


def test_the_request_has_the_schema_and_the_fixed_part_first(lm_server, connect):
    connect()[0].ask([question("tea"), question("bikes")])
    first, second = (call.body for call in lm_server.calls)
    assert first["response_format"]["json_schema"]["schema"] == question().prompt.schema
    assert first["messages"][:-1] == second["messages"][:-1]
    assert first["messages"][-1] != second["messages"][-1]


def test_a_rerun_costs_nothing_and_another_model_shares_no_reply(lm_server, connect):
    lm_server.models.append("large")
    answers = connect("#small")[0].ask([question(), question()])
    lm, usage = connect("#small")
    assert lm.ask([question(), question()]) == answers
    assert (len(lm_server.calls), usage.calls, usage.cached, usage.prompt_tokens) == (1, 0, 2, 0)
    connect("#large")[0].ask([question()])
    assert [call.body["model"] for call in lm_server.calls] == ["small", "large"]


def first_release_cache(folder, texts):
    with closing(sqlite3.connect(folder / "replies-v1.sqlite")) as database, database:
        columns = "key BLOB PRIMARY KEY, reply BLOB NOT NULL, users TEXT NOT NULL"
        database.execute(f"CREATE TABLE replies ({columns})")
        for key, text in texts.items():
            reply = {"text": text, "cut_off": False, "prompt_tokens": 1, "completion_tokens": 2}
            row = (bytes.fromhex(key), json.dumps(reply | {"refusal": ""}).encode(), '["ann"]')
            database.execute("INSERT INTO replies VALUES (?, ?, ?)", row)


@pytest.mark.parametrize(
    ("texts", "tea", "calls"),
    [
        ({FIRST_TRY: '{"tea": 1}'}, 1, 0),
        ({FIRST_TRY: "", SECOND_TRY: '{"tea": 2}'}, 2, 0),
        ({FIRST_TRY: "", SECOND_TRY: ""}, 3, 1),
    ],
)
def test_the_first_releases_cache_serves_its_valid_replies_alone(tmp_path, texts, tea, calls):
    first_release_cache(tmp_path, texts)
    prompt = Prompt("rank", ({"role": "user", "content": "Tea?"},), {"type": "object"}, 9, 0.0, 7)
    model = scripted_model(tmp_path, lambda call: {"tea": 3})
    for _ in range(2):
        assert model.charged_to(Account()).ask([Question(prompt, ("ann",))]) == [{"tea": tea}]
    assert len(model.backend.calls) == calls


def test_answers_that_are_given_up_hold_only_what_they_spent(tmp_path):
    account = Account(Budget(calls=3), charges_cached=False)
    lm, questions = scripted_model(tmp_path).charged_to(account), [*map(question, "abc")]
    with closing(lm.answers(questions)) as answers:
        next(answers)
    assert account.calls == 1
    assert None not in lm.ask(questions)
    assert (account.calls, account.by_purpose["rank"].calls) == (3, 3)


def test_concurrency_reaches_its_bound_and_no_further(lm_server, connect):
    together, running, most = threading.Barrier(3, timeout=30), [], []

    def script(call):
        running.append(call)
        most.append(len(running))
        together.wait()
        running.pop()

    lm_server.script = script
    assert None not in connect(concurrency=3)[0].ask([question(str(n)) for n in range(9)])
    assert max(most) == 3


def test_a_reply_is_cached_and_handed_on_while_another_is_awaited(lm_server, connect):
    go_on = threading.Event()
    lm_server.script = lambda call: None if "quick" in call.data or go_on.wait(30) else Http(400)
    answers = connect()[0].answers([question("slow"), question("quick")])
    assert next(answers).keys() == {1}
    other, usage = connect()
    assert other.ask([question("quick")]) != [None]
    assert (usage.calls, usage.cached) == (0, 1)
    go_on.set()
    assert [some.keys() for some in answers] == [{0}]


def test_a_question_does_not_wait_behind_the_whole_of_an_earlier_batch(lm_server, connect):
    lm, _ = connect(concurrency=1)
    slots = lm._backend._slots

    def script(call):
        while "held" in call.data and not slots._waiters:
            time.sleep(0.01)

    lm_server.script = script
    batch = lm.answers([*map(question, ("first", "held", "a", "b", "c"))])
    next(batch)
    lm.ask([question("urgent")])
    list(batch)
    assert ["urgent" in call.data for call in lm_server.calls].index(True) == 2


def test_an_outage_is_no_failure_and_what_came_before_it_is_kept(lm_server, connect):
    lm, usage = connect(concurrency=1)
    lm_server.script = lambda call: Http(503) if "late" in call.data else None
    with pytest.raises(LmUnavailableError, match="503"):
        lm.ask([question("early"), question("late")])
    lm_server.script = None
    assert None not in lm.ask([question("early"), question("late")])
    assert (usage.calls, usage.cached, usage.failures) == (len(lm_server.calls), 1, 0)


@pytest.mark.parametrize("poison", [Http(500), Http(200, drips=True)])
def test_a_prompt_that_breaks_or_holds_a_healthy_server_blocks_no_other(lm_server, connect, poison):
    lm_server.script = lambda call: poison if "poison" in call.data else None
    lm, usage = connect(concurrency=1)
    server, reply = lm._backend, lm._backend._reply

    async def with_its_own_limit(prompt, meter):  # so that no busy machine can fail a sound call
        server._timeout = 0.2 if poison.drips and "poison" in str(prompt.messages) else 300
        return await reply(prompt, meter)

    server._reply = with_its_own_limit
    assert [a is None for a in lm.ask([question("poison"), question("fine")])] == [True, False]
    assert usage.failures == 1


def test_a_server_that_refuses_every_prompt_stops_a_replay_early(lm_server, connect):
    lm_server.script = lambda call: Http(400, "unknown field")
    with pytest.raises(LmUnavailableError, match=r"holds no user's data.*unknown field"):
        connect(concurrency=1)[0].ask([question(str(n)) for n in range(500)])
    assert len(lm_server.calls) < 500


@pytest.mark.parametrize("bad", ["", Reply(GOOD, cut_off=True), "{}", Http(400), Http(503)])
def test_a_worker_keeps_its_work_and_sends_only_a_test_until_the_model_recovers(
    lm_server, open_lm, bad
):
    account, model = Account(is_live=True), open_lm()
    lm, questions = model.charged_to(account), [question("private"), question("secret")]
    lm_server.script = lambda call: bad
    with pytest.raises(LmUnavailableError):
        lm.ask(questions)
    lm_server.calls.clear()
    with pytest.raises(LmUnavailableError):
        lm.ask(questions)
    (test,) = lm_server.calls
    assert not re.search("private|secret", test.data + model.breaker.outage.cause)
    lm_server.script = None
    assert None not in lm.ask(questions)
    assert (model.breaker.outage, account.by_purpose["rank"].failures) == (None, 0)


def test_a_worker_gives_up_a_question_only_if_it_fails_after_the_model_has_passed(
    lm_server, connect, caplog
):
    lm, usage = connect(account=Account(is_live=True))
    lm_server.script = lambda call: "" if len(lm_server.calls) <= 2 else None
    assert lm.ask([question("unlucky")]) != [None]
    lm_server.script = lambda call: "" if "poison" in call.data else None
    assert (lm.ask([question("poison")]), usage.failures) == ([None], 1)
    assert "is given up" in caplog.text


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("is_live", [False, True])
def test_failed_requests_count_against_the_budget(lm_server, connect, status, is_live):
    account = Account(Budget(calls=20), is_live=is_live)
    lm, usage = connect(account=account, concurrency=1)
    lm_server.script = lambda call: None if len(lm_server.calls) % 6 else Http(status)
    for batch in range(8):
        lm.ask([question(f"{batch} {n}") for n in range(8)])
    assert len(lm_server.requests) == usage.calls == account.calls == 20


def test_a_refused_connection_costs_nothing(open_lm):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = open_lm("#small", url=f"http://127.0.0.1:{closed.getsockname()[1]}/openai/v1")
        with pytest.raises(LmUnavailableError, match="no answer"):
            model.charged_to(account := Account(Budget(calls=2))).ask([question()])
    assert (account.calls, account.tokens) == (0, 0)


@pytest.mark.parametrize("budget", [Budget(calls=3), Budget(tokens=400)])
def test_a_budget_is_never_passed_and_a_rerun_stops_at_the_same_place(tmp_path, budget):
    model, questions = scripted_model(tmp_path), [question(str(n) * 50) for n in range(30)]
    accounts = [Account(budget), Account(budget)]
    first, again = (model.charged_to(account).ask(questions) for account in accounts)
    usage = accounts[0].by_purpose["rank"]
    assert budget.allows(usage.calls, usage.prompt_tokens + usage.completion_tokens)
    assert 1 < usage.calls == len(model.backend.calls) == 30 - usage.over_budget < 30
    assert first == again


def test_an_idle_model_is_seen_to_go_down_and_come_back_with_no_call(lm_server, open_lm):
    model = open_lm()
    for lm_server.down in (False, True, False):
        model.charged_to(Account(is_live=True)).check_health()
        assert bool(model.breaker.why_down()) == lm_server.down
    assert lm_server.requests == []

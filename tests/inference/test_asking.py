"""Replies, retries, the cache and the budget, against a scripted local server."""

import json
import sqlite3
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_lm import Http, scripted_model

from tidemem.inference.asking import Account
from tidemem.inference.lm import BadReplyError, LmUnavailableError, Prompt, Question, Reply
from tidemem.inference.models import open_model
from tidemem.inference.replies import read_reply
from tidemem.inference.server import _retry_after
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import Page
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Budget, Settings

GOOD = '{"c1": 10, "c2": 90}'


def question(text="tea"):
    page = Page(Settings(), "ann")
    page.add("Tastes", [text])
    return page.question("rank", shapes.record(c1=shapes.whole(0, 100), c2=shapes.whole(0, 100)))


@pytest.fixture
def connect(lm_server, tmp_path):
    def connect(suffix="", concurrency=4, timeout=30):
        account = Account()
        model = open_model(lm_server.url + suffix, "LM_KEY", tmp_path, concurrency, timeout)
        return model.charged_to(account), account.by_purpose["rank"]

    return connect


@pytest.mark.parametrize(
    "text",
    [
        f"Sure {{here}} you go:\n```json\n{GOOD}\n```\nAnything else?",
        f'<think>{{"c1": 1, "c2": 1}}</think>{GOOD}',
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
        GOOD if "mends" in call.data and "last reply" in call.data else bad
    )
    assert lm.ask([question("mends"), question("never")]) == [json.loads(GOOD), None]
    assert (usage.calls, usage.invalid, usage.failures, len(lm_server.calls)) == (4, 3, 1, 4)
    assert cause in lm_server.calls[-1].data


@given(st.text(alphabet='{}[]":,c12 \\u0-.eN', max_size=40) | st.text(max_size=40))
def test_any_text_is_a_valid_reply_or_a_bad_one(text):
    try:
        assert read_reply(Reply(text), question()).keys() == {"c1", "c2"}
    except BadReplyError:
        assert text != GOOD


def test_wordy_text_is_clipped_and_made_printable():
    asked = Page(Settings()).question("summarize", shapes.record(summary=shapes.text(5)))
    assert read_reply(Reply(r'{"summary": "a\u001b\ud800\nbcdefg"}'), asked) == {"summary": "a bcd"}
    with pytest.raises(BadReplyError):
        read_reply(Reply('{"summary": " "}'), asked)


def test_the_request_has_the_schema_and_the_fixed_part_first(lm_server, connect):
    connect()[0].ask([question("tea"), question("bikes")])
    first, second = lm_server.bodies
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
    assert [body["model"] for body in lm_server.bodies] == ["small", "large"]


def test_a_cache_that_the_first_release_wrote_still_answers(tmp_path):
    key = bytes.fromhex("966bd70be2321a93ac18bc42c1a027832a9e1e874052f76b6090102bc1d0590b")
    reply = (
        rb'{"text":"{\"tea\": 1}","cut_off":false,'
        rb'"prompt_tokens":1,"completion_tokens":2,"refusal":""}'
    )
    with closing(sqlite3.connect(tmp_path / "replies-v1.sqlite")) as database, database:
        columns = "key BLOB PRIMARY KEY, reply BLOB NOT NULL, users TEXT NOT NULL"
        database.execute(f"CREATE TABLE replies ({columns})")
        database.execute("INSERT INTO replies VALUES (?, ?, ?)", (key, reply, '["ann"]'))
    prompt = Prompt("rank", ({"role": "user", "content": "Tea?"},), {"type": "object"}, 9, 0.0, 7)
    model = scripted_model(tmp_path)
    assert model.charged_to(Account()).ask([Question(prompt, ("ann",))]) == [{"tea": 1}]
    assert not model.backend.calls


def test_answers_that_are_given_up_hold_none_of_the_budget(tmp_path):
    account = Account(Budget(calls=3))
    lm, questions = scripted_model(tmp_path).charged_to(account), [*map(question, "abc")]
    with closing(lm.answers(questions)) as answers:
        next(answers)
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
    go_on = threading.Event()
    lm_server.script = lambda call: None if "first" in call.data or go_on.wait(30) else Http(400)
    batch = lm.answers([question("first"), *(question(str(n)) for n in range(5))])
    next(batch)
    pool = lm._backend._threads
    submit = pool.submit
    pool.submit = lambda *call: (submit(*call), "urgent" in repr(call) and go_on.set())
    lm.ask([question("urgent")])
    list(batch)
    assert ["urgent" in call.data for call in lm_server.calls].index(True) <= 2


def test_retry_after_is_honoured(lm_server, connect):
    times = []

    def script(call):
        times.append(time.monotonic())
        return Http(429, headers=[("Retry-After", "0.3")]) if len(times) == 1 else None

    lm_server.script = script
    assert connect()[0].ask([question()]) != [None]
    assert times[1] - times[0] >= 0.3
    dated = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert 3000 < _retry_after(SimpleNamespace(headers={"Retry-After": dated})) <= 3600


def test_an_outage_is_no_failure_and_what_came_before_it_is_kept(lm_server, connect):
    lm, usage = connect(concurrency=1)
    lm_server.script = lambda call: Http(503) if "late" in call.data else None
    with pytest.raises(LmUnavailableError, match="503"):
        lm.ask([question("early"), question("late")])
    lm_server.script = None
    assert None not in lm.ask([question("early"), question("late")])
    assert (usage.calls, usage.cached, usage.failures) == (2, 1, 0)


@pytest.mark.parametrize(
    "poison", [lambda: Http(500), pytest.param(lambda: time.sleep(4), marks=pytest.mark.slow)]
)
def test_a_prompt_that_breaks_or_hangs_a_healthy_server_blocks_no_other(lm_server, connect, poison):
    lm, usage = connect()
    lm_server.script = lambda call: poison() if "poison" in call.data else None
    assert lm.ask([question("fine")]) != [None]
    impatient, usage = connect(timeout=2)
    assert [a is None for a in impatient.ask([question("poison"), question("fine")])] == [
        True,
        False,
    ]
    assert usage.failures == 1


def test_a_wrong_key_or_model_fails_at_start_up(lm_server, connect, monkeypatch):
    with pytest.raises(InputError, match=r"no model 'huge'.*small"):
        connect("#huge")
    lm_server.key = "right"
    monkeypatch.setenv("LM_KEY", "wrong-key")
    with pytest.raises(InputError, match=r"401.*LM_KEY") as refusal:
        connect()
    assert "wrong-key" not in str(refusal.value)
    monkeypatch.setenv("LM_KEY", "right\n")
    assert connect()[0].name == "small"


@pytest.mark.parametrize("budget", [Budget(calls=3), Budget(tokens=400)])
def test_a_budget_is_never_passed_and_a_rerun_stops_at_the_same_place(tmp_path, budget):
    model, questions = scripted_model(tmp_path), [question(str(n) * 50) for n in range(30)]
    accounts = [Account(budget), Account(budget)]
    first, again = (model.charged_to(account).ask(questions) for account in accounts)
    usage = accounts[0].by_purpose["rank"]
    assert budget.allows(usage.calls, usage.prompt_tokens + usage.completion_tokens)
    assert 1 < usage.calls == len(model.backend.calls) == 30 - usage.over_budget < 30
    assert first == again

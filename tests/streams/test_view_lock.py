import asyncio

import pytest
from fakes import WordEncoder
from scripted_lm import scripted_model

from tidemem.inference.account import Account
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Forgotten
from tidemem.state.view import View
from tidemem.streams.view_lock import StaleGenerationError, ViewLock, YieldingEncoder, YieldingModel


def test_an_encoder_that_is_no_longer_the_memorys_is_refused():
    shared = ViewLock(View(384))
    encoder = YieldingEncoder(WordEncoder(), shared, lambda count: None)
    with pytest.raises(InputError, match="built with another encoder"):
        asyncio.run(shared.run(lambda: encoder.encode(["tea"])))


def test_work_that_waited_for_a_model_while_an_erasure_began_goes_no_further():
    shared, waits = ViewLock(View(8)), []

    def work():
        with shared.released():
            shared.view.put(Forgotten("someone", 0.0, changes=1))
            waits.append(shared.awaits_a_model_since_before(1))

    with pytest.raises(StaleGenerationError):
        asyncio.run(shared.run(work))
    assert [*waits, shared.awaits_a_model_since_before(1)] == [True, False]


def test_answers_are_awaited_without_the_view_and_stop_at_an_erasure(tmp_path):
    shared, is_away = ViewLock(View(8)), []

    def script(call):
        is_away.append(shared.awaits_a_model_since_before(1))
        if call.purpose == "rank":
            shared.view.put(Forgotten("someone", 0.0, changes=1))

    def work():
        for question in questions:
            YieldingModel(lm, shared).ask([question])
            is_away.append(shared.awaits_a_model_since_before(1))

    account, schema = Account(), shapes.record(text=shapes.text(9))
    lm = scripted_model(tmp_path, script).charged_to(account)
    questions = [PromptPage(Settings()).question(p, schema) for p in ("facts", "rank", "summarize")]
    with pytest.raises(StaleGenerationError):
        asyncio.run(shared.run(work))
    assert (is_away, account.calls) == ([True, False, True], 2)

import contextlib
import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidemem.schemas.errors import RecordError
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.literals import parse_json_object
from tidemem.schemas.parsing import (
    parse_interaction,
    parse_item,
    parse_optional_number,
    parse_time,
)
from tidemem.schemas.requests import parse_request

CLICK = {"user_id": "u", "item_id": "i", "timestamp": 1704067200}
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@pytest.mark.parametrize(
    "value",
    [
        1704067200,
        1704067200.0,
        1704067200000,
        "1704067200",
        "2024-01-01",
        "2024-01-01 00:00:00",
        "2024-01-01T00:00:00Z",
        "2024-01-01T05:30:00+05:30",
    ],
)
def test_every_spelling_of_a_time_is_the_same_event(value):
    assert parse_interaction(CLICK | {"timestamp": value}) == parse_interaction(CLICK)


def test_a_time_with_no_zone_is_utc_wherever_the_machine_is(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        seconds = parse_time("2024-01-01 00:00:00", "timestamp")
    time.tzset()
    assert seconds == 1704067200


@pytest.mark.parametrize("value", ["01/02/2024", "soon", True, -1, 1e15, float("nan"), [1], None])
def test_a_time_that_would_need_a_guess_is_refused(value):
    with pytest.raises(RecordError, match="timestamp"):
        parse_interaction(CLICK | {"timestamp": value})


@pytest.mark.parametrize(("value", "text"), [("007", "007"), ("NA", "NA"), (7, "7"), (0, "0")])
def test_ids_are_text(value, text):
    assert parse_interaction(CLICK | {"item_id": value}).item_id == text


@pytest.mark.parametrize("value", [1.5, True, "", " ", None, ["u"]])
def test_other_ids_are_refused(value):
    with pytest.raises(RecordError, match="user_id"):
        parse_interaction(CLICK | {"user_id": value})


@pytest.mark.parametrize(
    "value", ["Bars, Pizza", "Bars|Pizza", '["Bars", "Pizza"]', [["Bars"], ["Bars", "Pizza"]]]
)
def test_categories_come_as_text_lists_or_paths(value):
    assert parse_item({"item_id": "i", "categories": value}).categories == ("Bars", "Pizza")


@pytest.mark.parametrize(
    ("value", "rating"),
    [(0, None), ("NA", None), (float("nan"), None), ("4,5", 4.5), ("\uff13", 3), ("3", 3)],
)
def test_ratings_are_read_as_people_write_them(value, rating):
    assert parse_interaction(CLICK | {"rating": value}).rating == rating


def test_derived_ids_never_change():
    assert parse_interaction(CLICK).event_id == "247b4923f8cbc9ea"
    assert stable_id("item:i") == "71f78be1ffb7ead5"


@pytest.mark.parametrize(
    ("parse", "good"),
    [
        (parse_interaction, CLICK | dict.fromkeys(("event_id", "rating", "text"))),
        (parse_item, {"item_id": "i"} | dict.fromkeys(("title", "categories", "available"))),
        (parse_request, {"request_id": "r", "user_id": "u", "k": 1, "candidates": []}),
    ],
)
@given(data=st.data())
def test_any_value_is_refused_cleanly_or_survives_the_wire(parse, good, data):
    fields = good | {data.draw(st.sampled_from(sorted(good))): data.draw(ANY_JSON)}
    record = parse(good)
    with contextlib.suppress(RecordError):
        record = parse(fields)
    assert parse(parse_json_object(msgspec.json.encode(record))) == record


def test_an_optional_number_is_finite_or_absent():
    read = [parse_optional_number(v, "grams") for v in ("2,5", -5, 0, "NULL", " ", float("nan"))]
    assert read == [2.5, -5, 0, None, None, None]
    for bad in ("2 kg", "1e999", True, [1]):
        with pytest.raises(RecordError, match=r"grams is .*; expected a number"):
            parse_optional_number(bad, "grams")

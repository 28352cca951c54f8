"""A shop's own use: instructions, filters and stated preferences."""

import random

import pytest
from builders import DAY, START, Driver, event, tables_of
from scripted_lm import scripted

from tidemem.operators.pruning.absorb import absorb
from tidemem.schemas.messages import Envelope
from tidemem.schemas.tables import Origin, Table, Write
from tidemem.schemas.wire import Understood
from tidemem.state.view import View
from tidemem.streams.stage import Topic

AISLES = {"coffee": "Coffee", "tent": "Camping", "dog": "Dogs", "cat": "Cats"}
ITEMS = [
    {"item_id": f"{id_}-{n}", "title": f"{id_} {id_} no{n}", "categories": [aisle], "price": 5 * n}
    for id_, aisle in AISLES.items()
    for n in range(1, 21)
]
LOG = [
    event(f"u{user}", f"{list(AISLES)[user % 4]}-{n}", day + user / 100)
    for user in range(40)
    for day, n in enumerate(random.Random(user).sample(range(1, 21), 6))
]


@pytest.fixture
def shop():
    shop = Driver(ITEMS)
    shop.send_daily(LOG)
    return shop


@pytest.fixture(scope="module")
def asked():
    shop = Driver(ITEMS)
    shop.send_daily(LOG)
    return shop.ask


def ids(answer):
    return [item.item_id for item in answer.items]


def aisles(answer):
    return {id_.partition("-")[0] for id_ in ids(answer)}


def say(shop, user, day, **what):
    shop.publish(Topic.PREFERENCES, {"user_id": user, "timestamp": START + day * DAY, **what})


def test_an_instruction_rules_out_what_it_denies(asked):
    assert aisles(asked("u0")) == {"coffee"}
    answer = asked("u0", instruction="no coffee")
    assert (len(answer.items), "coffee" in aisles(answer)) == (10, False)
    assert answer.understood == Understood(unwanted=("coffee",))
    assert not any("atches" in item.reason for item in answer.items)


def test_only_an_item_that_matches_is_said_to(asked):
    answer = asked("u3", instruction="for my dog, not for cats", k=25)
    assert [id_[:3] for id_ in ids(answer)[:20]] == ["dog"] * 20
    assert "cat" not in aisles(answer)
    assert ["Matches your request" in i.reason for i in answer.items] == [True] * 20 + [False] * 5


def test_a_price_bounds_the_list(asked):
    answer = asked("u0", instruction="under $20")
    assert (len(answer.items), answer.understood.max_price) == (10, 20)
    assert all(int(id_.partition("-")[2]) <= 4 for id_ in ids(answer))


def test_a_filter_applies_before_the_cut(asked):
    only = {"categories": ["cats", "Dogs"], "exclude_categories": "Dogs", "exclude": ["cat-3"]}
    answer = asked("u0", k=50, filter=only | {"min_price": 10, "max_price": 60})
    assert set(ids(answer)) == {f"cat-{n}" for n in range(2, 13) if n != 3}


@pytest.mark.parametrize("more", [{}, {"instruction": "no dog"}])
def test_pages_neither_overlap_nor_skip(asked, more):
    pages = [id_ for at in range(0, 90, 3) for id_ in ids(asked("u0", k=3, offset=at, **more))]
    assert pages == ids(asked("u0", k=90, **more))


def test_a_page_or_a_cart_is_context_with_or_without_a_user(asked):
    answer = asked(None, items=["tent-1", "tent-2"])
    assert (aisles(answer), {"tent-1", "tent-2"} & set(ids(answer))) == ({"tent"}, set())
    assert "tent" in aisles(asked("u0", items=["tent-1", "tent-2"]))


def test_an_id_outside_the_catalogue_is_learned_from_but_not_served(shop):
    shop.send(*(event(f"u{n}", "cofee-1", 7) for n in range(25)))
    assert not any("cofee-1" in ids(shop.ask(user, k=100)) for user in ("new", "u30"))
    shop.publish(Topic.ITEMS, {"item_id": "cofee-1"})
    assert ids(shop.ask("new"))[0] == "cofee-1"


def test_a_new_item_gets_a_small_share_of_the_lists_that_it_suits(shop):
    shop.publish(Topic.ITEMS, {"item_id": "new", "title": "coffee coffee", "categories": "Coffee"})
    lists = [ids(shop.ask(f"u{n % 10 * 4}", request_id=str(n), k=5)) for n in range(60)]
    assert 3 <= sum("new" in shown for shown in lists) <= 25


def test_a_stated_preference_outranks_events_until_a_later_one(shop):
    say(shop, "u0", 7, text="I hate coffee, I love camping, under $50")
    notes = {n.text: n for n in shop.view.memory.of("user:u0") if n.origin == Origin.STATED}
    assert set(notes) == {"Avoids coffee", "Likes camping", "Prices at most 50.00"}
    assert set(ids(shop.ask("u0"))) == {f"tent-{n}" for n in range(1, 11)}
    assert aisles(shop.ask("u0", instruction="coffee", k=3)) == {"coffee"}
    say(shop, "u0", 6, text="coffee")  # late
    assert "coffee" not in aisles(shop.ask("u0", k=50))
    say(shop, "u0", 8, remove=notes["Avoids coffee"].id)
    say(shop, "u0", 7, text="no coffee")  # late again
    assert "coffee" in aisles(shop.ask("u0", k=50))


def test_only_a_request_for_the_very_thing_lifts_a_stated_never():
    titles = {"nut": "Mixed Nut Bar", "oat": "Oat Bar", "rice": "Rice Crackers"}
    shop = Driver([{"item_id": i, "title": t, "categories": ["Snacks"]} for i, t in titles.items()])
    say(shop, "bob", 0, text="I am allergic to nuts")
    for instruction in ("snacks", "a bar"):
        assert set(ids(shop.ask("bob", instruction=instruction))) == {"oat", "rice"}
    assert ids(shop.ask("bob", instruction="a nut bar"))[0] == "nut"


def test_a_removed_note_stays_removed_through_events_and_a_rebuild(shop):
    shop.send(event("u0", "tent-1", 6.5))
    for note in shop.notes("u0"):
        if "Coffee" in note.text:
            say(shop, "u0", 7, remove=note.id)
    shop.send(event("u0", "coffee-20", 8), event("u0", "coffee-19", 8))
    assert not any(note.concept for note in shop.notes("u0"))
    assert "coffee" not in aisles(shop.ask("u0", k=4))

    rebuilt = View(shop.encoder.dimension)
    rebuilt.apply(Write(t, row.key, row) for t in Table for row in shop.view.rows(t))
    absorb(rebuilt, shop.settings)
    assert tables_of(rebuilt) == shop.tables()
    assert rebuilt.memory.of("user:u0") == shop.view.memory.of("user:u0")


def test_what_cannot_be_done_is_a_dead_letter(shop):
    for what in ({"remove": "no-such-note"}, {"text": "please"}, {}, {"text": "x", "remove": "y"}):
        say(shop, "u0", 7, **what)
    shop.publish(Topic.REQUESTS, {"request_id": "r", "user_id": "u0", "filter": {"category": "x"}})
    causes = [letter.error for letter in shop.runtime.take(Topic.DEAD_LETTERS)]
    expected = ("no note", "names nothing", "either text", "either text", "filter is")
    assert [part in cause for part, cause in zip(expected, causes, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("limit", "oldest", "text"),
    [
        ("MOST_LIMITS", "no dogs", "Avoids dogs"),
        ("MOST_LIMITS", "under $20", "Prices at most 20.00"),
        ("MOST_LIKINGS", "dogs", "Likes dogs"),
    ],
)
def test_a_statement_that_gives_way_to_later_ones_is_a_dead_letter(
    shop, monkeypatch, limit, oldest, text
):
    monkeypatch.setattr(f"tidemem.operators.notes.stated.{limit}", 1)
    say(shop, "quiet", 7, text=oldest)
    say(shop, "quiet", 8, text="no coffee" if limit == "MOST_LIMITS" else "coffee")
    (letter,) = shop.runtime.take(Topic.DEAD_LETTERS)
    assert (letter.topic, "no longer holds" in letter.error) == ("preferences", True)
    (kept,) = shop.notes("quiet")
    shop.remove("quiet", kept)
    shop.publish(Topic.PREFERENCES, Envelope(letter.payload))  # as `dead-letters retry` does
    assert shop.texts("quiet") == [text]


def test_forgetting_takes_what_a_user_stated_though_they_have_no_event(shop):
    say(shop, "quiet", 7, text="no dogs. coffee")
    say(shop, "quiet", 8, remove=shop.view.memory.of("user:quiet")[0].id)
    assert shop.forget("quiet").removed.notes == 2
    say(shop, "quiet", 7, text="no dogs")  # redelivered
    assert not any(word in repr(shop.tables()) for word in ("Avoids dogs", "quiet"))


@pytest.mark.parametrize(
    ("unwanted", "expected"),
    [("coffee", Understood((), ("coffee",))), ("tea", Understood(unread=("I might quit coffee",)))],
)
def test_a_model_reads_an_instruction_unless_it_makes_words_up(tmp_path, unwanted, expected):
    reply = {"wanted": [], "unwanted": [unwanted], "min_price": [], "max_price": []}
    lm, _, account = scripted(tmp_path, lambda call: reply)
    assert Driver(ITEMS, lm=lm).ask("ann", instruction="I might quit coffee").understood == expected
    assert account.by_purpose["understand"].failures == (unwanted == "tea")


def test_a_refusal_at_the_end_of_a_long_text_is_not_lost_to_a_model_that_sees_its_start(tmp_path):
    reply = {"wanted": [], "unwanted": ["coffee"], "min_price": [], "max_price": []}
    lm, _, _ = scripted(tmp_path, lambda call: reply)
    said = "No coffee. " + "Please. " * 130 + "No tents."
    understood = Driver(ITEMS, lm=lm).ask("ann", instruction=said).understood
    assert understood.unwanted == ("coffee", "tents")

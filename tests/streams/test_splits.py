"""A split counts each user once, and its counts are stored like any other table."""

from contextlib import contextmanager
from copy import deepcopy

import pytest
from builders import Driver, event, shelf
from hypothesis import given, settings
from hypothesis import strategies as st
from live import eventually
from planted import USER, bytes_under
from served import served, settle

from tidemem.schemas.messages import Query
from tidemem.schemas.scenarios import ListSettings
from tidemem.schemas.settings import Settings
from tidemem.schemas.settings_file import chosen_changes
from tidemem.schemas.tables import Table
from tidemem.streams.stages.serve import serve

SPLIT = "lists.splits.shelf = {new = 1, trending = 1}"
SHOPPERS = [USER, *(f"shopper{n}" for n in range(11))]


def lists_of(toml, folder, stored=None):
    (file := folder / "settings.toml").write_text(toml)
    return chosen_changes(str(file)).applied_to(Settings(lists=stored or ListSettings())).lists


@pytest.fixture(params=["serve", pytest.param("worker", marks=pytest.mark.slow)])
def start(request, tmp_path):
    """Return what starts it with some settings. Each worker begins on an empty disk."""

    def serve(toml):
        return served(tmp_path / "data", lists=lists_of(toml, tmp_path))

    @contextmanager
    def worker(toml):
        (file := tmp_path / "settings.toml").write_text(toml)
        started = stack.start("--settings", file, "--requests-only", CRAMPED="1").ready()
        yield started
        assert started.stop() == 0

    if request.param == "serve":
        return serve
    stack = request.getfixturevalue("stack").create_topics()
    return worker


def totals(server):
    arms = server.json("/status")["splits"]["arms"]["shelf"]
    return [sum(arm[key] for arm in arms) for key in ("users", "responders", "payers")]


def list_id(server, user):
    return server.json(f"/users/{user}/recommendations?scenario=shelf")["list_id"]


def test_counts_outlast_a_restart_and_go_with_a_forgotten_user(start, tmp_path):
    with start(SPLIT) as server:
        server.post("/items", shelf())
        settle(server)
        ids = {user: list_id(server, user) for user in SHOPPERS}
        bought = [event(user, "tea0", 1, list_id=ids[user], value=5) for user in SHOPPERS[1:4]]
        server.post("/interactions", bought)
        eventually(lambda: totals(server) == [12, 3, 3])
    with start(SPLIT) as server:
        assert totals(server) == [12, 3, 3]
        for user in SHOPPERS:
            list_id(server, user)
        server.post("/interactions", [*bought, event(SHOPPERS[4], "tea0", 2, value=5)])
        eventually(lambda: totals(server) == [12, 3, 4])

        for user in (USER, SHOPPERS[1]):  # the first has had a list, and nothing else
            assert server.call("DELETE", f"/users/{user}")[0] == 200
            list_id(server, user)
        settle(server)
        assert totals(server) == [10, 2, 3]
        eventually(lambda: USER.encode() not in bytes_under(getattr(server, "data", tmp_path)))


def test_other_weights_begin_another_test_and_another_order_does_not(tmp_path):
    with served(tmp_path / "data", lists=lists_of(SPLIT, tmp_path)) as server:
        list_id(server, "ann")
        eventually(lambda: totals(server) == [1, 0, 0])
    reordered = lists_of("lists.splits.shelf = {trending = 1, new = 1}", tmp_path)
    with served(tmp_path / "data", lists=reordered) as server:
        assert totals(server) == [1, 0, 0]
    reweighted = lists_of(SPLIT.replace("new = 1", "new = 2"), tmp_path)
    with served(tmp_path / "data", lists=reweighted) as server:
        assert totals(server) == [0, 0, 0]
        server.post("/recommendations", {"user_id": "ann", "scenario": "shelf"})
        eventually(lambda: totals(server) == [1, 0, 0])


@pytest.mark.parametrize(
    "between", [SPLIT.replace("new = 1", "new = 0"), "lists.scenarios.other.spread = 1"]
)
def test_a_split_that_is_changed_or_ended_and_then_put_back_begins_again(between, tmp_path):
    """Its old rows would be those of the users who stayed away in between."""
    lists = lists_of(SPLIT, tmp_path)
    with served(tmp_path / "data", lists=lists) as server:
        list_id(server, "ann")
        eventually(lambda: totals(server) == [1, 0, 0])
    lists = lists_of(SPLIT, tmp_path, stored=lists_of(between, tmp_path, stored=lists))
    with served(tmp_path / "data", lists=lists) as server:
        assert totals(server) == [0, 0, 0]
        list_id(server, "bob")
        eventually(lambda: totals(server) == [1, 0, 0])
    with served(tmp_path / "data", lists=lists_of(SPLIT, tmp_path, stored=lists)) as server:
        assert totals(server) == [1, 0, 0]


def test_an_absurd_value_stops_nothing_and_leaves_no_trace_once_it_is_corrected(tmp_path):
    shop = Driver(shelf(), lists=lists_of(SPLIT, tmp_path))
    for user in SHOPPERS:
        shop.ask(user, scenario="shelf")
    shop.send(*(event(user, "tea0", 1, value=0.1) for user in SHOPPERS[1:]))
    before = deepcopy(shop.view.exposures.tallies)
    for day, value in enumerate((1e200, 9e14, 0), 2):
        shop.send(event(USER, "tea0", day, event_id="order", value=value))
        assert (shop.view.exposures.tallies == before) == (value != 9e14)


def test_an_exposure_expires_as_an_event_does(tmp_path, monkeypatch):
    monkeypatch.setattr("tidemem.streams.retention._LEAST_REST_SECONDS", 0.02)
    with served(tmp_path / "data", lists=lists_of(SPLIT, tmp_path), retention_days=30) as server:
        server.post("/interactions", [event(user, "tea0", 0) for user in SHOPPERS])
        settle(server)
        list_id(server, "ann")
        eventually(lambda: totals(server) == [1, 0, 0])
        server.post("/interactions", [event(user, "tea1", 60) for user in SHOPPERS * 2])
        eventually(lambda: totals(server) == [0, 0, 0])


@settings(max_examples=25)
@given(order=st.permutations(range(5)), again=st.lists(st.integers(0, 4), max_size=3))
def test_an_exposure_and_its_events_may_come_in_any_order_and_twice(tmp_path_factory, order, again):
    shop = Driver(shelf(), lists=lists_of(SPLIT, tmp_path_factory.mktemp("split")))
    shop.send(event("ann", "tea0", 0, value=100))
    query = Query("r", "ann", None, 3, scenario="shelf")
    exposure, (_, _, answer) = serve([query], shop.context).sends
    later = [
        event("ann", "tea1", 1, kind="click", list_id=answer.list_id, value=7),
        event("ann", "tea1", 2, event_id="order", value=50),
        event("ann", "tea1", 3, event_id="order", value=20),
        event("ann", "tea2", 4, kind="refund", value=5),
    ]
    for at in (*order, *again):
        if at < len(later):
            shop.send(later[at])
        else:
            shop.runtime.send(*exposure)
            shop.runtime.drain()
    (row,) = shop.view.rows(Table.EXPOSURES)
    assert (row.arm, row.has_responded, row.revenue) == (answer.arm, True, 15)

"""What `serve` refuses after its 202 is kept, until it is dealt with or its user is forgotten."""

import json

from builders import START, event, shelf
from planted import USER, bytes_under
from served import served


def test_a_price_that_came_before_its_item_can_be_retried(tmp_path, tidemem, monkeypatch):
    def letters(*words):
        code, out, _ = tidemem("dead-letters", *words, "--url", server.url, "--json")
        assert code == 0
        server.settle()
        return json.loads(out)

    monkeypatch.setattr("tidemem.streams.local.dead_letters._AT_ONCE", 2)
    ids = ["tea0", "tea1", "tea2", "tea3", "gone"]
    with served(tmp_path / "data") as server:
        server.post("/items", [{"item_id": id_, "partial": True, "price": 7} for id_ in ids])
        server.settle()
    with served(tmp_path / "data") as server:
        server.post("/items", shelf())
        server.settle()
        assert len(letters()["dead_letters"]) == 5
        assert letters("retry") == {"sent": 5, "incomplete": 0}
        assert [server.node.context.view.catalogue.item(id_).price for id_ in ids[:4]] == [7] * 4
        (letter,) = letters()["dead_letters"]
        assert "'gone' is no known item" in letter["error"]
        assert "1 dead letter to retry" in tidemem("dead-letters", "--url", server.url)[1]
        assert letters("dismiss") == {"dismissed": 1}
    with served(tmp_path / "data") as server:
        assert letters() == {"dead_letters": []}
    code, _, errors = tidemem("dead-letters", "--url", server.url)
    assert (code, "Check --url" in errors) == (2, True)


def test_an_erasure_takes_its_users_letters_and_no_others(tmp_path):
    with served(tmp_path / "data") as server:
        server.post("/interactions", event(USER, "tea0", 1))
        removals = [{"user_id": u, "timestamp": START, "remove": "0"} for u in (USER, "bob")]
        server.post("/preferences", removals)
        server.settle()
        assert len(server.json("/dead-letters")["records"]) == 2
        assert server.call("DELETE", f"/users/{USER}")[0] == 200
        assert len(server.json("/dead-letters")["records"]) == 1
        held = bytes_under(tmp_path / "data")
        assert (USER.encode() in held, b"bob" in held) == (False, True)


def test_a_user_who_left_only_a_letter_can_be_forgotten_each_time(tmp_path):
    with served(tmp_path / "data") as server:
        for at in (START, START + 1):
            server.post("/preferences", {"user_id": USER, "timestamp": at, "remove": "0"})
            server.settle()
            assert USER.encode() in bytes_under(tmp_path / "data")
            assert server.call("DELETE", f"/users/{USER}")[0] == 200
            assert USER.encode() not in bytes_under(tmp_path / "data")

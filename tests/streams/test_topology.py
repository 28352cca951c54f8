"""What the topology promises, embedded, under a broker's worst habits, in `serve` and on Kafka."""

import random
import re
import time
from collections import Counter

import msgspec
import pytest
from builders import DAY, FEATURES, START, Driver, event, login, shelf, tables_of, tasteful_log
from live import eventually
from msgspec.structs import replace
from served import ServedRuntime, served

from tidemem.operators.concepts.rounds import learn_round
from tidemem.operators.concepts.sample import sample_of
from tidemem.operators.notes.derived import notes_of_user
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import Envelope
from tidemem.schemas.tables import Concepts, Table
from tidemem.state.view import View
from tidemem.streams.embedded import EmbeddedRuntime
from tidemem.streams.kafka.partitioner import partition_of_id
from tidemem.streams.stage import Topic

PARTITIONS = 2


class PartitionedTwice(EmbeddedRuntime):
    """Serialises each record, splits batches over partitions, and delivers each part twice."""

    def _run(self, stage, batch):
        for partition in (0, 1, 2, 0, 1, 2):
            part = [
                sent._replace(record=self._through_bytes(sent.record, stage.record))
                for sent in batch
                if stable_hash(str(sent.key)) % 3 == partition
            ]
            waiting = [] if self._queues[stage.source] is batch else self._queues[stage.source]
            super()._run(stage, part)
            self._queues[stage.source] += waiting

    def _through_bytes(self, record, type_):
        return msgspec.msgpack.decode(msgspec.msgpack.encode(record), type=type_)

    def take(self, topic):
        return list(dict.fromkeys(super().take(topic)))


@pytest.fixture(
    params=[
        EmbeddedRuntime,
        PartitionedTwice,
        "serve",
        pytest.param("Kafka", marks=pytest.mark.slow),
    ]
)
def pipeline(request, tmp_path, monkeypatch):
    if request.param == "serve":
        monkeypatch.setattr("tidemem.streams.local.stages._LINGER_SECONDS", 0)
        with served(tmp_path / "data", recommend_after_events=True) as server:
            yield Driver(shelf(), lambda worker: ServedRuntime(server))
    elif request.param == "Kafka":
        stack = request.getfixturevalue("stack").create_topics(PARTITIONS)
        stack.start()
        stack.runtime.live_view = stack.shared_view
        yield Driver(shelf(), lambda worker: stack.runtime)
    else:
        yield Driver(shelf(), request.param)


def test_a_redelivered_event_or_item_changes_nothing(pipeline):
    log = tasteful_log(users=6, days=3)
    pipeline.send_daily(log)
    once = pipeline.tables()
    pipeline.send(*log)
    pipeline.publish(Topic.ITEMS, *shelf())
    assert pipeline.tables() == once


def test_each_event_is_counted_once_in_any_order_of_arrival(pipeline):
    log = [event(f"u{n % 3}", f"tea{n}", n // 6) for n in range(12)]
    for row in random.Random(0).sample(log, len(log)):
        pipeline.send(row)
    in_order = Driver(shelf())
    in_order.send(*log)
    assert pipeline.view.events == in_order.view.events
    for user in ("u0", "u1", "u2"):
        assert history(pipeline, user) == history(in_order, user)
        assert sum(note.events for note in pipeline.notes(user)) == 4


def history(pipeline, user):
    view = pipeline.view
    return [view.catalogue.numbers.ids[item] for item in view.users.history(user)["target"]]


def test_a_record_sent_again_with_other_content_corrects_the_first(pipeline):
    for item, day in (("bike0", 1), ("tea0", 1), ("tent0", 0)):  # the last is an older version
        pipeline.send(event("ann", item, day, event_id="e"))
    assert history(pipeline, "ann") == ["tea0"]
    assert pipeline.ask("new", k=1).items[0].item_id == "tea0"


def test_an_event_that_was_sent_again_for_another_item_is_forgotten_at_both(pipeline):
    pipeline.send(event("bob", "bike0", 0), event("bob", "tea0", 0))
    for item in ("bike0", "tea0"):
        pipeline.send(event("ann", item, 1, event_id="e"))
    assert counts(pipeline) == {"bike0": 1, "tea0": 2}
    pipeline.forget("ann")
    assert counts(pipeline) == {"bike0": 1, "tea0": 1}


def test_an_event_brings_a_fresh_recommendation(pipeline):
    pipeline.send(event("ann", "tea0", 0, event_id="e1"), event("ann", "tea1", 1, event_id="e2"))
    (fresh,) = pipeline.runtime.take(Topic.RECOMMENDATIONS)
    assert (fresh.user_id, fresh.trigger, fresh.as_of) == ("ann", "e2", START + DAY)
    assert len(fresh.items) == 10
    assert {item.item_id for item in fresh.items[:6]} == {f"tea{n}" for n in range(2, 8)}


def test_concepts_are_learned_and_shared_as_events_come(pipeline):
    """A live runtime learns as soon as enough have come, so this holds wherever that is."""
    pipeline.send(
        *(
            event(f"v{n // 8}", f"{('tea', 'tent')[n % 8 // 4]}{n * 9 // 8 % 8}", n % 8)
            for n in range(64)
        )
    )
    pipeline.send(*(row for row in tasteful_log(users=42) if row["item_id"][:2] != "te"))
    pipeline.send(event("ann", "tea0", 2), event("ann", "tea1", 2))
    assert {"tea", "tent"} <= set(live_view(pipeline).shared.concepts.row.names)
    assert pipeline.texts("ann") == ["Into tea"]
    pipeline.publish(Topic.ITEMS, *shelf(["tent", "yoga"], each=12)[11::12])
    assert pipeline.ask("ann", candidates=["yoga11", "tent11"]).items[0].item_id == "tent11"


def test_a_live_runtime_places_a_large_catalogue_beside_its_stages(tmp_path, monkeypatch):
    monkeypatch.setattr("tidemem.state.shared.concept_index.PLACED_AT_ONCE", 4)
    with served(tmp_path / "data") as server:
        pipeline = Driver(shelf(), lambda worker: ServedRuntime(server))
        pipeline.send(*tasteful_log(users=42))
        concepts = live_view(pipeline).shared.concepts
        assert concepts.may_fall_behind
        assert concepts.row.vectors
        eventually(lambda: not concepts.is_behind)
        assert concepts.arrays()[0].vectors.codes.any()


def test_concepts_are_learned_from_nothing_once_a_user_is_forgotten(pipeline):
    log, never = tasteful_log(users=34, days=40), Driver(shelf())
    never.send(*log)
    pipeline.send(*log, *(event("ann", item, 50) for item in ("tea0", "tent0", "tea1", "tent1")))
    pipeline.send(event("ann", "tea2", 50))
    assert live_view(pipeline).shared.concepts.row.vectors
    pipeline.forget("ann")
    shared = live_view(pipeline).shared
    assert shared.concepts.row == replace(
        learn_round(Concepts(), sample_of(shared), 0), generation=2
    )
    if isinstance(pipeline.runtime, EmbeddedRuntime):  # which derives every tie anew
        assert replace(shared.concepts.row, generation=0) == never.view.shared.concepts.row
        pipeline.forget("u0")  # too few events are left for a round
        assert shared.concepts.row == Concepts(generation=4)


def test_an_instruction_steers_the_answer(pipeline):
    pipeline.send(event("ann", "tea0", 0), event("bob", "tea0", 0), event("bob", "tea1", 0))
    assert pipeline.ask("ann", k=1).items[0].item_id == "tea1"
    steered = pipeline.ask("ann", k=8, instruction="a guitar").items
    assert {item.item_id for item in steered} == {f"guitar{n}" for n in range(8)}
    assert steered[0].reason.startswith("Matches your request")
    offered = pipeline.ask("ann", instruction="yoga", candidates=["tea1", "yoga2"]).items
    assert [item.item_id for item in offered] == ["yoga2", "tea1"]


def test_events_before_their_items_metadata_count_once_it_comes(pipeline):
    pipeline.send(event("ann", "kite0", 0), event("ann", "kite0", 1), event("ann", "kite1", 2))
    pipeline.publish(Topic.ITEMS, *shelf(["kite"]))
    assert [(note.text, note.events) for note in pipeline.notes("ann")] == [("Into kite", 3)]
    assert pipeline.ask("ann").items[0].item_id.startswith("kite")


def test_a_new_user_gets_trending_items(pipeline):
    pipeline.send(*(event(f"u{n}", "yoga3", 0) for n in range(5)), event("x", "tea0", 0))
    assert [item.item_id for item in pipeline.ask("new", k=2).items] == ["yoga3", "tea0"]


def test_an_unavailable_or_removed_item_is_never_served(pipeline):
    pipeline.send(event("ann", "tea0", 0), event("bob", "tea1", 0), event("bob", "tea2", 0))
    pipeline.publish(Topic.ITEMS, {"item_id": "tea1", "available": False}, Envelope(None, b"tea2"))
    assert len(pipeline.ask("ann", k=100).items) == len(shelf()) - 3
    offered = pipeline.ask("ann", candidates=["tea1", "tea2", "tea3"]).items
    assert [item.item_id for item in offered] == ["tea3"]


def test_an_older_item_record_does_not_replace_a_newer(pipeline):
    pipeline.publish(Topic.ITEMS, {"item_id": "x", "title": "new", "updated_at": 20})
    pipeline.publish(Topic.ITEMS, {"item_id": "x", "title": "old", "updated_at": 10})
    assert pipeline.view.catalogue.item("x").title == "new"


def test_an_item_that_is_dated_in_the_future_can_be_withdrawn(pipeline):
    for ahead, available in ((1e9, True), (1800, True), (30, False)):
        now = time.time()
        item = {"item_id": "x", "available": available, "updated_at": now + ahead}
        pipeline.publish(Topic.ITEMS, Envelope(msgspec.json.encode(item), received_at=now))
    assert not pipeline.view.catalogue.item("x").available


def test_bad_records_are_dead_lettered_and_the_rest_flow_on(pipeline):
    bad = {
        "not valid JSON": Envelope(b"{oops"),
        "expected a JSON object": Envelope(b"[]"),
        "the value is null": Envelope(None),
        "user_id is 1.5": event(1.5, "tea0", 0),
        "too large": event("a", "b", 0, text="x" * 300_000),
        "item_id has 257 characters": event("a", "b" * 257, 0),
        "clock": Envelope(msgspec.json.encode(event("a", "b", 90_000)), received_at=START),
    }
    pipeline.send(*bad.values(), event("ann", "tea0", 0))
    pipeline.publish(Topic.REQUESTS, {"request_id": "r", "user_id": "ann", "k": 1001})
    letters = pipeline.runtime.take(Topic.DEAD_LETTERS)
    found = [(c, d.topic.split(".")[-1]) for c in (*bad, "k is") for d in letters if c in d.error]
    assert set(found) >= {*((cause, "interactions") for cause in bad), ("k is", "requests")}
    assert len(letters) == len(bad) + 1
    assert history(pipeline, "ann") == ["tea0"]


def test_one_stray_timestamp_does_not_move_everyones_clock(pipeline):
    pipeline.send(*(event(f"u{n}", "tea0", 1) for n in range(5)), event("stray", "tea1", 9000))
    assert pipeline.ask("u0").as_of == START + DAY


def live_view(pipeline):
    """As lists read it: on a live runtime, not derived anew."""
    return getattr(pipeline.runtime, "live_view", pipeline.runtime.view)()


def counts(pipeline):
    view = live_view(pipeline)
    events = view.shared.rows.counters["events"].tolist()
    return {id_: n for id_, n in zip(view.catalogue.numbers.ids, events, strict=False) if n}


def test_a_guests_history_becomes_the_users_until_they_are_forgotten(pipeline):
    assert partition_of_id("guest-10", PARTITIONS) != partition_of_id("ann", PARTITIONS)
    own = [event("ann", "yoga0", 0, event_id="1"), event("bob", "tea0", 0)]
    items = ("tea0", "tea1", "tent0", "tent1")
    theirs = [event("guest-10", item, 1, event_id=str(n)) for n, item in enumerate(items)]
    said = {"user_id": "guest-10", "timestamp": START + DAY, "text": "no guitar"}
    pipeline.send(*own, *theirs)
    pipeline.publish(Topic.PREFERENCES, said)
    (tents,) = [note for note in pipeline.notes("guest-10") if note.text == "Into tent"]
    pipeline.remove("guest-10", tents, day=1.5)

    pipeline.merge("guest-10", "ann", day=2)
    pipeline.send(late := event("guest-10", "tea2", 1.9), later := event("guest-10", "bike0", 3))
    merged, view = pipeline.tables(), pipeline.view
    notes = [(note.text, note.events) for note in notes_of_user("ann", view, pipeline.settings)]
    assert notes[:2] == [("Avoids guitar", 1), ("Into tea", 3)]
    assert "tent" not in repr(notes)
    assert sorted(history(pipeline, "ann")) == ["tea0", "tea1", "tea2", "tent0", "tent1", "yoga0"]
    assert pipeline.texts("guest-10") == ["Chose bike bike no0"]
    assert counts(pipeline) == Counter(row["item_id"] for row in (*own, *theirs, late, later))
    listed = [item.item_id.rstrip("01234567") for item in pipeline.ask("ann", k=48).items]
    assert ("tea" in listed[:2], "guitar" in listed) == (True, False)

    def send_again():
        pipeline.send(*theirs, late)
        pipeline.publish(Topic.PREFERENCES, said, login("guest-10", "ann", 2))

    send_again()
    assert pipeline.tables() == merged

    pipeline.merge("guest-10", "ann", day=4)
    pipeline.forget("ann")
    send_again()
    assert not re.search("guest-10|'ann'|user:ann", repr(pipeline.tables()))
    assert counts(pipeline) == {"tea0": 1}


def test_the_changelogs_alone_rebuild_the_view():
    changelog = []

    class Logged(EmbeddedRuntime):
        def __init__(self, worker):
            super().__init__(worker)
            apply = worker.view.apply
            worker.view.apply = lambda writes: (changelog.extend(writes), apply(writes))

    pipeline = Driver(shelf(), Logged)
    pipeline.send_daily(tasteful_log(users=12))
    compacted = {(write.table, write.key): write for write in changelog}
    rebuilt = View(pipeline.encoder.dimension)
    rebuilt.apply(random.Random(0).sample(list(compacted.values()), len(compacted)))
    assert tables_of(rebuilt) == pipeline.tables()
    assert pipeline.tables()[Table.WEIGHTS][("ranker",)].features == FEATURES

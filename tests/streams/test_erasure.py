"""Forgetting a user, on the embedded runtime: what goes, what stays, and what cannot come back."""

import dataclasses
import random

import msgspec
import pytest
from builders import DAY, START, Driver, event, login, reviewed, shelf, tables_of, tasteful_log
from planted import AFTER, BEFORE, LOG, THEIRS, USER, WORD, bytes_under, echo, traces
from scripted_lm import scripted

from tidemem.inference.reply_cache import forget_replies
from tidemem.operators.notes.shared_notes import notes_of_item
from tidemem.schemas.messages import Envelope
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import RankerSettings
from tidemem.schemas.tables import ERASER, NoteKind, Removed, Table, Write
from tidemem.state.vectors import unpack
from tidemem.state.view import View
from tidemem.streams.embedded import EmbeddedRuntime
from tidemem.streams.stage import Topic
from tidemem.streams.stages.erase import erase, erasure_of
from tidemem.streams.topology import STAGE_OF

METHODS = ("tidemem:reranked", "memrec", "atomrec", "atomrec:coarse", "steam")
UNTRAINED = RankerSettings(examples_per_batch=0)
ITEMS = shelf(("tea", "bike", "yoga"), each=3)


class Recording(EmbeddedRuntime):
    """Keeps every record, to deliver again, and holds back those of the topics in `held`."""

    def __init__(self, worker):
        super().__init__(worker)
        self.delivered, self.held, self.in_flight = [], (), []

    def _run(self, stage, batch):
        if stage.source in self.held:
            self.in_flight += self._queues.pop(stage.source)
        else:
            self.delivered += batch
            super()._run(stage, batch)

    def deliver(self, sends):
        self.held = ()
        for sent in list(sends):
            self.send(*sent)
        self.drain()


@pytest.fixture
def start(tmp_path):
    def start(name, log=LOG, recommends=False):
        lm, backend, _ = scripted(tmp_path / "replies", echo)
        method = method_named(name, ("calls_per_event=1",))
        pipeline = Driver(
            ITEMS,
            Recording,
            lm=lm,
            method=method,
            ranker=UNTRAINED,
            recommend_after_events=recommends,
        )
        pipeline.calls = backend.calls
        pipeline.send_daily(reviewed(log))
        return pipeline

    return start


def holders(pipeline):
    return {note.owner for note in pipeline.view.memory.notes.values() if WORD in repr(note)}


def answers_of(pipeline):
    return [a for a in pipeline.runtime.take(Topic.RECOMMENDATIONS) if not a.forgotten]


def in_memory(view):
    indexed = [index.state().keys for _, index in view.memory.indexes()]
    assert {key for keys in indexed for key in keys if key} <= view.memory.notes.keys()
    return traces(
        tables_of(view),
        view.users.numbers.ids,
        view.users.names,
        view.catalogue.numbers.ids,
        view.reflected,
    )


@pytest.mark.parametrize("name", METHODS)
def test_a_planted_word_is_gone_and_stays_gone(start, tmp_path, name):
    pipeline = start(name, recommends=name == METHODS[0])
    for user in ("cat", "eve"):
        pipeline.ask(user)
    assert holders(pipeline) > {f"user:{USER}"}
    assert WORD in traces(bytes_under(tmp_path))
    earlier = {note.id: note.text for note in pipeline.view.memory.of("user:early")}

    had = set(pipeline.view.memory.notes)
    pipeline.forget(USER)
    assert forget_replies(tmp_path / "replies", USER.__eq__)
    assert in_memory(pipeline.view) == traces(bytes_under(tmp_path)) == set()
    kept = {note.id: note.text for note in pipeline.view.memory.of("user:early")}
    assert earlier
    assert kept == earlier or name.startswith("atomrec")  # which revises older notes
    notes = pipeline.view.memory.notes
    assert not {link.note_id for note in notes.values() for link in note.links} & (had - set(notes))

    pipeline.calls.clear()
    pipeline.runtime.deliver(pipeline.runtime.delivered)
    pipeline.send(event("eve", "tea0", 10))
    later = [answers_of(pipeline), pipeline.ask("eve"), pipeline.calls]
    assert all(later)
    assert in_memory(pipeline.view) == traces(later, bytes_under(tmp_path)) == set()


@pytest.mark.parametrize("name", ["tidemem", "memrec"])
def test_subscribers_are_told_after_the_users_last_answer(start, name):
    pipeline = start(name)
    pipeline.runtime.held = (Topic.RERANKS,)
    pipeline.publish(Topic.REQUESTS, {"request_id": "r", "user_id": USER})
    marker = pipeline.forget(USER)
    told_early = pipeline.runtime.take(Topic.RECOMMENDATIONS)
    assert any(a.forgotten for a in told_early) == (name == "tidemem")  # which reranks nothing
    pipeline.runtime.deliver(pipeline.runtime.in_flight)
    answers = told_early + pipeline.runtime.take(Topic.RECOMMENDATIONS)
    (notice,) = (answer for answer in answers if answer.forgotten)
    assert (notice.user_id, notice.items, notice.as_of) == (USER, (), marker.until)


def test_the_word_is_followed_through_notes_that_never_named_its_author(start):
    pipeline = start("memrec")
    edits = list(pipeline.view.edits.values())
    assert "user:eve" in holders(pipeline)
    assert not any(USER in edit.users for edit in edits if edit.owner == "user:eve")
    assert pipeline.forget(USER).spread
    assert in_memory(pipeline.view) == set()


def test_a_note_that_was_read_before_the_user_fed_it_taints_nothing(start):
    log = [event("ann", "tea0", 0), event("bob", "tea0", 1), event(USER, "tea0", 2, text=WORD)]
    pipeline = start("memrec", log)
    (summary,) = pipeline.view.memory.of("user:bob")
    assert holders(pipeline) == {f"user:{USER}", "item:tea0"}
    pipeline.forget(USER)
    assert pipeline.view.memory.of("user:bob") == (summary,)


@pytest.mark.parametrize(
    ("name", "held"),
    [
        *(("tidemem", t) for t in (Topic.MEMORY_JOBS, Topic.QUERIES)),
        *(("memrec", t) for t in (Topic.REFLECTIONS, Topic.MEMORY_JOBS)),
        ("atomrec", Topic.RERANKS),
    ],
)
def test_work_in_flight_brings_nothing_back(start, name, held):
    pipeline = start(name, BEFORE + THEIRS + AFTER[:2], recommends=held == Topic.QUERIES)
    # Until it has a note, a chosen reflection would go round for as long as its job is held.
    pipeline.runtime.held = (held, Topic.REFLECTIONS) if name == "tidemem" else (held,)
    pipeline.send(event(USER, "tea2", 6, text=WORD), event("dan", "bike0", 7, text="Fast"))
    asked = {"request_id": "r", "user_id": "cat", "candidates": ["tea0", f"only-{USER}"]}
    request = msgspec.json.encode(asked if held == Topic.RERANKS else asked | {"candidates": None})
    pipeline.publish(Topic.REQUESTS, Envelope(request))
    assert traces(pipeline.runtime.in_flight)
    pipeline.runtime.take(Topic.RECOMMENDATIONS)
    pipeline.forget(USER)
    pipeline.runtime.deliver(pipeline.runtime.in_flight)
    answers = answers_of(pipeline)
    assert in_memory(pipeline.view) == traces(answers) == set()
    assert ("r" in [a.trigger for a in answers]) == (held in (Topic.QUERIES, Topic.RERANKS))
    assert pipeline.view.memory.of("user:dan") or (name, held) == ("memrec", Topic.MEMORY_JOBS)


@pytest.mark.parametrize("name", ["tidemem", "memrec"])
def test_an_erasure_that_stores_only_some_owners_rows_at_each_step_ends_the_same(start, name):
    pipeline, rng = start(name), random.Random(0)
    view, erasure = View(pipeline.encoder.dimension), erasure_of(USER, pipeline.view, None)
    for table in Table:
        for row in pipeline.view.rows(table):
            view.put(row)
    while writes := erase([erasure], dataclasses.replace(pipeline.context, view=view)).writes:
        owners = sorted({write.key[0] for write in writes})
        stored = rng.sample(owners, (len(owners) + 1) // 2)
        view.apply(write for write in writes if write.key[0] in stored)
    pipeline.forget(USER)
    whole, cut = pipeline.tables(), tables_of(view)
    assert in_memory(view) == set()
    for table in (Table.NOTES, Table.EVENTS, Table.FORGOTTEN):
        assert cut[table] == whole[table]


def test_an_items_audience_is_as_if_the_user_had_never_come():
    pipeline, items = Driver(shelf()), ("tea0", "tea1", "tea2", "yoga0")
    pipeline.send_daily([event(user, item, 0) for user in ("ann", USER) for item in items])

    def kinds():
        return [note.kind for note in notes_of_item("yoga0", pipeline.view)]

    assert kinds() == [NoteKind.ABOUT, NoteKind.AUDIENCE]
    assert pipeline.forget(USER).removed == Removed(events=4)
    assert kinds() == [NoteKind.ABOUT]


def test_a_user_who_has_only_stated_something_is_forgotten():
    pipeline = Driver(shelf())
    pipeline.publish(Topic.PREFERENCES, {"user_id": USER, "text": "no tea", "timestamp": START})
    assert pipeline.forget(USER).removed == Removed(notes=1)
    assert pipeline.tables()[Table.NOTES] == {}


def test_a_view_answers_the_same_as_one_rebuilt_from_its_rows():
    pipeline = Driver(shelf())
    late = [event(USER, item, 40 + day) for day, item in enumerate(["tea0", "rare"] * 5)]
    pipeline.send(*tasteful_log(users=8, days=3), *late)
    pipeline.forget(USER)
    rebuilt = Driver()
    rebuilt.context.apply(Write(t, row.key, row) for t in Table for row in pipeline.view.rows(t))
    for user in ("u0", USER):
        ours, theirs = (driver.ask(user, k=100) for driver in (pipeline, rebuilt))
        assert (ours.as_of, len(ours.items)) == (theirs.as_of, len(theirs.items))
        assert [i.item_id for i in ours.items[:5]] == [i.item_id for i in theirs.items[:5]]


def test_their_vectors_leave_the_indexes_storage(start):
    pipeline = start("atomrec")
    index, note = (
        pipeline.view.memory.index(NoteKind.ATOM),
        next(note for note in pipeline.view.memory.of(f"user:{USER}") if WORD in note.text),
    )
    vector = unpack(note.vector)

    def is_stored():
        assert len(index.search(vector[None], 2)[0]) == 2
        return (index._store._exact.reconstruct_n() == vector).all(axis=1).any()

    assert is_stored()
    pipeline.forget(USER)
    assert not is_stored()


def test_later_events_count_again_and_owe_nothing_to_the_earlier(start):
    pipeline = start("tidemem")
    marker = pipeline.forget(USER, START + 20 * DAY)
    pipeline.send(*reviewed([event(USER, "tea2", 20), event(USER, "yoga2", 21)]))
    pipeline.runtime.deliver(pipeline.runtime.delivered)  # the erasure too
    (note,) = pipeline.view.memory.of(f"user:{USER}")
    assert [source.item_id for source in note.sources] == ["yoga2"]
    assert (traces(pipeline.tables()), pipeline.view.forgotten.of(USER)) == ({USER}, marker)
    assert pipeline.forget(USER).until == START + 21 * DAY
    assert in_memory(pipeline.view) == set()


def test_events_that_come_during_two_erasures_wait_and_are_remembered(start):
    pipeline = start("tidemem")
    for user in (USER, "cat"):
        pipeline.runtime.send(Topic.ERASURES, ERASER, erasure_of(user, pipeline.view, None))
    pipeline.send(*reviewed([event("cat", "bike1", 30), event("bob", "yoga0", 30)]))
    view = pipeline.view
    assert (in_memory(view), view.forgotten.under_way) == (set(), {})
    (note,) = view.memory.of("user:cat")
    assert (note.events, note.sources[0].item_id) == (1, "bike1")
    assert sum(note.events for note in view.memory.of("user:bob")) == 3


def during_an_erasure(pipeline, topic, *records):
    """Store the marker, and give the other stages a few turns. Return what finishes the erasure."""
    runtime, erasure = pipeline.runtime, erasure_of(USER, pipeline.view, None)
    pipeline.context.apply(erase([erasure], pipeline.context).writes)
    pipeline.calls.clear()
    for record in records:
        runtime.send(topic, None, Envelope(msgspec.json.encode(record)))
    for stage in 5 * [*STAGE_OF.values()]:
        if batch := runtime._queues[stage.source]:
            runtime._run(stage, batch)
    assert pipeline.view.forgotten.under_way
    return lambda: runtime.deliver([(Topic.ERASURES, ERASER, erasure)])


def test_an_erasure_holds_up_no_one_elses_facts_or_remarks_and_shows_the_model_nothing(start):
    pipeline = start("tidemem")  # tea1 has three remarks to sum up, and one has the word
    reviews = reviewed([event("bob", "tea1", 30), event(USER, "yoga1", 30)])
    finish = during_an_erasure(pipeline, Topic.INTERACTIONS, *reviews)
    assert (len(pipeline.calls), traces(pipeline.calls)) == (1, set())
    for owner in ("user:bob", "item:tea1"):
        assert pipeline.view.memory.of(owner)[0].updated_at == START + 30 * DAY
    finish()
    assert [note.sources[0].item_id for note in pipeline.view.memory.of(f"user:{USER}")] == [
        "yoga1"
    ]
    assert WORD not in in_memory(pipeline.view) | traces(pipeline.calls)


@pytest.mark.parametrize("name", ["tidemem", "memrec"])
def test_an_erasure_holds_up_no_one_elses_statement(start, name):
    def has_stated(user):
        return any(note.kind == NoteKind.STATED for note in pipeline.view.memory.of(f"user:{user}"))

    pipeline, said = start(name), {"text": "no yoga", "timestamp": START + 30 * DAY}
    pipeline.runtime.context = dataclasses.replace(pipeline.context, memory_lm=None)
    statements = (said | {"user_id": user} for user in ("bob", USER))
    finish = during_an_erasure(pipeline, Topic.PREFERENCES, *statements)
    assert (has_stated("bob"), has_stated(USER)) == (True, False)
    finish()
    assert has_stated(USER)


def test_a_removal_of_a_note_that_an_erasure_may_change_waits_for_it(start):
    pipeline = start("memrec")
    note = pipeline.view.memory.of("user:early")[0]
    removal = {"user_id": "early", "remove": note.id, "timestamp": START + 30 * DAY}
    finish = during_an_erasure(pipeline, Topic.PREFERENCES, removal)
    assert note.id in pipeline.view.memory.notes
    finish()
    assert note.id not in pipeline.view.memory.notes


def test_a_papers_method_asks_nothing_during_an_erasure(start):
    pipeline = start("memrec")
    finish = during_an_erasure(pipeline, Topic.INTERACTIONS, event("cat", "tea0", 30))
    assert (pipeline.calls, STAGE_OF[Topic.REFLECTIONS].is_paused(pipeline.context)) == ([], True)
    finish()
    assert pipeline.calls
    assert in_memory(pipeline.view) == traces(pipeline.calls) == set()


def test_a_guests_review_is_not_read_once_the_erasure_of_their_account_has_begun(start):
    pipeline = start("tidemem")
    pipeline.runtime.held = (Topic.REFLECTIONS,)
    pipeline.send(event("guest", "yoga0", 10, text=WORD))
    pipeline.publish(Topic.PREFERENCES, login("guest", USER, 11))
    pipeline.runtime.held = ()
    for sent in pipeline.runtime.in_flight:
        pipeline.runtime.send(*sent)
    during_an_erasure(pipeline, Topic.INTERACTIONS)()
    assert in_memory(pipeline.view) == traces(pipeline.calls) == set()


def test_a_long_history_goes_in_steps_that_each_fit_a_kafka_batch(monkeypatch):
    monkeypatch.setattr("tidemem.streams.stages.erase._DELETIONS_PER_OWNER", 2)
    pipeline = Driver(shelf())
    pipeline.send(*(event(USER, f"tea{n}", n) for n in range(8)))
    assert pipeline.forget(USER).removed.events == 8
    assert in_memory(pipeline.view) == set()

import pytest
from builders import Driver, event, shelf, tasteful_log

from tidemem.operators.notes.extractive import ExtractiveWriter
from tidemem.schemas.methods import PARTS, Method
from tidemem.schemas.settings import MemorySettings
from tidemem.schemas.tables import NoteKind, Relation
from tidemem.state.vectors import unit, unpack
from tidemem.streams.stage import Topic

LINKING = Method(reads=tuple(PARTS))


def interests(pipeline, user):
    return pipeline.view.memory.of(f"user:{user}")


def linked_owners(pipeline, note, relation):
    notes = pipeline.view.memory.notes
    return [notes[link.note_id].owner for link in note.links if link.relation == relation]


def test_like_evidence_consolidates_and_unlike_evidence_forms_a_note():
    pipeline = Driver(shelf())
    for day, item in enumerate(["tea0", "bike0", "tea1", "tea2"]):
        pipeline.send(event("ann", item, day))
    tea, bike = interests(pipeline, "ann")
    assert (tea.events, tea.version, tea.tags, tea.writer) == (3, 4, ("tea",), "extractive")
    assert (bike.events, bike.version) == (1, 2)
    assert [source.item_id for source in tea.sources] == ["tea2", "tea1", "tea0"]
    assert tea.text == "Into tea, such as tea tea no2"
    mean = unit(pipeline.view.catalogue.vectors[:3].sum(axis=0))
    assert unpack(tea.vector) == pytest.approx(mean, abs=0.002)


def test_an_item_remembers_what_it_is_and_what_its_users_came_from():
    pipeline = Driver(shelf())
    pipeline.send(
        *(event(user, item, day) for user in "ab" for day, item in enumerate(["tea0", "tent0"]))
    )
    audience, about = pipeline.view.memory.of("item:tent0")
    assert (audience.kind, audience.tags, audience.events) == (NoteKind.AUDIENCE, ("tea",), 2)
    assert (about.kind, about.text) == (NoteKind.ABOUT, "tent tent no0")
    similar = linked_owners(pipeline, about, Relation.SIMILAR_ITEM)
    assert set(similar[:7]) == {f"item:tent{n}" for n in range(1, 8)}


def test_an_interest_links_to_like_users_and_to_where_they_went_next():
    pipeline = Driver(shelf(), method=LINKING)
    pipeline.send(event("bob", "tea0", 0), event("bob", "tent0", 1), event("cy", "yoga0", 1))
    pipeline.send(event("ann", "tea1", 2))
    (tea,) = interests(pipeline, "ann")
    assert linked_owners(pipeline, tea, Relation.SHARED_INTEREST) == ["user:bob"]
    assert linked_owners(pipeline, tea, Relation.LEADS_TO) == ["item:tent0"]


def test_no_interest_is_linked_or_indexed_unless_the_ranker_reads_such_links():
    pipeline = Driver(shelf())
    pipeline.send_daily(tasteful_log(users=12))
    assert not any(note.links for note in interests(pipeline, "u0"))
    assert not list(pipeline.view.memory.indexes())


def test_the_weakest_interest_makes_room_and_lineage_keeps_every_event():
    pipeline = Driver(shelf(), memory=MemorySettings(interests_per_user=2))
    for day, item in enumerate(["tea0", "tea1", "bike0", "tent0"]):
        pipeline.send(event("ann", item, day))
    assert [note.tags for note in interests(pipeline, "ann")] == [("tent",), ("tea",)]
    assert sum(owner == "user:ann" for owner, _, _ in pipeline.view.lineage) == 4


def test_a_hot_item_stays_within_its_caps():
    pipeline = Driver(shelf(), recommend_after_events=False)
    log = tasteful_log(users=100, days=2)
    pipeline.send_daily(log + [event(f"u{user}", "tea0", 3) for user in range(100)])
    caps, notes = pipeline.settings.memory, pipeline.view.memory.of("item:tea0")
    assert len(notes) == 1 + caps.audiences_per_item
    assert sum(note.events for note in notes) > 90
    assert max(len(note.sources) for note in notes) == caps.sources_per_note
    assert max(note.mass for note in notes) <= caps.max_mass


def test_notes_form_and_link_with_no_metadata_at_all():
    pipeline = Driver(method=LINKING)
    pipeline.send(event("bob", "x", 0), event("cy", "y", 0))
    pipeline.send(event("ann", "x", 1))
    (note,) = interests(pipeline, "ann")
    assert linked_owners(pipeline, note, Relation.SHARED_INTEREST) == ["user:bob"]
    assert pipeline.encoder.encoded == []


def test_the_writer_gets_one_batch_with_each_notes_events_coalesced():
    class Recording(ExtractiveWriter):
        def write(self, tasks):
            batches.append([len(task.draft.evidence) for task in tasks])
            return super().write(tasks)

    batches = []
    pipeline = Driver(shelf(["tea"], 1), writer=Recording())
    pipeline.send(*(event(user, "tea0", hour / 24) for user in "ab" for hour in range(3)))
    assert batches == [[0], [3, 3]]


def test_new_metadata_rewrites_the_about_note():
    pipeline = Driver([{"item_id": "x", "title": "tea"}])
    pipeline.publish(Topic.ITEMS, {"item_id": "x", "title": "bike"})
    assert [(n.text, n.version) for n in pipeline.view.memory.of("item:x")] == [("bike", 2)]
    pipeline.publish(Topic.ITEMS, {"item_id": "x"})
    assert pipeline.view.memory.of("item:x") == ()


def test_an_owners_vector_is_the_direction_of_its_notes_weighted_by_mass():
    pipeline = Driver(shelf(), recommend_after_events=False)
    pipeline.send_daily(tasteful_log(users=300, days=2))
    memory, owners = pipeline.view.memory, ["user:u0", "user:u299", "item:tea0"]
    for owner, direction in zip(owners, memory.directions(owners), strict=True):
        total = sum(unpack(note.vector) * note.mass for note in memory.of(owner))
        assert direction == pytest.approx(unit(total), abs=0.002)

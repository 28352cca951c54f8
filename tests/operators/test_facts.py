"""What tidemem spends a model on: facts, what reviewers agree on, and reranking."""

import pytest
from builders import START, Driver, event, shelf, tasteful_log
from scripted_lm import scripted

from tidemem.operators.explain.explanation import explain
from tidemem.schemas.methods import method_named
from tidemem.schemas.tables import NoteKind, Origin, Stance
from tidemem.streams.http.profile import profile_of
from tidemem.streams.stage import Topic

PAIR = ["yoga0", "bike0"]


def reader(call):
    """Read reviews such as "likes yoga", and pass the last word on as a remark."""
    if call.purpose != "facts":
        return None
    reply = {"facts": [], "remarks": []}
    for label, line in call.labelled("e").items():
        if "review: " in line:
            stance, topic, *more = line.strip('"').partition("review: ")[2].split()
            fact = {"text": f"Really {stance} {topic}", "topic": topic, "stance": stance}
            reply["facts"].append(fact | {"sensitive": "privately" in more, "cites": [label]})
            reply["remarks"] += [{"text": " ".join(more), "cites": [label]}] * bool(more)
    return reply


@pytest.fixture
def start(tmp_path):
    def start(name="tidemem", script=reader, changes=()):
        lm, backend, _ = scripted(tmp_path, script)
        pipeline = Driver(
            shelf(), lm=lm, method=method_named(name, ("calls_per_event=1", *changes))
        )
        pipeline.backend = backend
        return pipeline

    return start


def facts(pipeline, user="ann"):
    return [note for note in pipeline.notes(user) if note.kind == NoteKind.FACT]


def lead_of_yoga(pipeline, user="ann"):
    scores = {item.item_id: item.score for item in pipeline.ask(user, candidates=PAIR).items}
    return scores["yoga0"] - scores["bike0"]


def test_a_fact_is_a_note_of_its_own_linked_to_a_concept_and_shown_in_the_profile(start):
    pipeline = start()
    pipeline.send(event("ann", "tea0", 0, text="likes yoga"), event("ann", "tea1", 0))
    explained = explain("ann", 1, pipeline.view, pipeline.settings)
    (fact,) = (note for note in explained.notes if note.kind == NoteKind.FACT)
    assert [link.owner_title for link in fact.links] == ["yoga"]
    (shown,) = (note for note in profile_of(explained).notes if note.origin == Origin.MODEL)
    assert (shown.text, [item.item_id for item in shown.items]) == ("Really likes yoga", ["tea0"])


def test_one_call_reads_a_users_reviews_and_no_one_elses(start):
    pipeline = start()
    reviews = [("ann", "likes yoga"), ("ann", "likes paint"), ("bob", "likes tent"), ("cat", None)]
    pipeline.send(*(event(u, f"tea{n}", 0, text=text) for n, (u, text) in enumerate(reviews)))
    assert sorted(call.data.count("review:") for call in pipeline.backend.calls) == [1, 2]
    assert {note.keywords for note in facts(pipeline)} == {("yoga",), ("paint",)}


@pytest.mark.parametrize(("stance", "sign"), [("likes", 1), ("dislikes", -1)])
def test_a_fact_steers_more_weakly_than_a_statement_and_bars_nothing(start, stance, sign):
    pipeline = start()
    pipeline.send(event("ann", "tea0", 0, text=f"{stance} yoga"))
    pipeline.send(event("bob", "tea0", 0), event("cat", "tea0", 0))
    pipeline.publish(Topic.PREFERENCES, {"user_id": "cat", "text": "yoga", "timestamp": START})
    ann, bob, cat = (lead_of_yoga(pipeline, user) for user in ("ann", "bob", "cat"))
    assert 0 < sign * (ann - bob) < abs(cat - bob) / 4


def test_what_is_asked_for_outranks_a_fact(start):
    pipeline = start()
    pipeline.send(event("ann", "tea0", 0, text="dislikes yoga"), event("bob", "tea0", 0))
    ann, bob = (pipeline.ask(u, candidates=PAIR, instruction="yoga").items for u in ("ann", "bob"))
    assert ann[0].score == pytest.approx(bob[0].score)


@pytest.mark.parametrize("days", [(0, 1), (1, 0)])
def test_the_later_review_stands_in_any_order(start, days):
    pipeline = start()
    for day in days:
        pipeline.send(event("ann", f"tea{day}", day, text=("likes yoga", "dislikes yoga")[day]))
    assert [note.stance for note in facts(pipeline)] == [Stance.AVOIDS]


def test_a_removed_fact_stops_steering_is_not_written_again_and_leaves_its_item(start):
    pipeline = start()
    pipeline.send(event("ann", "tea0", 0, text="likes yoga"), event("bob", "tea0", 0))
    pipeline.remove("ann", *facts(pipeline))
    assert lead_of_yoga(pipeline) == pytest.approx(lead_of_yoga(pipeline, "bob"))
    assert pipeline.texts("ann") == pipeline.texts("bob")
    pipeline.send(event("ann", "tea1", 500, text="likes yoga"))
    assert facts(pipeline) == []


def test_a_user_keeps_their_latest_facts_and_an_item_its_latest_remarks(start):
    pipeline = start()
    pipeline.send_daily([event("ann", "tea0", n, text=f"likes topic{n} fine") for n in range(20)])
    assert {note.keywords[0] for note in facts(pipeline)} == {f"topic{n}" for n in range(8, 20)}
    assert len(pipeline.view.memory.of("item:tea0")) == 4


def test_a_guests_facts_move_with_their_events_and_leave_the_guests_id_behind(start):
    pipeline = start()
    pipeline.send(event("guest", "tea0", 0, text="likes yoga"), event("bob", "tea0", 0))
    pipeline.merge("guest", "ann", day=1)
    pipeline.send(event("guest", "tea1", 2, text="likes tent"))  # perhaps another person
    pipeline.forget("guest")
    ((source,),) = (fact.sources for fact in facts(pipeline))
    assert pipeline.view.events["ann", source.event_id].item_id == source.item_id == "tea0"
    assert lead_of_yoga(pipeline) > lead_of_yoga(pipeline, "bob")
    assert "guest" not in repr(pipeline.tables())
    pipeline.send(event("ann", "tea1", 3, text="dislikes yoga"))
    assert [note.stance for note in facts(pipeline)] == [Stance.AVOIDS]


def test_of_a_guests_and_a_users_facts_the_later_stands_and_a_removed_one_stays_removed(start):
    pipeline = start()
    pipeline.send(event("ann", "tea0", 0, text="likes paint"))
    pipeline.remove("ann", *facts(pipeline), day=0)
    reviews = [
        ("ann", "likes yoga"),
        ("guest", "dislikes yoga"),
        ("guest", "dislikes tent"),
        ("ann", "likes tent"),
        ("guest", "likes paint"),
    ]
    pipeline.send_daily([event(u, "tea1", 1 + n, text=text) for n, (u, text) in enumerate(reviews)])
    pipeline.merge("guest", "ann", day=9)
    assert {note.text for note in facts(pipeline)} == {"Really dislikes yoga", "Really likes tent"}


def test_a_fact_that_the_guest_removed_stays_gone_and_leaves_the_accounts_own(start):
    pipeline = start()
    reviews = [("ann", "likes yoga"), ("guest", "dislikes yoga"), ("guest", "likes tent")]
    pipeline.send_daily([event(u, f"tea{n}", n, text=text) for n, (u, text) in enumerate(reviews)])
    pipeline.remove("guest", *facts(pipeline, "guest"), day=3)
    pipeline.merge("guest", "ann", day=4)
    assert [note.text for note in facts(pipeline)] == ["Really likes yoga"]


def test_a_merge_leaves_the_account_no_more_facts_than_a_user_keeps(start):
    pipeline, users = start(), ("ann", "guest")
    pipeline.send_daily([event(users[n % 2], "tea0", n, text=f"likes topic{n}") for n in range(20)])
    pipeline.merge("guest", "ann", day=20)
    assert {note.keywords[0] for note in facts(pipeline)} == {f"topic{n}" for n in range(8, 20)}


def test_a_sensitive_fact_is_not_kept(start):
    pipeline = start()
    pipeline.send(event("ann", "tea0", 0, text="likes yoga privately"))
    assert (len(pipeline.backend.calls), facts(pipeline)) == (1, [])


def test_a_fact_keeps_its_embedding_only_if_asked_to(start):
    for changes in ((), ("embeds=true",)):
        pipeline = start(changes=changes)
        pipeline.send(event("ann", "tea0", 0, text="likes yoga"))
        assert bool(facts(pipeline)[0].vector) == bool(changes)


def agreeing(call):
    """Name each remark as a point, and cite all the lines that have it."""
    if call.purpose != "agree":
        return reader(call)
    lines = call.labelled("m")
    points = {text.strip('"'): [m for m in lines if lines[m] == text] for text in lines.values()}
    return {"points": [{"text": text, "cites": cites} for text, cites in points.items()]}


def reviewed_by(pipeline, *remarks):
    for day, (user, remark) in enumerate(remarks):
        pipeline.send(event(user, "tea0", day, text=f"likes tea {remark}"))
    return [n.text for n in pipeline.view.memory.of("item:tea0") if n.kind == NoteKind.SUMMARY]


def test_an_item_keeps_what_two_reviewers_agree_on_until_one_is_forgotten(start):
    pipeline = start(script=agreeing)
    remarks = [("ann", "smoky"), ("bob", "dear"), ("cat", "smoky"), ("dan", "")]
    assert reviewed_by(pipeline, *remarks) == ["Reviewers agree: smoky"]
    assert len(pipeline.view.memory.of("item:tea0")) == 1
    pipeline.forget("ann")
    assert (pipeline.view.memory.of("item:tea0"), facts(pipeline)) == ((), [])
    assert facts(pipeline, "bob")


def test_one_reviewer_cannot_agree_with_themselves(start):
    remarks = [("ann", "smoky"), ("ann", "smoky"), ("bob", "dear"), ("cat", "weak"), ("dan", "")]
    pipeline = start(script=agreeing)
    assert (reviewed_by(pipeline, *remarks), len(pipeline.backend.asked("agree"))) == ([], 1)


def test_a_remark_that_quotes_its_review_is_not_kept(start):
    pipeline = start()
    reviewed_by(pipeline, ("ann", "just like my late gran made"), ("bob", "smoky"))
    assert [note.text for note in pipeline.view.memory.of("item:tea0")] == ["smoky"]


def test_a_reranking_model_moves_a_close_call_and_keeps_the_online_rankers_other_choices(start):
    def script(call):
        if not call.purpose.startswith("rank"):
            return None
        scores = {c: 90 if "bike" in text else 50 for c, text in call.labelled("c").items()}
        return {c: {"reason": "Why not", "score": score} for c, score in scores.items()}

    online, reranked = start("tidemem", script), start("tidemem:reranked", script, ["shortlist=3"])
    for pipeline in (online, reranked):
        pipeline.send_daily([*tasteful_log(), event("ann", "tea0", 13), event("ann", "tea1", 13)])
    assert lead_of_yoga(reranked) < lead_of_yoga(online) - 0.5
    first, second = (pipeline.ask("ann").items for pipeline in (online, reranked))
    assert [item.item_id for item in first] == [item.item_id for item in second]
    assert [item.score for item in second] == sorted((i.score for i in second), reverse=True)


def test_a_topic_is_encoded_once_and_before_the_next_reply_is_awaited(start, monkeypatch):
    pipeline, calls_by_then = start(), []
    encode = pipeline.context.text_encoder.encode

    def counting(texts):
        calls_by_then.extend((text, len(pipeline.backend.asked("facts"))) for text in texts)
        return encode(texts)

    monkeypatch.setattr(pipeline.context.text_encoder, "encode", counting)
    reviews = {"ann": "likes chess", "bob": "likes golf", "cat": "likes golf"}
    pipeline.send(*(event(user, "tea0", 0, text=text) for user, text in reviews.items()))
    assert [each for each in calls_by_then if each[0] in ("chess", "golf")] == [
        ("chess", 1),
        ("golf", 2),
    ]
    assert [facts(pipeline, user)[0].keywords for user in reviews] == [("chess",), *[("golf",)] * 2]

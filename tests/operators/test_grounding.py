"""What a model writes is kept only where its evidence speaks of it."""

import json

import pytest
from builders import Driver, event, shelf
from scripted_lm import scripted

from tidemem.operators.lm.interests import INTEREST_GROUNDS, interest_schema
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.edits import show_verdict
from tidemem.operators.lm.prompting.grounding import Grounds
from tidemem.operators.lm.prompting.page import Page
from tidemem.schemas.methods import Method, method_named
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Stance

VISITS = [event("ann", "bike0", 0), event("bob", "bike1", 0), event("ann", "tea0", 1)]
INVENTED = "collects stamps"


def run(folder, name, script, *changes):
    lm, backend, account = scripted(folder, script)
    pipeline = Driver(shelf(), lm=lm, method=method_named(name, ("calls_per_event=1", *changes)))
    pipeline.send_daily(VISITS)
    return pipeline, backend, account.by_purpose


def written(pipeline, owner=None):
    notes = pipeline.view.memory.of(owner) if owner else pipeline.view.memory.notes.values()
    return [note for note in notes if note.writer == "scripted"]


def invents(call):
    return json.dumps(call.sensible()).replace('"tea"', f'"{INVENTED}"')


@pytest.mark.parametrize("name", ["tidemem", "memrec", "atomrec", "steam"])
@pytest.mark.parametrize("grounded", [True, False])
def test_an_invented_note_is_stored_only_with_grounding_off(tmp_path, name, grounded):
    pipeline, backend, _ = run(tmp_path, name, invents, f"grounded={grounded}")
    assert (INVENTED in {note.text for note in written(pipeline)}) != grounded
    assert any("must name something" in call.data for call in backend.calls) == grounded


def test_a_note_about_the_wrong_item_is_dropped_and_the_rest_of_its_reply_kept(tmp_path):
    def script(call):
        if call.purpose == "propagate" and "tea" in call.data:
            return call.sensible() | {"user_memory": "tea and bikes", "item_memory": "a bike"}
        return None

    pipeline, _, usage = run(tmp_path, "memrec", script, "propagate_to=0")
    assert [note.text for note in written(pipeline, "user:ann")] == ["tea and bikes"]
    assert written(pipeline, "item:tea0") == []
    assert (usage["propagate"].ungrounded, usage["propagate"].invalid) == (1, 0)


def rated(folder, name, words, **more):
    """The model's notes on a user, where it always writes those words of their one event."""
    lm, backend, _ = scripted(folder, lambda c: json.dumps(c.sensible()).replace('"tea"', words))
    pipeline = Driver(shelf(), lm=lm, method=method_named(name, ("calls_per_event=1",)))
    others = [event(f"u{n}", "bike0", 0, rating=5) for n in range(3)]
    pipeline.send_daily([*others, event("ann", "tea0", 1, **more), event("u0", "bike1", 2)])
    told = [call for call in backend.calls if "tea" in call.data]
    return [(note.text, note.stance) for note in written(pipeline, "user:ann")], told


@pytest.mark.parametrize("name", ["tidemem", "memrec", "atomrec", "steam"])
@pytest.mark.parametrize("rating", [1, 5])
@pytest.mark.parametrize("stance", Stance)
def test_a_note_on_a_user_is_kept_only_on_the_side_of_their_rating(tmp_path, name, rating, stance):
    words = "Likes tea." if stance == Stance.LIKES else "Dislikes tea."
    notes, told = rated(tmp_path, name, json.dumps(words), rating=rating, text="Not my usual.")
    assert notes == [(words, stance)] * ((rating == 1) == (stance == Stance.AVOIDS))
    assert any("Verdict:" in call.data for call in told) == (rating == 1)


def test_a_full_page_still_gives_its_verdict(tmp_path):
    page = Page(Settings())
    page.add("Items", ["tea"] * 2000)
    show_verdict(page, is_dislike=True)
    question = page.question("interest", interest_schema(Method()), grounds=INTEREST_GROUNDS)
    lm, backend, _ = scripted(tmp_path)
    assert lm.ask([question]) == [None]  # it wrote only "tea"
    assert 'Verdict:\n- "Dislikes it"' in backend.calls[0].data


@pytest.mark.parametrize("review", ["I hated it.", None])
def test_with_no_rating_only_a_review_can_ground_a_dislike(tmp_path, review):
    notes, _ = rated(tmp_path, "steam", '"Dislikes tea."', text=review)
    assert notes == [("Dislikes tea.", Stance.AVOIDS)] * bool(review)


def test_invented_keywords_go_and_broad_tags_stay(tmp_path):
    def script(call):
        return call.sensible() | {"keywords": ["teas", "stamps"], "tags": ["drinks"]}

    pipeline, *_ = run(tmp_path, "tidemem", script)
    (note,) = (note for note in written(pipeline) if note.text == "tea")
    assert (note.keywords, note.tags) == (("teas",), ("drinks",))


@pytest.mark.parametrize(
    ("item", "summary", "is_kept"),
    [
        ("Camp stove", "Goes camping.", True),
        ("Чайник заварочный", "Любит чайники", True),
        ("有机茉莉绿茶", "喜欢绿茶", True),
        ("有机茉莉绿茶", "喜欢吉他", False),
        ("Stove for the user", "Items: the user likes this", False),
        ("1042", "Anything, as an id says nothing", True),
    ],
)
def test_a_text_must_share_a_telling_word_in_any_script(tmp_path, item, summary, is_kept):
    lm, *_ = scripted(tmp_path, lambda call: {"summary": summary})
    page, grounds = Page(Settings()), Grounds({"summary": ()}, needed=("summary",))
    page.add("Items", [item])
    question = page.question("summarize", shapes.record(summary=shapes.text(50)), grounds=grounds)
    assert lm.ask([question]) == [{"summary": summary} if is_kept else None]


def test_a_worker_does_not_take_an_invented_note_for_an_outage(tmp_path):
    lm, backend, account = scripted(tmp_path, invents)
    account.keeps_work = True
    Driver(shelf(), lm=lm, method=method_named("steam")).send_daily(VISITS[2:])
    assert (len(backend.asked("reflect")), account.by_purpose["reflect"].failures) == (2, 1)


@pytest.mark.parametrize(("one_in", "is_shown"), [(1, False), (6, True)])
def test_a_model_that_often_copies_the_example_is_no_longer_shown_it(tmp_path, one_in, is_shown):
    def script(call):
        has_example = call.purpose == "summarize" and len(call.messages) > 2
        copies = has_example and int(call.data.split()[3].strip('"')) % one_in == 0
        return call.messages[2]["content"] if copies else None

    def question(number):
        page = Page(Settings())
        page.add("Interests", [f"tea {number}"])
        return page.question("summarize", shapes.record(summary=shapes.text(50)))

    lm, backend, _ = scripted(tmp_path, script)
    assert None not in lm.ask([question(number) for number in range(24)])
    backend.calls.clear()
    assert lm.ask([question(25)]) == [{"summary": "tea"}]
    page = Page(Settings())
    page.add("Items", ["tea"])
    lm.ask([page.question("interest", interest_schema(Method()))])
    assert [len(call.messages) > 2 for call in backend.calls] == [is_shown, True]


@pytest.mark.parametrize(
    ("facets", "kept", "tries"),
    [(["Green tea", "Moka grinders"], "Green tea", 1), (["Orbo jigsaws"], "Teas", 2)],
)
def test_a_copied_entry_is_dropped_where_the_reply_has_others(tmp_path, facets, kept, tries):
    def script(call):
        return {"facets": [{"facet": f} for f in (facets if len(call.messages) > 2 else ["Teas"])]}

    lm, backend, account = scripted(tmp_path, script)
    page = Page(Settings())
    page.add("Neighbours", ["tea"])
    schema = shapes.record(facets=shapes.several(shapes.record(facet=shapes.text(50)), 2, least=1))
    assert lm.ask([page.question("synthesize", schema)]) == [{"facets": [{"facet": kept}]}]
    dropped = account.by_purpose["synthesize"].ungrounded
    assert (len(backend.calls), dropped) == (tries, len(facets) - 1)

import random
from contextlib import contextmanager

import numpy as np
import pytest
from builders import Driver, event
from scripted_lm import scripted

from tidemem.inference.lm import LmUnavailableError
from tidemem.operators.concepts.rounds import is_due, learn_round
from tidemem.operators.concepts.sample import sample_of
from tidemem.operators.explain.explanation import explain
from tidemem.schemas.settings import RankerSettings
from tidemem.schemas.tables import Table
from tidemem.state.shared.phrases import key_of
from tidemem.state.view import View
from tidemem.streams.stage import Topic

# Each crowd is into two things that no word joins. There are no categories.
CROWDS = (
    ("emu oil", "beard comb"),
    ("tent peg", "camp stove"),
    ("rye flour", "bread tin"),
    ("chalk bag", "climbing rope"),
)
THINGS = [thing for crowd in CROWDS for thing in crowd]


def catalogue():
    return [
        {"item_id": f"{thing}{n}", "title": f"{thing}, m{at}x{n}, {('large pack', 'gift')[n % 2]}"}
        for at, thing in enumerate(THINGS)
        for n in range(10)
    ]


def open_shop(lm=None, items=None):
    rng = random.Random(0)
    log = [
        event(f"u{user}", f"{rng.choice(CROWDS[user % 4])}{rng.randrange(8)}", user // 20)
        for user in range(240)
        for _ in range(5)
    ]
    quiet = {"recommend_after_events": False, "ranker": RankerSettings(examples_per_batch=0)}
    pipeline = Driver(items or catalogue(), lm=lm, **quiet)
    pipeline.send_daily(log)
    return pipeline


def placed(view):
    concepts, numbers = view.items().concepts, view.catalogue.numbers
    order = [numbers.find(item_id) for item_id in sorted(view.catalogue.rows)]
    return concepts.keys[concepts.of_item[order]].tolist(), concepts.vectors.codes[order].tolist()


@pytest.fixture(scope="module")
def shop():
    return open_shop()


def test_the_stream_tells_which_phrases_are_tastes(shop):
    index = shop.view.shared.concepts
    assert sorted(map(index.name, index.tastes().tolist())) == sorted(THINGS)


def test_a_passage_that_descriptions_repeat_names_no_taste():
    passage = "It is sent in a plain wrapper, and is yours to keep for as long as you like."
    items = [i | {"description": passage} if "tent" in i["title"] else i for i in catalogue()]
    index = open_shop(items=items).view.shared.concepts
    names = set(map(index.name, index.tastes().tolist()))
    assert "tent peg" in names
    assert names <= set(THINGS)


def test_a_note_links_to_what_its_people_also_have(shop):
    shop.send(event("ann", "tent peg0", 13), event("ann", "tent peg1", 13))
    (note,) = explain("ann", 1, shop.view, shop.settings).notes
    assert note.text == "Into tent peg"
    assert [link.owner_title for link in note.links] == ["camp stove"]
    assert note.links[0].text.startswith("10 items, such as camp stove")


def test_an_item_that_nobody_has_had_is_placed_at_once(shop):
    new = [{"item_id": f"new {thing}", "title": f"{thing}, fresh"} for thing in THINGS]
    shop.publish(Topic.ITEMS, *new)
    shop.send(event("bob", "rye flour0", 13), event("bob", "rye flour1", 13))
    ranked = shop.ask("bob", candidates=[item["item_id"] for item in new]).items
    assert [item.item_id for item in ranked[:2]] == ["new rye flour", "new bread tin"]


def test_the_rows_alone_rebuild_the_concepts_in_any_order(shop):
    rows = [row for table in (Table.ITEMS, Table.CONCEPTS) for row in shop.view.rows(table)]
    random.Random(0).shuffle(rows)
    view = View(shop.encoder.dimension)
    for at, row in enumerate(rows):
        view.put(row)
        if at % 7 == 0:
            view.items()

    assert placed(view) == placed(shop.view)


def test_a_large_catalogue_is_ranked_by_the_round_before_until_it_has_been_placed(monkeypatch):
    monkeypatch.setattr("tidemem.state.shared.concept_index.PLACED_AT_ONCE", 10)
    late, prompt = Driver(catalogue()), Driver(catalogue())
    index, row = late.view.shared.concepts, open_shop().view.shared.concepts.row
    index.may_fall_behind = True
    before = late.view.items().concepts
    late.view.put(row)
    assert index.row is row
    assert late.view.items().concepts is before
    changes = ({"item_id": "new", "title": "tent peg"}, {"item_id": "emu oil0", "title": "gift"})

    @contextmanager
    def with_changes():
        yield
        late.publish(Topic.ITEMS, *changes)
        late.view.items()

    index.catch_up(with_changes)
    prompt.view.put(row)
    prompt.publish(Topic.ITEMS, *changes)
    assert not index.is_behind
    assert late.view.items().concepts.of_item.any()
    assert placed(late.view) == placed(prompt.view)


def test_a_round_is_repeatable_names_no_user_and_is_not_due_again(shop):
    shared = shop.view.shared
    rounds = [learn_round(shared.concepts.row, sample_of(shared), 0) for _ in range(2)]
    assert rounds[0] == rounds[1]
    assert set(rounds[0].names) == {"", *THINGS}
    assert not is_due(shared)


def test_a_new_price_reads_no_text_again(shop):
    before = shop.view.items().concepts
    shop.publish(Topic.ITEMS, catalogue()[0] | {"price": 3})
    assert shop.view.items().concepts is before


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("Shampoos", "shampoo", True),
        ("Bath & Body", "bath and body", True),
        ("C#", "C++", False),
        ("metal sign", "sign metal", False),
    ],
)
def test_a_facet_and_a_phrase_of_the_same_words_are_one_concept(one, other, is_same):
    assert (key_of(one) == key_of(other)) == is_same


@pytest.mark.parametrize("titles", [["x"], ["!", "?"], ["绿茶 茶叶"] * 4, ["same thing"] * 30])
def test_a_round_takes_any_catalogue(titles):
    pipeline = Driver([{"item_id": f"i{n}", "title": title} for n, title in enumerate(titles)])
    pipeline.send(*(event(f"u{n // 2}", f"i{n % 5}", 0) for n in range(200)))
    assert pipeline.view.shared.concepts.row.events == 200
    assert all(np.isfinite(item.score) for item in pipeline.ask("u0").items)


def names_of_tastes(pipeline):
    index = pipeline.view.shared.concepts
    return set(map(index.name, index.tastes().tolist()))


def test_a_model_names_merges_and_rejects_each_concept_once(tmp_path):
    def script(call):
        label = {text[1:].partition(" (")[0]: k for k, text in call.labelled("[ko]").items()}
        pairs = [("tent peg", "camp stove"), ("camp stove", "tent peg")]
        return {
            "rejected": [label["chalk bag"]],
            "merged": [{"id": label[one], "into": label[other]} for one, other in pairs],
            "renamed": [{"id": label["camp stove"], "name": "camping"}],
        }

    lm, backend, _ = scripted(tmp_path, script)
    shop = open_shop(lm)
    changed = {"chalk bag", "tent peg", "camp stove"}
    assert names_of_tastes(shop) == set(THINGS) - changed | {"camping"}
    asked = [text for call in backend.calls for text in call.labelled("k").values()]
    assert len(asked) == len(THINGS)
    shop.send(event("ann", "tent peg0", 13), event("ann", "camp stove0", 13))
    assert shop.texts("ann") == ["Into camping"]
    shop.forget("u0")
    assert "camping" in names_of_tastes(shop)


def test_concepts_are_learned_while_the_model_is_down(tmp_path):
    def down(call):
        raise LmUnavailableError("down")

    lm, backend, _ = scripted(tmp_path, down)
    assert names_of_tastes(open_shop(lm)) == set(THINGS)
    assert backend.asked("concepts")


def test_long_names_are_cut_so_that_a_round_fits_in_one_message(monkeypatch):
    shared = open_shop().view.shared
    monkeypatch.setattr("tidemem.operators.concepts.rounds._NAMES_BYTES", 40)
    names = learn_round(shared.concepts.row, sample_of(shared), 0).names
    assert 0 < len("".join(names).encode()) <= 40 < len("".join(shared.concepts.row.names))

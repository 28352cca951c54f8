import dataclasses

import numpy as np
import pytest
from builders import DAY, FEATURES, START, Driver, event, shelf, tasteful_log

from tidemem.operators.ranking.features import feature_names, features
from tidemem.operators.ranking.learn import learn, ranker
from tidemem.operators.ranking.negatives import with_negatives
from tidemem.operators.ranking.network import Network
from tidemem.operators.ranking.rank import top_k
from tidemem.operators.retrieval.communities import popular_in
from tidemem.operators.retrieval.gather import candidates, gather
from tidemem.operators.retrieval.history import history_of
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import Example
from tidemem.schemas.methods import PARTS, method_named
from tidemem.schemas.rules import Rules
from tidemem.schemas.settings import Settings
from tidemem.streams.stage import Topic


def context_of(pipeline, user, rules=None, parts=PARTS):
    history = history_of(pipeline.view, user, START + 20.0 * DAY)
    return gather(history, pipeline.view, rules or Settings().rules, frozenset(parts))


def features_by_item(pipeline, user, rules=None, parts=PARTS):
    view, context = pipeline.view, context_of(pipeline, user, rules, parts)
    rows = features(context, np.arange(len(view.catalogue), dtype=np.int32), view)
    named = (dict(zip(feature_names(context.parts), row, strict=True)) for row in rows)
    return dict(zip(view.catalogue.numbers.ids, named, strict=True))


def test_the_gradient_is_the_slope_of_the_weighted_softmax_loss():
    rng = np.random.default_rng(0)
    size = len(Network.untrained(np.zeros(5, np.float32), 8, 0).parameters)
    network = Network(rng.normal(0, 0.5, size), rng.normal(size=5), 8)
    lists, stands_for = rng.normal(size=(3, 4, 5)), np.array([[1.0, 2, 30, 0]] * 3)

    def loss(nudge):
        nudged = Network(network.parameters + nudge, network._center, 8)
        odds = np.exp(nudged.scores(lists.reshape(-1, 5))).reshape(3, 4) * stands_for
        return -np.log(odds[:, 0] / odds.sum(axis=1)).mean()

    slopes = [(loss(nudge) - loss(-nudge)) / 2e-6 for nudge in 1e-6 * np.eye(size)]
    assert network.gradient(lists, stands_for) == pytest.approx(slopes, abs=1e-6)


def test_the_ranker_learns_a_signal_that_its_prior_ignores():
    rng, column = np.random.default_rng(0), FEATURES.index("same_brand")
    lists = rng.random((2200, 8, len(FEATURES))).astype(np.float32)
    lists[:, 0, column] += 1
    ones = np.ones(8, "<f4").tobytes()
    examples = [Example(n, rows.astype("<f2").tobytes(), ones) for n, rows in enumerate(lists)]

    def accuracy(weights):
        network = ranker(weights, Settings())
        return np.mean([network.scores(rows).argmax() == 0 for rows in lists[2000:]])

    assert accuracy(None) < 0.25
    assert accuracy(learn(None, examples[:2000], Settings())) > 0.9


def test_only_neighbours_that_survive_pruning_feed_the_pruned_features():
    pipeline = Driver(shelf())
    pipeline.send(*(event(user, "tea0", 0) for user in ("ann", "near", "far")))
    pipeline.send(event("ann", "tea1", 1), event("near", "tea1", 1))
    pipeline.send(event("near", "bike0", 2), event("far", "yoga0", 2))
    found = features_by_item(pipeline, "ann", Rules("one", (), k=1, min_users=1, min_items=0))
    assert found["bike0"]["pruned_users"] > found["yoga0"]["pruned_users"] == 0
    assert found["yoga0"]["similar_users"] > 0


def test_linked_notes_reach_an_item_that_no_shared_item_leads_to():
    pipeline = Driver(shelf())
    pipeline.send(event("bob", "tea0", 0), event("bob", "tent0", 1))
    pipeline.send(event("ann", "tea1", 2))
    found = features_by_item(pipeline, "ann")
    assert found["tent0"]["co_all"] == 0
    for name in ("linked_users", "linked_audiences", "via_similar_items"):
        assert found["tent0"][name] > found["tent1"][name] == 0
    assert found["tea2"]["linked_items"] > 0


def test_a_rare_word_leads_to_an_item_and_counts_for_more_than_a_common_one():
    titles = {"had": "zephyr soap", "rare": "zephyr oil", "common": "oil soap", "none": "oil brush"}
    titles |= {f"other{n}": f"soap no{n}" for n in range(20)}
    pipeline = Driver([{"item_id": id_, "title": title} for id_, title in titles.items()])
    pipeline.send(event("ann", "had", 0))
    found = features_by_item(pipeline, "ann")
    for name in ("keywords_rare", "keywords_best", "keywords_recent", "keywords_interest"):
        assert found["rare"][name] > found["common"][name] > found["none"][name] == 0
    assert found["had"]["keywords_best"] == pytest.approx(2)

    pipeline.publish(Topic.ITEMS, {"item_id": "rare", "title": "plain brush"})
    assert features_by_item(pipeline, "ann")["rare"]["keywords_best"] == 0


def test_a_community_offers_an_item_that_no_walk_reaches():
    """Two towns, each a chain of shops, with the walks too short to reach the far end."""
    pipeline = Driver()
    for town in ("north", "south"):
        steps = ((f"{town}-{n}", f"{town}{n + step}") for n in range(5) for step in (0, 1))
        pipeline.send(*(event(user, item, -400) for user, item in steps))
    pipeline.send(event("ann", "north0", -400))
    found = features_by_item(pipeline, "ann")
    assert found["north5"]["co_all"] == found["north5"]["two_hops"] == 0
    assert found["north5"]["community_mean"] > found["south5"]["community_mean"]

    pipeline.send(*(event(f"south-{n}", f"south-hit{m}", 19) for n in range(5) for m in range(2)))
    pipeline.send(event("north-0", "north-near", 19))
    context, numbers = context_of(pipeline, "ann"), pipeline.view.catalogue.numbers
    best = popular_in(context.community, context.history.now, pipeline.view, context.barred, 1)
    assert [numbers.ids[item] for item in best] == ["north-near"]
    assert candidates(context, pipeline.view)[best].all()


@pytest.mark.parametrize("part", PARTS)
def test_leaving_a_part_out_takes_its_features_and_changes_no_other(part):
    pipeline = Driver(shelf())
    pipeline.send(*tasteful_log(12))
    whole = features_by_item(pipeline, "u0")["tea7"]
    less = features_by_item(pipeline, "u0", parts=set(PARTS) - {part})["tea7"]
    assert less.keys() < whole.keys()
    changed = {name for name in less if less[name] != whole[name]}
    assert changed == ({"keywords_interest"} if part == "notes" else set())


def test_a_ranker_goes_on_with_the_parts_that_it_began_with():
    pipeline = Driver(shelf(), method=method_named("tidemem:no-memory"))
    pipeline.send_daily(tasteful_log(6))
    before = pipeline.view.weights
    assert not [name for name in before.features if name.startswith(("interest", "community"))]

    pipeline.runtime.worker = dataclasses.replace(pipeline.worker, settings=Settings())
    pipeline.send(event("u0", "yoga0", 30))
    assert pipeline.view.weights.features == before.features
    assert pipeline.view.weights.examples == before.examples + 1
    assert pipeline.ask("u0").items


def test_an_example_of_other_features_is_not_learned():
    ones = np.ones(3, "<f4").tobytes()
    assert learn(None, [Example(1, np.ones((3, 47), "<f2").tobytes(), ones)], Settings()) is None


def test_negatives_are_distinct_drawn_evenly_and_stand_for_their_groups():
    hashes = np.array([stable_hash(n) for n in range(20)], np.uint64)
    retrieved, barred = np.arange(20) < 9, np.arange(20) >= 17
    times = np.zeros(20)
    for seed in range(2000):
        lot = np.uint64(stable_hash(seed))
        items, stands_for = with_negatives(0, retrieved, barred, hashes, lot, (4, 2))
        assert len(set(items.tolist())) == 7
        times[items] += stands_for
    assert times[:17] == pytest.approx([2000] * 17, rel=0.15)
    assert not times[17:].any()
    items, _ = with_negatives(12, retrieved, barred, hashes, np.uint64(0), (47, 16))
    assert sorted(items.tolist()) == list(range(17))


def test_a_reason_names_no_other_user_and_cites_real_notes():
    pipeline = Driver(shelf())
    pipeline.send_daily([row | {"user_id": "secret-" + row["user_id"]} for row in tasteful_log(12)])
    items = pipeline.ask("secret-u0").items
    cited = [note for item in items for note in item.notes]
    assert "secret" not in repr(items)
    assert any("tea" in item.reason for item in items)
    assert cited
    assert all(pipeline.view.memory.notes[note.id].version == note.version for note in cited)


def test_ties_fall_by_hash_and_never_by_position():
    hashes = np.array([stable_hash(n) for n in range(10)], np.uint64)
    firsts = [top_k(np.zeros(10), hashes, stable_hash("salt", n), 1)[0] for n in range(2000)]
    assert np.bincount(firsts) == pytest.approx([200] * 10, abs=50)
    assert (9 - top_k(np.zeros(10), hashes[::-1], 5, 4) == top_k(np.zeros(10), hashes, 5, 4)).all()

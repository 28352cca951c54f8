import numpy as np
import pytest
from builders import DAY, START, Driver, event, shelf, tasteful_log

from tidemem.operators.features import FEATURES, features
from tidemem.operators.gather import gather
from tidemem.operators.history import history_of
from tidemem.operators.learn import learn, ranker
from tidemem.operators.network import Network
from tidemem.operators.rank import top_k
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import Example
from tidemem.schemas.rules import Rules
from tidemem.schemas.settings import Settings


def features_by_item(pipeline, user, rules=None):
    view = pipeline.view
    context = gather(history_of(view, user, START + 20.0 * DAY), view, rules or Settings().rules)
    rows = features(context, np.arange(len(view.catalogue), dtype=np.int32), view)
    named = (dict(zip(FEATURES, row, strict=True)) for row in rows)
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

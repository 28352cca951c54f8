import numpy as np
import pytest
from builders import DAY, FEATURES, START, Driver, event, shelf, tasteful_log
from msgspec.structs import replace

from tidemem.operators.likeness import Blends
from tidemem.operators.ranking import columns, scoring
from tidemem.operators.ranking.examples import examples_of
from tidemem.operators.ranking.features import _measure_cheap, _measure_rest, _rooms, features
from tidemem.operators.ranking.learn import learn, ranker
from tidemem.operators.ranking.network import Network
from tidemem.operators.ranking.pool import top_k
from tidemem.operators.ranking.rank import rank
from tidemem.operators.retrieval.candidates import retrieve
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import FEATURE_STEPS, Example, Query
from tidemem.schemas.methods import PARTS, Method
from tidemem.schemas.rules import Rules
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Event
from tidemem.streams.stage import Topic

ALL_PARTS = Method(reads=tuple(PARTS))


def features_by_item(pipeline, user, parts=PARTS):
    view, ids = pipeline.view, pipeline.view.catalogue.numbers.ids
    settings = replace(pipeline.settings, method=Method(reads=tuple(parts)))
    found = rank([Query("r", user, START + 20.0 * DAY, len(ids), tuple(ids))], view, settings, {})
    return {
        ids[item]: dict(zip(FEATURES, row, strict=True))
        for item, row in zip(found.lists.items, found.features, strict=True)
    }


def test_each_step_measures_only_its_own_columns():
    pipeline = Driver(shelf())
    pipeline.send_daily(tasteful_log())
    found = rank([Query("r", "u0", None, 20)], pipeline.view, pipeline.settings, {})
    known = (found.lists, found.shared, found.reads, *_rooms())
    retrieved = retrieve(found.contexts, found.shared, found.reads)
    cheap, costly = np.empty((2, len(found.lists.items), columns.COLUMNS), np.float32)
    _measure_cheap(cheap, found.contexts, *known)
    _measure_rest(costly, found.contexts, retrieved, *known, Blends.of(pipeline.encoder.dimension))

    def filled(rows):  # a measure of nothing is left as 1, of which the logarithm is taken
        return np.flatnonzero((rows != 1).any(axis=0))

    assert filled(cheap).max() < columns.CHEAP_COLUMNS <= filled(costly).min()


def examples_from(lists):
    ones, steps = np.ones(lists.shape[1], "<f4").tobytes(), (lists * FEATURE_STEPS).astype("<i2")
    return [Example(n, rows.tobytes(), ones, columns.LAYOUT) for n, rows in enumerate(steps)]


def accuracy(weights, lists):
    network = ranker(weights, Settings()).of_returning
    return np.mean([network.scores(rows).argmax() == 0 for rows in lists])


def trained_on(lists):
    weights, examples = None, examples_from(lists)
    for first in range(0, len(examples), 100):
        weights = learn(weights, examples[first : first + 100], Settings())
    return weights


def test_the_gradient_is_the_slope_of_the_weighted_softmax_loss():
    rng = np.random.default_rng(0)
    network = random_network(rng)
    size = len(network.parameters)
    lists, stands_for = rng.normal(size=(3, 4, 5)), np.array([[1.0, 2, 30, 0]] * 3)
    strengths = np.array([1, 0.3, 1])

    def loss(nudge):
        nudged = Network(network.parameters + nudge, 5, 8)
        odds = np.exp(nudged.scores(lists.reshape(-1, 5))).reshape(3, 4) * stands_for
        return -(strengths * np.log(odds[:, 0] / odds.sum(axis=1))).mean()

    slopes = [(loss(nudge) - loss(-nudge)) / 2e-6 for nudge in 1e-6 * np.eye(size)]
    assert network.gradient(lists, stands_for, strengths) == pytest.approx(slopes, abs=1e-6)


def random_network(rng):
    size = len(Network.untrained(np.zeros(5, np.float32), 8, 0).parameters)
    return Network(rng.normal(0, 0.5, size), 5, 8)


def test_the_slopes_are_those_of_the_score():
    rng = np.random.default_rng(0)
    network, rows = random_network(rng), rng.normal(size=(6, 5))
    steps = [network.scores(rows + d) - network.scores(rows - d) for d in 1e-6 * np.eye(5)]
    assert network.slopes(rows) == pytest.approx(np.transpose(steps) / 2e-6, abs=1e-6)


def test_the_first_step_scores_as_the_whole_network_would_with_the_rest_at_their_means():
    rng = np.random.default_rng(0)
    network, rows, center = random_network(rng), rng.normal(size=(6, 5)), rng.normal(size=5)
    rows[:, 3:] = center[3:]
    gaps = network.scores(rows) - network.reading_only(3, center).scores(rows[:, :3])
    assert gaps == pytest.approx([gaps[0]] * 6)


@pytest.mark.parametrize(("signal", "is_cheap"), [("co_next", True), ("same_brand", False)])
def test_the_first_steps_error_is_large_where_the_second_steps_features_decide(signal, is_cheap):
    lists = np.random.default_rng(0).random((2000, 8, len(FEATURES))).astype(np.float32) / 10
    lists[..., FEATURES.index(signal)] *= 10
    lists[:, 0, FEATURES.index(signal)] += 0.5
    lists[..., FEATURES.index("own_share")] = 0
    error = ranker(trained_on(lists), Settings()).first_step_error
    assert error < 0.3 if is_cheap else error > 0.6


def test_the_shortlist_widens_with_the_first_steps_error_and_loses_none_of_the_top(monkeypatch):
    pipeline = Driver(shelf([f"topic{n}x" for n in range(60)]))
    for day in range(12):
        picks = range(100 * day, 100 * day + 100)
        pipeline.send(*(event(f"u{n % 150}", f"topic{n % 47}x{n % 8}", n / 99) for n in picks))
    learned, measured = pipeline.view.weights, []

    def counted(cheap, *rest):
        measured.append(len(cheap))
        return features(cheap, *rest)

    def first_tens(error):
        pipeline.view.weights = replace(learned, first_step_error=error)
        queries = [Query("r", f"u{n}", None, 10, is_scored=True) for n in range(20)]
        return rank(queries, pipeline.view, pipeline.settings, {}).lists.items.tolist()

    monkeypatch.setattr(scoring, "features", counted)
    _, usual, in_full = map(first_tens, (1e-6, learned.first_step_error, 0.0))
    assert usual == in_full
    assert 20 * scoring.LEAST_SHORTLIST <= measured[0] <= measured[1] < measured[2]


def test_the_ranker_learns_a_signal_that_its_prior_ignores():
    rng, column = np.random.default_rng(0), FEATURES.index("same_brand")
    lists = rng.random((2200, 8, len(FEATURES))).astype(np.float32)
    lists[:, 0, column] += 1
    lists[..., columns.FIXED != 0] = 0
    assert accuracy(None, lists[2000:]) < 0.25
    assert accuracy(trained_on(lists[:2000]), lists[2000:]) > 0.9


def test_weights_load_by_name_and_a_feature_that_they_lack_begins_at_zero():
    settings, new = Settings(), FEATURES.index("same_brand")
    lists = np.random.default_rng(0).random((1200, 8, len(FEATURES))).astype(np.float32)
    lists[:, 0, FEATURES.index("idle")] += 1
    lists[..., new] = 0
    examples = examples_from(lists)
    now = learn(learn(None, examples[:600], settings), examples[600:1100], settings)
    kept = [at for at in reversed(range(len(FEATURES))) if at != new]

    def as_stored(field):
        values = np.frombuffer(getattr(now, field), "<f4")
        linear, first, rest = np.split(values, [len(FEATURES), len(FEATURES) * (1 + now.hidden)])
        first = first.reshape(len(FEATURES), -1)[kept].ravel()
        return np.concatenate((linear[kept], first, rest)).tobytes()

    fields = ("center", "typical", "serving", "training", "momentum", "variance")
    names = tuple(FEATURES[at] for at in kept)
    stored = replace(now, features=names, **{field: as_stored(field) for field in fields})

    def scores(weights, rows=lists[0]):
        return ranker(weights, settings).of_returning.scores(rows)

    branded = lists[0] + np.eye(len(FEATURES), dtype=np.float32)[new]
    assert scores(stored, branded) == pytest.approx(scores(now), abs=1e-4)
    assert scores(now) != pytest.approx(scores(None), abs=0.1)
    later, expected = (learn(weights, examples[1100:], settings) for weights in (stored, now))
    assert scores(later) == pytest.approx(scores(expected), abs=1e-4)


def test_a_ranker_that_has_learned_only_noise_ranks_by_its_prior():
    lists = np.random.default_rng(0).random((400, 8, len(FEATURES))).astype(np.float32)
    scores = ranker(trained_on(lists), Settings()).of_returning.scores(lists[0])
    assert scores == pytest.approx(lists[0] @ (columns.PRIOR + columns.FIXED), abs=0.1)


def test_only_neighbours_that_survive_pruning_feed_the_pruned_features():
    pipeline = Driver(shelf(), rules=Rules("one", (), k=1, min_users=1, min_items=0))
    pipeline.send(event("near", "tea0", 0), event("far", "tea0", 0), event("near", "tea1", 1))
    pipeline.send(event("near", "bike0", 2), event("far", "yoga0", 2))
    pipeline.send(event("ann", "tea1", 3), event("ann", "tea0", 4))
    found = features_by_item(pipeline, "ann")
    assert found["bike0"]["pruned_users"] > found["yoga0"]["pruned_users"] == 0
    assert found["yoga0"]["co_all"] > 0


def linked_shop():
    """People who have tea have tents, and enough of them for a round of learning."""
    pipeline = Driver(shelf(), recommend_after_events=False)
    log = tasteful_log(users=36, days=1)
    pipeline.send(*log, *(event(f"u{6 * n}", f"tent{m}", 1) for n in range(6) for m in range(4)))
    return pipeline


def test_linked_notes_reach_an_item_that_no_shared_item_leads_to():
    pipeline = linked_shop()
    pipeline.send(event("ann", "tea1", 2), event("ann", "tea2", 2))
    pipeline.publish(Topic.ITEMS, *shelf(["tent", "yoga"], each=12)[11::12])
    found = features_by_item(pipeline, "ann")
    assert found["tent11"]["co_all"] == 0
    assert found["tent11"]["notes_linked"] > found["yoga11"]["notes_linked"] == 0
    assert found["tent11"]["learned_recent"] > found["yoga11"]["learned_recent"]


def test_a_rare_word_leads_to_an_item_and_counts_for_more_than_a_common_one():
    titles = {"had": "zephyr soap", "rare": "zephyr oil", "common": "oil soap", "none": "oil brush"}
    titles |= {f"other{n}": f"soap no{n}" for n in range(20)}
    pipeline = Driver([{"item_id": id_, "title": title} for id_, title in titles.items()])
    pipeline.send(event("ann", "had", 0))
    found = features_by_item(pipeline, "ann")
    for name in ("keywords_best", "keywords_best_recent", "keywords_recent"):
        assert found["rare"][name] > found["common"][name] > found["none"][name] == 0

    pipeline.publish(Topic.ITEMS, {"item_id": "rare", "title": "plain brush"})
    assert features_by_item(pipeline, "ann")["rare"]["keywords_best"] == 0


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("notes", "notes"),
        ("keywords", "keywords"),
        ("links", "links"),
        ("communities", "community"),
    ],
)
def test_leaving_a_part_out_takes_its_features_and_changes_no_other(part, cause):
    pipeline = linked_shop()
    reads = set(Method().reads)
    whole, less = (features_by_item(pipeline, "u0", p)["tea7"] for p in (reads, reads - {part}))
    own = {name for name, f in zip(FEATURES, columns.FEATURES, strict=True) if f.cause == cause}
    changed = {name for name in less if less[name] != whole[name]}
    assert set() < changed <= own | {"notes_linked"}  # which takes both notes and links
    assert not any(less[name] for name in own)


def test_an_example_of_other_features_is_not_learned():
    (example,) = examples_from(np.ones((1, 3, len(FEATURES))))
    assert learn(None, [example], Settings()).examples == 1
    assert learn(None, [replace(example, layout=0)], Settings()) is None


def test_an_examples_rows_stand_for_every_item_that_could_have_been_offered():
    pipeline = Driver(shelf([f"topic{n}x" for n in range(60)]))
    pipeline.send(*(event(f"u{n % 50}", f"topic{n % 37}x{n % 8}", n / 99) for n in range(300)))
    events = [Event(f"u{n}", "e", f"topic{n}x0", START + 9 * DAY, None, 0) for n in range(37)]
    visits = {e.user_id: [e] for e in events}
    examples = examples_of(events, visits, pipeline.view, pipeline.settings)
    assert len(examples) > 10
    for example in examples:
        importances = np.frombuffer(example.importances, "<f4")
        assert (importances[0], len(importances)) == (1, 1 + 47 + 16)
        assert importances.sum() == pytest.approx(60 * 8 - 6)


def test_an_example_draws_half_from_a_regulars_own_items_and_knows_a_habit_from_an_old_one():
    pipeline = Driver(shelf([f"topic{n}x" for n in range(60)]))
    pipeline.send(*(event(f"u{n % 50}", f"topic{n % 60}x{n % 7}", n / 99) for n in range(420)))
    pipeline.send(*(event("ann", "topic0x7", n / 9) for n in range(9)))
    pipeline.send(*(event("ann", f"topic{1 + n % 40}x7", 1 + n / 99) for n in range(320)))
    chosen = Event("ann", "e", "topic0x7", START + 9 * DAY, None, 0)
    (example,) = examples_of([chosen], {"ann": [chosen]}, pipeline.view, pipeline.settings)
    rows = np.frombuffer(example.features, "<i2").reshape(-1, len(FEATURES))
    old, *lately = rows[is_own := rows[:, FEATURES.index("had")] > 0]
    assert len(lately) == 23
    assert np.frombuffer(example.importances, "<f4")[is_own].sum() == pytest.approx(41)
    count, habit = FEATURES.index("had_again"), FEATURES.index("habit")
    assert all(row[count] < old[count] and row[habit] > old[habit] for row in lately)


def test_a_reason_names_no_other_user_and_cites_real_notes():
    pipeline = Driver(shelf())
    pipeline.send_daily([row | {"user_id": "secret-" + row["user_id"]} for row in tasteful_log(12)])
    items = pipeline.ask("secret-u0").items
    cited = [note for item in items for note in item.notes]
    assert "secret" not in repr(items)
    assert any("tea" in item.reason for item in items)
    assert cited
    own = {(note.id, note.version) for note in pipeline.notes("secret-u0")}
    assert {(note.id, note.version) for note in cited} <= own


def test_ties_fall_by_hash_and_never_by_position():
    hashes = np.array([stable_hash(n) for n in range(10)], np.uint64)
    firsts = [top_k(np.zeros(10), hashes, stable_hash("salt", n), 1)[0] for n in range(2000)]
    assert np.bincount(firsts) == pytest.approx([200] * 10, abs=50)
    assert (9 - top_k(np.zeros(10), hashes[::-1], 5, 4) == top_k(np.zeros(10), hashes, 5, 4)).all()

import pytest
from builders import DAY, START, event, replay_rows, shelf, tasteful_log
from msgspec.structs import asdict
from scripted_lm import scripted_model
from shadows import follow, one_by_one, shadow_of

from tidemem.inference.models import Models
from tidemem.operators.notes.derived import notes_of_user
from tidemem.replay.evaluation.live import feed as shadow_feed
from tidemem.replay.evaluation.live.harness import systems_named
from tidemem.replay.evaluation.live.scores import RollingMetrics, ScoredEvent
from tidemem.replay.evaluation.options import SYSTEMS
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Table

LOG = sorted(tasteful_log(users=12, days=4), key=lambda row: row["timestamp"])


def ranks(shadow):
    return [row.ranks for row in shadow.rolling.window]


def unscored(shadow):
    return {cause: count for cause, count in asdict(shadow.counts.unscored).items() if count}


def test_on_demand_it_ranks_a_backlog_of_three_partitions_as_a_replay_does(tmp_path):
    items = shelf(each=8)  # the log has two more of each topic, which nothing describes
    replayed = replay_rows(tmp_path, LOG, items, score_from=START + DAY).outcome
    shadow = shadow_of(SYSTEMS, on_demand=True)
    follow(shadow, [LOG[0::3], LOG[1::3], LOG[2::3]], items=items, score_from=START + DAY)
    expected = zip(*replayed.ranks.values(), strict=True)
    assert ranks(shadow) == [tuple(r if r and r <= 10 else None for r in row) for row in expected]
    assert shadow.counts.scored > 30
    assert shadow.counts.unknown_targets == replayed.unknown_targets > 0


@pytest.mark.parametrize("on_demand", [False, True])
@pytest.mark.parametrize("together", [False, True])
def test_no_system_can_recommend_an_item_that_only_the_scored_event_tells_of(on_demand, together):
    """The catalogue is under ten items, so whatever a system had seen would be in its list."""
    log = [event(f"u{n}", "tea0", 0) for n in range(3)]
    log += [event(f"u{n % 3}", f"new{n}", 1 + n / 8) for n in range(6)]
    rounds = [[log]] if together else one_by_one(*log)
    shadow = follow(shadow_of(SYSTEMS, on_demand=on_demand), *rounds, items=shelf(["tea"], 2))
    assert ranks(shadow) == [(None,) * 6] * 6
    assert shadow.rolling.scores().systems["tidemem"]["hr@10"] == 0


@pytest.mark.parametrize("on_demand", [False, True])
def test_every_recommendation_is_made_before_its_event_is_learned(on_demand):
    """A system never recommends what the user has had, so one that had seen the event misses."""
    log = [event("ann", f"tea{n}", n / 3) for n in range(6)]
    shadow = follow(shadow_of(SYSTEMS, on_demand=on_demand), [log], items=shelf(["tea"], 6))
    assert [all(row) for row in ranks(shadow)] == [True] * 5


@pytest.mark.parametrize(("on_demand", "rank"), [(False, None), (True, 1)])
def test_the_last_recommendation_knows_nothing_of_what_happened_since(on_demand, rank):
    log = [event("ann", "tea0", 0), event("bob", "craze", 1), event("ann", "craze", 2)]
    shadow = follow(shadow_of(["popularity"], on_demand=on_demand), *one_by_one(*log))
    assert ranks(shadow) == [(rank,)]
    assert shadow.counts.on_demand == on_demand


def test_events_of_one_moment_meet_the_same_recommendation_however_they_arrive():
    log = [event("ann", "tea0", 0), *(event("ann", item, 1) for item in ("bike0", "tea1", "bike1"))]
    apart, together = (
        sorted(ranks(follow(shadow_of(["tidemem", "recent"]), *rounds)), key=str)
        for rounds in (one_by_one(*log), [[log]])
    )
    assert apart == together
    assert len(apart) == 3


def test_each_record_is_counted_once_under_its_cause():
    records = [
        *(event("ann", "tea0", 1), event("ann", "tea1", 1)),  # no history
        *(event("ann", "tea2", 3, event_id="e"), event("ann", "tea3", 5)),  # scored
        *(event("ann", "tea2", 3, event_id="e"), event("ann", "bike0", 9, event_id="e")),
        event("ann", "tea0", 6),  # a repeat
        event("ann", "bike1", 2),  # every recommendation still held has seen later events
        *(b"not json", {"user_id": "ann", "timestamp": 1}),
    ]
    shadow = follow(shadow_of(), *one_by_one(*records))
    counts = shadow.counts
    assert (counts.events, counts.scored, counts.duplicates, counts.rejected) == (6, 2, 2, 2)
    assert unscored(shadow) == {"no_history": 2, "repeat": 1, "late": 1}
    assert counts.last_rejection.endswith("item_id is missing")
    assert len(shadow.harness.pipelines["tidemem"].runtime.view().events) == 6


def test_a_late_event_takes_its_place_in_time_for_a_baseline_too():
    log = [event("ann", "tea0", 2), event("ann", "bike0", 1), event("ann", "tea1", 3)]
    ((rank,),) = ranks(follow(shadow_of(["recent"]), *one_by_one(*log)))
    assert rank <= 3


def test_by_default_the_backlog_is_history_and_its_users_are_asked_for_on_demand():
    later = [event("ann", "tea1", 1), event("ann", "tea2", 2)]
    shadow = follow(shadow_of(), [[event("ann", "tea0", 0)]], *one_by_one(*later), score_from=None)
    assert (unscored(shadow), shadow.counts.scored) == ({"history": 1}, 2)
    assert shadow.counts.on_demand == 1


def test_a_stray_timestamp_holds_no_partition_back(monkeypatch):
    monkeypatch.setattr(shadow_feed, "_LOOKAHEAD", 3)
    log = [event("ann", f"item{day}", day) for day in range(20)]
    shadow = follow(
        shadow_of(["popularity"]), [[event("bob", "x", 99), *log[::2]], log[1::2]], at_once=1
    )
    assert [row.timestamp for row in shadow.rolling.window] == [row["timestamp"] for row in log[1:]]


def test_an_item_withdrawn_in_the_backlog_counts_until_its_end():
    items = [*shelf(["tea"], 3), {**shelf(["tea"], 2)[1], "available": False}]
    rounds = ([[event(user, "tea0", 0), event(user, "tea1", 1)]] for user in ("ann", "bob"))
    before, after = ranks(follow(shadow_of(), *rounds, items=items))
    assert (all(before), after) == (True, (None, None))


def test_a_price_for_an_unknown_item_adds_no_candidate():
    prices = [{"item_id": id_, "partial": True, "price": 3} for id_ in ("tea0", "stray")]
    shadow = follow(shadow_of(), [[]], items=[*shelf(["tea"], 2), *prices])
    for catalogue in (
        shadow.harness.past.catalogue,
        shadow.harness.pipelines["tidemem"].runtime.view().catalogue,
    ):
        assert (sorted(catalogue.rows), catalogue.item("tea0").price) == (["tea0", "tea1"], 3)


def test_it_stops_at_the_count_and_keeps_only_the_window():
    shadow = follow(shadow_of(["popularity"], window=5, most=12), [LOG])
    assert (shadow.counts.scored, len(shadow.rolling.window)) == (12, 5)
    assert shadow.counts.events == 12 + sum(unscored(shadow).values())


def test_the_window_rolls_while_the_overall_figure_keeps_every_miss():
    board = RollingMetrics(["a"], 2)
    assert board.scores().systems["a"]["hr@10"] is None
    board.add([ScoredEvent(f"u{n}", n, (rank,)) for n, rank in enumerate([None, None, 1, 3])])
    found = board.scores().systems["a"]
    assert (found["hr@10"], found["ndcg@10"], found["ci95"]["ndcg@10"]) == (
        1,
        0.75,
        pytest.approx([0, 1], abs=0.01),
    )
    assert found["overall"] == {"hr@10": 0.5, "ndcg@10": 0.375}


def test_nothing_piles_up_in_a_runtime():
    shadow = follow(shadow_of(), [LOG])
    assert not any(shadow.harness.pipelines["tidemem"].runtime._queues.values())


def test_a_saved_memory_is_history_and_its_events_are_not_scored_again(tmp_path):
    view = replay_rows(tmp_path, LOG, shelf(), systems=("tidemem",), score_from=2e9).view
    shadow = shadow_of(["tidemem", "recent"])
    shadow.restore(row for table in Table for row in view.rows(table))
    had = {row["item_id"] for row in LOG if row["user_id"] == "u0"}
    new = next(f"tea{n}" for n in range(8) if f"tea{n}" not in had)
    follow(shadow, [[*LOG, event("u0", new, 9)]], items=[])
    assert (shadow.counts.events, shadow.counts.duplicates) == (1, len(LOG))
    assert [all(row) for row in ranks(shadow)] == [True]


def test_a_saved_memorys_refund_is_no_choice_to_a_baseline(tmp_path):
    log = [event("ann", "tea0", 0), event("ann", "tea1", 1, kind="refund")]
    view = replay_rows(tmp_path, log, shelf(["tea"], 2), systems=("tidemem",)).view
    shadow = shadow_of(["popularity"])
    shadow.restore(row for table in Table for row in view.rows(table))
    assert shadow.harness.past.items_had("ann") == ["tea0"]


def test_a_model_is_spent_only_once_scoring_has_begun_and_a_failed_ranking_misses(tmp_path):
    model = scripted_model(tmp_path, lambda call: "nonsense")
    shadow = shadow_of(["memrec", "recent"], options={"models": Models(model)})
    follow(shadow, [[event("ann", "tea0", 0)]], score_from=None)
    assert not model.backend.calls
    follow(shadow, [[event("ann", "tea1", 1)]], items=[])
    assert [(first, bool(second)) for first, second in ranks(shadow)] == [(None, True)]
    assert shadow.harness.pipelines["memrec"].failed_rankings == 2


def test_named_settings_run_beside_the_usual_systems(tmp_path):
    (tmp_path / "few.toml").write_text("k = 10\n[[rules]]\nadd = 1")
    (file := tmp_path / "settings.toml").write_text(
        """
        [one-note]
        rules = "few.toml"
        memory.interests_per_user = 1
        ranker.learning_rate = 1
        method.shortlist = 5
        """
    )
    systems = systems_named(None, file, Settings())
    assert list(systems) == [*SYSTEMS, "one-note"]
    own = systems["one-note"]
    assert (own.rules.k, own.ranker.learning_rate, own.method.shortlist) == (10, 1, 5)
    had = enumerate(["tea0", "tea1", "bike0", "bike1"])
    log = [event("ann", item, day) for day, item in had]
    pipelines = follow(shadow_of(["tidemem", "one-note"], file), [log]).harness.pipelines.values()
    notes = (notes_of_user("ann", each.runtime.view(), each.settings) for each in pipelines)
    assert [sum(bool(note.concept) for note in own) for own in notes] == [2, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no settings"),
        ("[a", "not valid TOML"),
        ("a = 1", "unknown field `a`"),
        ("[star]", "built-in"),
        ('["a b"]', "a name is"),
        ("[a]\nmemmory.x = 1", "unknown field `memmory`"),
        ("[a]\nmemory.half_life = 1", "no key 'half_life'"),
        ("[a]\nmemory.half_life_days = 0", "must be from"),
        ("[a]\nranker.learning_rate = nan", "must be from"),
        ("[a]\nranker.hidden = 'x'", "Expected `int`"),
        ("[a]\nmethod.hops = 9", "<= 4"),
        ("[a]\npreset = 'x'", "no method 'x'"),
        ("[a]\nrules = 'x'", "cannot read the rules"),
    ],
)
def test_a_wrong_settings_file_is_refused_with_its_cause(tmp_path, text, cause):
    (file := tmp_path / "settings.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        systems_named(None, file, Settings())

"""A drift experiment's figures, on simulated users whose true hit rates are known."""

import numpy as np
import pytest

from tidemem.replay.drift.estimates import Share, contrast, mean, ratio_reach
from tidemem.replay.drift.recovery import drop_of, drop_steps, recovery_of
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.schemas.estimates import Estimate


def group(random, pairs, rate):
    """Hits and events by pair and user. Some users are busier, and some pairs easier."""
    events = random.geometric(0.6, (pairs, 2))
    own = random.beta(4 * rate, 4 * (1 - rate), (pairs, 1))
    return random.binomial(events, own) * 1.0, events * 1.0


def experiments(count, pairs, rates):
    random = np.random.default_rng(0)
    return [
        contrast(*(Share.of(*group(random, *own)) for own in zip(pairs, rates, strict=True)))
        for _ in range(count)
    ]


def coverage(estimates, truth):
    shown = [found.ci95 for found in estimates if found.value is not None]
    assert len(shown) > len(estimates) / 3
    return np.mean([low <= truth <= high for low, high in shown])


@pytest.mark.parametrize("pairs", [(50, 50), (150, 50)])
def test_the_drop_is_zero_on_average_when_nothing_changes(pairs):
    """With so few hits that about half are withheld, where a bias would be at its worst."""
    drops = [drop_of(found.ratio) for found in experiments(1500, pairs, (0.09, 0.09))]
    assert abs(np.mean([drop.value for drop in drops if drop.value is not None])) < 0.04
    assert coverage(drops, 0) >= 0.95


@pytest.mark.parametrize(("pairs", "rates"), [(12, (0.02, 0.9)), (60, (0.01, 0.2))])
def test_intervals_hold_for_small_counts(pairs, rates):
    found, (changed, control) = experiments(300, (pairs, pairs), rates), rates
    truths = {"changed": changed, "control": control}
    truths |= {"difference": changed - control, "ratio": changed / control}
    for name, truth in truths.items():
        assert coverage([getattr(each, name) for each in found], truth) >= 0.95, name


def test_a_large_groups_interval_is_no_wider_than_it_must_be():
    found = [each.changed for each in experiments(300, (500, 10), (0.1, 0.1))]
    assert 0.92 < coverage(found, 0.1) < 0.98


@pytest.mark.parametrize("pairs", [40, 300])
def test_the_difference_of_two_costs_is_covered_and_surer_than_either(pairs):
    """Both systems find the same events easy. One loses a half of its hits, and one 0.3."""
    random, changed, found = np.random.default_rng(0), np.arange(2 * pairs) < pairs, []
    for _ in range(400):
        hits, counts = group(random, 2 * pairs, 0.4)
        thinned = [
            random.binomial(hits.astype(int), k)
            for k in np.where(changed[:, None], [[[0.45]], [[0.63]]], 0.9)
        ]
        ours, theirs = (
            contrast(*(Share.of(own[g] * 1.0, counts[g]) for g in (changed, ~changed))).ratio
            for own in thinned
        )
        reach = ratio_reach(*(each.sum(1) for each in (*thinned, counts)), changed)
        if ours.value and theirs.value:
            gap = ours.value - theirs.value
            found.append(Estimate(gap, (gap - reach, gap + reach)))
            assert 2 * reach < 1.2 * (theirs.ci95[1] - theirs.ci95[0])
    assert 0.93 < coverage(found, -0.2) < 0.98


def test_a_handful_carries_no_figure_and_agreement_is_not_certainty():
    few, enough = np.ones((9, 2)), np.ones((10, 2))
    assert (Share.of(few, few), mean(few, few)) == (None, Estimate())
    assert Share.of(enough, enough).low < 0.7
    assert mean(2 * enough, enough).ci95[0] < 2
    rare = Share.of(np.eye(40, 2), np.ones((40, 2)))
    assert contrast(rare, rare).ratio == Estimate()


def around(*values, reach=0.15):
    return [Estimate(value, (value - reach, value + reach)) for value in values]


@pytest.mark.parametrize(
    ("ratios", "finding", "events"),
    [
        ((0.88, 0.8, 1.0, 1.0), "no_clear_drop", Estimate(0, (0, None))),
        ((0.2, 0.8, 1.0, 1.1), "recovered", Estimate(2, (1, 3))),
        ((1.1, 1.1, 0.5, 1.1), "recovered", Estimate(3, (3, 3))),
        ((1.3, 1.3, 1.3, 0.5), "not_recovered", Estimate()),
        ((0.2, 0.5, 0.8, 0.8), "not_recovered", Estimate(None, (2, None))),
    ],
)
def test_recovery_comes_after_the_last_clear_dip(ratios, finding, events):
    alone, onward = around(*ratios), around(*(np.mean(ratios[at:]) for at in range(4)))
    drop = drop_of(alone[drop_steps(DriftScenario("abrupt"))][0])
    assert recovery_of(drop, alone, onward, goal=0.9) == (finding, events)

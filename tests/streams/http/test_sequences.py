"""The intervals of a split's arms, in simulated tests that are looked at again and again."""

import numpy as np
import pytest

from tidemem.schemas.scenarios import ListSettings
from tidemem.state.owned.exposures import Tally
from tidemem.streams.http.arms import compare_arms

SPLIT = ListSettings(splits={"home": {"a": 1, "b": 1}})
LOOKS = np.geomspace(0.005, 3, 60)  # users join until time 1, and go on acting after it


def looks(random, users, eagerness, lift):
    """Yield a test at each look. Users differ in how often they buy, and in how much they spend."""
    joined, arm = random.random(users), random.integers(2, size=users)
    rates = random.gamma(0.3, eagerness / 0.3, users) * np.where(arm, lift, 1)
    spend, bought, revenue = random.lognormal(3, 0.8, users), np.zeros(users), np.zeros(users)
    before = np.zeros(users)
    for time in LOOKS:
        exposed = np.maximum(time - joined, 0)
        new, before = random.poisson(rates * (exposed - before)), exposed
        bought += new
        revenue[new > 0] += (new * spend)[new > 0] * random.lognormal(0, 0.7, (new > 0).sum())
        arms, truths = {}, []
        for number, name in enumerate("ab"):
            own = revenue[(exposed > 0) & (arm == number)]
            payers = int((own > 0).sum())
            arms[name] = Tally(len(own), payers, payers, own.sum(), own @ own)
            doses = exposed[exposed > 0] * eagerness * (lift if number else 1)
            responding = 1 - (1 + doses / 0.3) ** -0.3
            truths.append((responding.mean(), doses.mean() * np.exp(3 + (0.8**2 + 0.7**2) / 2)))
        yield compare_arms(SPLIT, [{SPLIT.experiment("home"): arms}]).arms["home"], np.array(truths)


def misses(estimate, truth):
    low, high = estimate.ci95
    return low is not None and not low <= truth <= high


@pytest.mark.parametrize(("eagerness", "lift"), [(0.05, 1), (1, 1.6)])
def test_an_interval_holds_at_every_look_in_95_tests_of_100(eagerness, lift):
    random, missed, found = np.random.default_rng(0), [], []
    for _ in range(100):
        wrong = np.zeros(4, bool)
        for (_, arm), (first, own) in looks(random, 3000, eagerness, lift):
            estimates = arm.response_rate, arm.revenue_per_user, arm.response_lead, arm.revenue_lead
            wrong |= list(map(misses, estimates, (*own, *(own - first))))
        missed.append(wrong)
        found.append(arm.response_lead.ci95[0] > 0)
    assert arm.revenue_lead.ci95[0] is not None
    assert np.mean(missed, axis=0).max() <= 0.05
    assert np.mean(found) > 0.4 if lift > 1 else np.mean(found) < 0.05

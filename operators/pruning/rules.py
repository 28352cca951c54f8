"""Scoring neighbours by a domain's rules, and keeping the best."""

from functools import lru_cache
from typing import NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from tidemem.schemas.rules import PruningFeature, Rules, Term
from tidemem.state.arrays import Ints, Records
from tidemem.state.kernels import kernel

FEATURES: tuple[PruningFeature, ...] = get_args(PruningFeature)
EDGE_WEIGHT, RECENCY_DAYS, CO_INTERACTIONS, METADATA_OVERLAP, MEMORY_SIMILARITY = range(5)

Scores = NDArray[np.float64]

_COUNT = len(FEATURES)
_RULE = np.dtype(
    [
        ("of_items", "?"),
        ("of_users", "?"),
        ("least", "f8", _COUNT),
        ("most", "f8", _COUNT),
        ("multiply", "f8", _COUNT + 1),  # a weight for each feature, then a constant
        ("add", "f8", _COUNT + 1),
        ("decay_per_day", "f8"),
        ("decay_per_period", "f8"),
    ],
    align=True,
)


class Ruleset(NamedTuple):
    """`Rules` as compiled code takes them."""

    rules: Records
    k: int
    min_users: int
    min_items: int


def compiled(rules: Rules) -> Ruleset:
    return _compiled(msgspec.json.encode(rules))


@lru_cache(maxsize=16)
def _compiled(encoded: bytes) -> Ruleset:
    rules = msgspec.json.decode(encoded, type=Rules)
    table = np.zeros(len(rules.rules), _RULE)
    table["least"], table["most"] = -np.inf, np.inf
    for row, rule in zip(table, rules.rules, strict=True):
        row["of_items"], row["of_users"] = rule.only != "users", rule.only != "items"
        for feature, comparison, threshold in rule.when:
            at, is_floor = FEATURES.index(feature), comparison.startswith(">")
            if not comparison.endswith("="):
                threshold = float(np.nextafter(threshold, np.inf if is_floor else -np.inf))
            bound, tighter = (row["least"], max) if is_floor else (row["most"], min)
            bound[at] = tighter(bound[at], threshold)
        row["multiply"] = _weights(1.0 if rule.multiply is None else rule.multiply)
        row["add"] = _weights(rule.add or 0.0)
        row["decay_per_day"] = rule.decay_per_day or 0.0
        row["decay_per_period"] = rule.decay_per_period or 0.0
    return Ruleset(table, rules.k, rules.min_users, rules.min_items)


def _weights(term: Term) -> list[float]:
    named: dict[str, float] = {**term} if isinstance(term, dict) else {"constant": term}  # type: ignore[dict-item]
    return [named.get(name, 0.0) for name in (*FEATURES, "constant")]


@kernel
def score(features: Scores, is_user: bool, rules: Records, periods_per_day: float) -> float:
    """Start from a neighbour's edge weight, and apply each rule in turn."""
    total = features[EDGE_WEIGHT]
    for rule in rules:
        applies = rule["of_users"] if is_user else rule["of_items"]
        multiply, add = rule["multiply"][_COUNT], rule["add"][_COUNT]
        for at in range(_COUNT):
            applies &= (rule["least"][at] <= features[at]) & (features[at] <= rule["most"][at])
            multiply += rule["multiply"][at] * features[at]
            add += rule["add"][at] * features[at]
        if applies:
            decay = rule["decay_per_day"] + rule["decay_per_period"] * periods_per_day
            if decay:
                multiply *= np.exp(-decay * features[RECENCY_DAYS])
            total = total * multiply + add
    return 0.0 if np.isnan(total) else float(total)  # as of rules that overflow


@kernel
def best_first(scores: Scores, order: Ints) -> None:
    """Write the positions by falling score. Among equals, the earlier comes first."""
    for at in range(len(scores)):
        ahead, own = 0, scores[at]
        for other in range(len(scores)):  # no branches, which on short lists beats a sort
            ahead += (scores[other] > own) | ((scores[other] == own) & (other < at))
        order[ahead] = at


@kernel
def prune(scores: Scores, items: int, ruleset: Ruleset, order: Ints) -> int:
    """Write the positions of the k best neighbours, after meeting both minimums, and count them.

    `scores` has those of so many items, and then those of users.
    """
    best_first(scores, order)
    owed_items = min(ruleset.min_items, items)
    owed_users = min(ruleset.min_users, len(scores) - items)
    free, kept = ruleset.k - owed_users - owed_items, 0
    for at in order[: len(scores)]:
        if at >= items and owed_users:
            owed_users -= 1
        elif at < items and owed_items:
            owed_items -= 1
        elif free:
            free -= 1
        else:
            continue
        order[kept] = at
        kept += 1
    return kept

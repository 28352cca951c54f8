"""Online learning: Adam steps over examples, and how far to trust the result."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from tidemem.operators.ranking.columns import (
    CHEAP_COLUMNS,
    COLUMNS,
    FIXED,
    LAYOUT,
    NAMES,
    PRIOR,
    Column,
)
from tidemem.operators.ranking.network import Network
from tidemem.schemas.messages import FEATURE_STEPS, Example
from tidemem.schemas.settings import RankerSettings, Settings
from tidemem.schemas.tables import Lead, Weights
from tidemem.state.vectors import Floats

_MOMENTUM_KEPT, _VARIANCE_KEPT = 0.9, 0.999
_WEIGHT_DECAY = 0.1
_AVERAGED_STEPS = 100
_CENTERED_EXAMPLES = 5000
_REMEMBERED_EXAMPLES = 4096
_JUDGED_EXAMPLES = 20_000
_ERROR_LISTS, _ERROR_ROWS, _ERROR_AVERAGED_LISTS = 16, 24, 128  # the first two, of each batch
# The network's lead over the prior, in standard errors, from which it is trusted at all, and fully.
_TRUSTED_FROM, _TRUSTED_FULLY = 1.0, 3.0


@dataclass(frozen=True, slots=True)
class Ranker:
    of_returning: Network
    of_newcomers: Network
    first_steps: tuple[Network, Network]  # the same two, on the cheap features alone
    first_step_error: float  # the standard deviation of what the second step adds
    typical: Floats  # the features of an item drawn at random

    def steps(self, latest_items: int) -> tuple[Network, Network]:
        """Return the networks of the first step and of the second, for a user with such a past."""
        if latest_items:
            return self.first_steps[0], self.of_returning
        return self.first_steps[1], self.of_newcomers


def is_current(weights: Weights) -> bool:
    """Return whether all the weights' features still exist. If not, they must be trained anew."""
    return set(weights.features) <= set(NAMES)


def _by_name(weights: Weights) -> Weights:
    """Return the weights in today's order of features, with zeros for any that they lack."""
    if weights.features == NAMES:
        return weights
    places, hidden = [NAMES.index(name) for name in weights.features], weights.hidden

    def rows(stored: Floats) -> Floats:
        spread = np.zeros((COLUMNS, len(stored) // len(places)), np.float32)
        spread[places] = stored.reshape(len(places), -1)
        return spread.ravel()

    def parameters(packed: bytes) -> bytes:
        linear, first, rest = np.split(_unpack(packed), [len(places), len(places) * (1 + hidden)])
        return _pack(np.concatenate((rows(linear), rows(first), rest)))

    means = {n: _pack(rows(_unpack(getattr(weights, n)))) for n in ("center", "typical")}
    layers = ("serving", "training", "momentum", "variance")
    moved = {name: parameters(getattr(weights, name)) for name in layers}
    return replace(weights, features=NAMES, **means, **moved)


def ranker(weights: Weights | None, settings: Settings) -> Ranker:
    """Return the prior, moved towards the network as far as that has proved to rank better."""
    return _ranker(weights or untrained(settings.ranker.hidden, settings.seed))


@lru_cache(maxsize=16)
def _ranker(weights: Weights) -> Ranker:
    weights = _by_name(weights)
    network, center = _network(_unpack(weights.serving), weights), _unpack(weights.center)
    leads = (weights.lead_with_returning, weights.lead_with_newcomers)
    returning, newcomers = (
        network.for_serving(center, PRIOR, trust(lead)).plus(FIXED) for lead in leads
    )
    first, second = (own.reading_only(CHEAP_COLUMNS, center) for own in (returning, newcomers))
    error = math.sqrt(weights.first_step_error) or math.inf
    return Ranker(returning, newcomers, (first, second), error, _unpack(weights.typical))


def trust(lead: Lead) -> float:
    errors = lead.total / math.sqrt(lead.squares) if lead.squares else 0.0
    return min(max((errors - _TRUSTED_FROM) / (_TRUSTED_FULLY - _TRUSTED_FROM), 0.0), 1.0)


def learn(
    weights: Weights | None, examples: Iterable[Example], settings: Settings
) -> Weights | None:
    """Return the weights after Adam steps over the examples, or None if none of them is new."""
    weights = _by_name(weights or untrained(settings.ranker.hidden, settings.seed))
    learned = np.frombuffer(weights.learned, "<u8").tolist()
    seen = set(learned)
    fresh = {e.id: e for e in examples if e.id not in seen and e.layout == LAYOUT}
    if not fresh:
        return None
    ids = sorted(fresh)  # hashes, so this shuffles the batch
    lists, importances = _padded([fresh[id_] for id_ in ids])
    weights = _with_means(_judged(weights, lists, importances), lists, importances)
    weights = _with_first_step_error(weights, lists, importances)
    lists -= _unpack(weights.center)
    strengths = np.array([fresh[id_].strength for id_ in ids], np.float32)
    return replace(
        _stepped(weights, lists, importances, strengths, settings.ranker),
        examples=weights.examples + len(ids),
        learned=np.array((learned + ids)[-_REMEMBERED_EXAMPLES:], "<u8").tobytes(),
    )


def _judged(weights: Weights, lists: Floats, importances: Floats) -> Weights:
    """Score the network against the prior on examples that it has not yet learned."""
    network = _network(_unpack(weights.serving), weights)
    network = network.for_serving(_unpack(weights.center), PRIOR, 1)
    rows = lists.reshape(-1, COLUMNS)

    def gains(scores: Floats) -> Floats:
        scores = scores.reshape(importances.shape)
        ahead = (importances * (scores > scores[:, :1])).sum(axis=1)
        return np.asarray(1 / np.log2(2 + ahead))

    def updated(lead: Lead, margins: Floats) -> Lead:
        kept = math.exp(-len(margins) / _JUDGED_EXAMPLES)
        total, squares = float(margins.sum()), float(np.square(margins).sum())
        return Lead(kept * lead.total + total, kept**2 * lead.squares + squares)

    margins = gains(network.scores(rows)) - gains(rows @ PRIOR)
    is_returning = lists[:, 0, Column.HISTORY_LENGTH] > 0
    return replace(
        weights,
        lead_with_returning=updated(weights.lead_with_returning, margins[is_returning]),
        lead_with_newcomers=updated(weights.lead_with_newcomers, margins[~is_returning]),
    )


def _with_means(weights: Weights, lists: Floats, importances: Floats) -> Weights:
    pull = min(len(lists) / min(weights.examples + len(lists), _CENTERED_EXAMPLES), 1)

    def moved(packed: bytes, shares: Floats) -> bytes:
        mean = shares.ravel() @ lists.reshape(-1, COLUMNS) / shares.sum()
        return _pack(_unpack(packed) + pull * (mean - _unpack(packed)))

    center = moved(weights.center, (importances > 0).astype(np.float32))
    return replace(weights, center=center, typical=moved(weights.typical, importances))


def _with_first_step_error(weights: Weights, lists: Floats, importances: Floats) -> Weights:
    """Measure how far the second step moves the scores of retrieved items, within one list."""
    rows = lists[:_ERROR_LISTS, 1:_ERROR_ROWS]
    # The user's own items always get the second step.
    counts = (importances[:_ERROR_LISTS, 1:_ERROR_ROWS] > 0) & (rows[..., Column.OWN_SHARE] == 0)
    counts &= rows[..., Column.HISTORY_LENGTH] > 0
    if not (freedom := np.maximum(counts.sum(axis=1) - 1, 0).sum()):
        return weights
    (first, second), flat = _ranker(weights).steps(1), rows.reshape(-1, COLUMNS)
    moves = (second.scores(flat) - first.scores(flat[:, :CHEAP_COLUMNS])).reshape(counts.shape)
    means = (moves * counts).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    variance = float(np.square((moves - means[:, None]) * counts).sum() / freedom)
    pull = len(rows) / _ERROR_AVERAGED_LISTS if weights.first_step_error else 1
    error = weights.first_step_error + pull * (variance - weights.first_step_error)
    return replace(weights, first_step_error=error)


def _stepped(
    weights: Weights,
    lists: Floats,
    importances: Floats,
    strengths: Floats,
    settings: RankerSettings,
) -> Weights:
    serving, training, momentum, variance = (
        _unpack(packed).copy()
        for packed in (weights.serving, weights.training, weights.momentum, weights.variance)
    )
    network, steps = _network(training, weights), weights.steps
    count = -(-len(lists) // settings.examples_per_step)
    for step in range(count):
        batch = slice(step * len(lists) // count, (step + 1) * len(lists) // count)
        steps += 1
        gradient = network.gradient(lists[batch], importances[batch], strengths[batch])
        # A thin batch, as on a quiet day, counts for less.
        gradient *= (batch.stop - batch.start) / settings.examples_per_step
        momentum += (1 - _MOMENTUM_KEPT) * (gradient - momentum)
        variance += (1 - _VARIANCE_KEPT) * (gradient * gradient - variance)
        spread = np.sqrt(variance / (1 - _VARIANCE_KEPT**steps)) + 1e-8
        training -= settings.learning_rate * (momentum / spread + _WEIGHT_DECAY * training)
        serving += (training - serving) / min(1 + steps / 10, _AVERAGED_STEPS)
    return replace(
        weights,
        steps=steps,
        serving=_pack(serving),
        training=_pack(training),
        momentum=_pack(momentum),
        variance=_pack(variance),
    )


def _padded(examples: list[Example]) -> tuple[Floats, Floats]:
    longest = max(len(example.importances) for example in examples) // 4
    lists = np.zeros((len(examples), longest, COLUMNS), np.float32)
    importances = np.zeros((len(examples), longest), np.float32)
    for at, example in enumerate(examples):
        rows = np.frombuffer(example.features, "<i2").reshape(-1, COLUMNS)
        lists[at, : len(rows)] = rows
        importances[at, : len(rows)] = _unpack(example.importances)
    lists *= np.float32(1 / FEATURE_STEPS)
    return lists, importances


def _network(parameters: Floats, weights: Weights) -> Network:
    return Network(parameters, COLUMNS, weights.hidden)


@lru_cache(maxsize=16)
def untrained(hidden: int, seed: int) -> Weights:
    start = Network.untrained(PRIOR, hidden, seed).parameters
    packed, zeros, center = _pack(start), _pack(np.zeros_like(start)), _pack(np.zeros_like(PRIOR))
    return Weights(NAMES, hidden, 0, 0, center, packed, packed, zeros, zeros, b"", center)


def _pack(values: np.ndarray) -> bytes:
    return values.astype("<f4").tobytes()


def _unpack(packed: bytes) -> Floats:
    return np.frombuffer(packed, "<f4")

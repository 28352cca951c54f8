"""Retrain the ranker without each part of the memory, and print what that part is worth.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/ablation.py LOG [--validation]

`tidemem replay --systems tidemem,tidemem:no-memory,...` scores the same variants, but builds a
memory for each. Here they share one, and the walks over it; each still retrieves its own
candidates and trains its own ranker. The RUN is kept in runs/benchmarks.
"""

import argparse
import dataclasses
import itertools
import os
from functools import reduce
from pathlib import Path
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.operators.ranking.features import feature_names, features
from tidemem.operators.ranking.learn import choose_examples, example_id, learn, ranker
from tidemem.operators.ranking.negatives import with_negatives
from tidemem.operators.ranking.rank import top_k
from tidemem.operators.retrieval.gather import candidates, gather
from tidemem.operators.retrieval.history import history_of
from tidemem.replay import run
from tidemem.replay.evaluation.metrics import METRICS, gains
from tidemem.replay.evaluation.options import Options
from tidemem.replay.evaluation.protocols import time_at
from tidemem.replay.evaluation.systems import MAX_RANK
from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.report.bootstrap import Resampled
from tidemem.replay.runs.run_folder import save_run
from tidemem.schemas.messages import Example
from tidemem.schemas.methods import PARTS, method_named
from tidemem.schemas.settings import DAY, DEFAULT_ENCODER, Settings
from tidemem.schemas.tables import Event

LOGS = {"beauty": "beauty-2014", "yelp": "yelp-2019"}
VARIANTS = ("no-memory", "no-notes", "no-keywords", "no-links", "no-communities", "interest-links")
EVERY_PART = frozenset(PARTS)
NDCG = METRICS.index("ndcg@10")


class Variants:
    """Rankers beside a pipeline, on its view. They go first, so they learn before it observes."""

    def __init__(self, pipeline):
        self.view, self.tops = pipeline.runtime.view(), None
        self.settings = {
            name: replace(pipeline.settings, method=method_named(f"tidemem:{name}"))
            for name in VARIANTS
        }
        self.rules = pipeline.settings.rules
        self.weights = dict.fromkeys(VARIANTS)
        self.found = {name: {} for name in VARIANTS}  # ranks, by event
        self.names = {n: feature_names(frozenset(s.method.reads)) for n, s in self.settings.items()}
        self.columns = {n: np.isin(feature_names(EVERY_PART), own) for n, own in self.names.items()}

    def gather(self, user_id, before, unobserved):
        """The context with every part, and each variant's candidates."""
        view = self.view
        whole = gather(history_of(view, user_id, before, unobserved), view, self.rules, EVERY_PART)
        by_part = {}
        for part in (None, *PARTS):
            community = whole.community if part == "communities" else None
            only = dataclasses.replace(whole, parts=frozenset({part} - {None}), community=community)
            by_part[part] = by_part[None] if part == "notes" else candidates(only, view)
        marked = {
            name: reduce(np.logical_or, map(by_part.get, settings.method.reads), by_part[None])
            for name, settings in self.settings.items()
        }
        return whole, marked

    def features(self, whole, items):
        """For each variant, the rows of its own items."""
        union = np.unique(np.concatenate(list(items.values()))).astype(np.int32)
        rows = features(whole, union, self.view)
        found = {
            name: rows[union.searchsorted(own)][:, self.columns[name]]
            for name, own in items.items()
        }
        if "no-notes" in found:  # it has no interests whose keywords could match
            found["no-notes"][:, self.names["no-notes"].index("keywords_interest")] = 0
        return found

    def ranks(self, cases):
        catalogue = self.view.catalogue
        networks = {name: ranker(self.weights[name], self.settings[name]) for name in VARIANTS}
        for case in cases:
            event, target = case.target.event, case.target
            chosen = catalogue.numbers.find(event.item_id)
            whole, marked = self.gather(event.user_id, target.before, target.unobserved)
            items = {name: np.flatnonzero(own) for name, own in marked.items() if own[chosen]}
            for name, rows in self.features(whole, items).items() if items else ():
                own, scores = items[name], networks[name].scores(rows)
                best = own[top_k(scores, catalogue.hashes[own], case.tie_salt, MAX_RANK)].tolist()
                if chosen in best:
                    self.found[name][case.key] = best.index(chosen) + 1
        return [None] * len(cases)

    def learn(self, interactions):
        view, visits, examples = self.view, {}, {name: [] for name in VARIANTS}
        for event in map(Event.of, interactions):
            visits.setdefault(event.user_id, []).append(event)
        with_past = (
            event
            for own in visits.values()
            for event in own
            if own[0].timestamp < event.timestamp or view.graph.has_past(event)
        )
        settings = self.settings[VARIANTS[0]]
        counts = (settings.ranker.hard_negatives, settings.ranker.uniform_negatives)
        for event in choose_examples(with_past, self.weights[VARIANTS[0]], settings):
            whole, marked = self.gather(event.user_id, event.timestamp, visits[event.user_id])
            chosen, id_ = (
                view.catalogue.numbers.find(event.item_id),
                example_id(event, settings.seed),
            )
            if chosen is None or whole.barred[chosen]:
                continue
            rest = (whole.barred, view.catalogue.hashes, np.uint64(id_), counts)
            drawn = {name: with_negatives(chosen, own, *rest) for name, own in marked.items()}
            for name, rows in self.features(whole, {n: d[0] for n, d in drawn.items()}).items():
                examples[name].append(
                    Example(id_, rows.astype("<f2").tobytes(), drawn[name][1].tobytes())
                )
        for name, weights in self.weights.items():
            self.weights[name] = learn(weights, examples[name], self.settings[name]) or weights


def replay(dataset, options, until):
    """A replay whose outcome has the variants' ranks too."""
    evaluate = run.evaluate

    def with_variants(epochs, systems, past, mode, seed, outcome, advance):
        variants, outcome.ranks[""] = Variants(systems["tidemem"]), []
        epochs = itertools.takewhile(lambda epoch: epoch.events[0].timestamp < until, epochs)
        yield from evaluate(epochs, {"": variants, **systems}, past, mode, seed, outcome, advance)
        del outcome.ranks[""]
        for name, found in variants.found.items():
            outcome.ranks[f"tidemem:{name}"] = [found.get(e.key) for e in outcome.events]

    encoder = CachedEncoder(SentenceEncoder(DEFAULT_ENCODER), cache_folder())
    with patch.object(run, "evaluate", with_variants):
        return run.replay(dataset, options, Settings(), encoder)


def slices(traits):
    drifts = np.array([np.nan if t.drift is None else t.drift for t in traits])
    return {
        "All": np.ones(len(traits), bool),
        "New users": np.array([t.items_had <= 2 for t in traits]),
        "New items": np.array([(t.item_age_days or 0) <= 30 for t in traits]),
        "High drift": drifts > np.nanquantile(drifts, 2 / 3),
    }


def show(outcome):
    """NDCG@10 with a part over NDCG@10 without it, less one, with its paired interval."""
    names = ["tidemem", *(f"tidemem:{name}" for name in VARIANTS)]
    gained = np.stack([gains(outcome.ranks[name]) for name in names], axis=1)
    users = np.array([event.user_id for event in outcome.events])
    found = {n: Resampled.of(gained[of], users[of]) for n, of in slices(outcome.traits).items()}
    print(f"| Gain from | {' | '.join(found)} |\n{'|---' * (len(found) + 1)}|")
    print(f"| (events) | {' | '.join(f'{own.events:,}' for own in found.values())} |")
    print(f"| (NDCG@10) | {' | '.join(f'{own.means[0, NDCG]:.4f}' for own in found.values())} |")
    for at, name in enumerate(VARIANTS, 1):
        more, less = (0, at) if name.startswith("no-") else (at, 0)
        cells = []
        for own in found.values():
            gain = own.means[more, NDCG] / own.means[less, NDCG] - 1
            drawn = own.draws[:, more, NDCG] / own.draws[:, less, NDCG] - 1
            cells.append(
                "{:+.1%} [{:+.1%}, {:+.1%}]".format(gain, *np.quantile(drawn, (0.025, 0.975)))
            )
        print(f"| {name.removeprefix('no-')} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("log", choices=LOGS)
    parser.add_argument("--validation", action="store_true", help="score 68%% to 80%% of the log")
    arguments = parser.parse_args()
    data = Path(os.environ["TIDEMEM_DATA"]) / LOGS[arguments.log]
    with open_dataset(data / "interactions.parquet", data / "items.parquet") as dataset:
        options, until = Options(slices=True), np.inf
        if arguments.validation:
            first, until = (time_at(dataset, dataset.summary.events * n // 100) for n in (68, 80))
            options = Options(systems=("tidemem",), slices=True, score_from=first)
            until = until // DAY * DAY
        done = replay(dataset, options, until)
        if not arguments.validation:
            save_run(Path(f"runs/benchmarks/{arguments.log}-ablation"), done, dataset, replace=True)
        show(done.outcome)


if __name__ == "__main__":
    main()

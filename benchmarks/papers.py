"""Run the papers' protocol on a real model, and print its accuracy and its failures.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/papers.py MODEL [--ablations] [--log L]

Each system's ranks are kept in runs/papers, and one that has them there is not run again.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from tidemem.inference.account import Account
from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.inference.models import Model, ModelLimits, Models, open_model
from tidemem.operators.lm.known_answers import check_models
from tidemem.replay.evaluation.metrics import Resampled, gains
from tidemem.replay.evaluation.options import Candidates, Options
from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.run import replay
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.methods import VARIANTS, method_named
from tidemem.schemas.prompts import built_in_prompts
from tidemem.schemas.settings import Settings

CONTROL, ONLINE = "plain-llm", "tidemem:extractive"
SYSTEMS = "memrec,atomrec,steam,tidemem:reranked"
METRICS = ("hr@1", "ndcg@5")
SETTINGS = Settings(seed=42)  # as in `tidemem paper`
ABLATIONS = (
    *("memrec:no-propagation", "memrec:generic-curation", "memrec:no-collaborative-read"),
    *(f"{method}:{variant}" for method in ("atomrec", "steam") for variant in VARIANTS[method]),
)
KEPT = Path("runs/papers")


@cache
def checked(*names):
    """The model that writes, and then any other that ranks."""
    keys = ("TIDEMEM_LM_API_KEY", "TIDEMEM_RANK_LM_API_KEY")
    models = [
        open_model(n, key, cache_folder(), ModelLimits())
        for n, key in zip(names, keys, strict=False)
    ]
    verdict = check_models(Models(*models), [method_named("steam")], SETTINGS, Account())
    print(*verdict.remarks, sep="\n", file=sys.stderr)
    return models


def measure(names, log, options):
    """What one system teaches the client of a model is not passed on to the next."""
    files = Path(os.environ["TIDEMEM_DATA"]) / log
    fresh = [Model(m.backend, m.cache, m.scoring) for m in checked(*names)]
    encoder = CachedEncoder(SentenceEncoder(SETTINGS.encoder), cache_folder())
    began, (system,) = time.process_time(), options.systems
    with open_dataset(files / "interactions.parquet", files / "items.parquet") as dataset:
        done = replay(dataset, options, SETTINGS, encoder, models=Models(*fresh))
    users = [event.user_id for event in done.outcome.events]
    return {
        "ranks": dict(zip(users, done.outcome.ranks[system], strict=True)),
        "usage": msgspec.to_builtins(done.results.lm_usage.get(system, {})),
        "warnings": done.results.warnings,
        "cpu_seconds": time.process_time() - began,
    }


def kept_or_measured(system, arguments):
    options = Options(
        systems=(system,),
        protocol="loo",
        candidates=Candidates("uniform", 9),
        users=arguments.users,
        warm_up=arguments.warm_up,
    )
    names = list(filter(None, (arguments.lm, arguments.rank_lm)))
    how = stable_id(*names, repr(options), repr(built_in_prompts()))
    path = KEPT / f"{arguments.log}-{system.replace(':', '-')}-{how}.json"
    if not path.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(names, arguments.log, options)))
    found = json.loads(path.read_text())
    took = f"{system} took {found['cpu_seconds']:.0f} s of CPU."
    print(took, *found["warnings"], sep="\n  ", file=sys.stderr)
    return found


def show_accuracy(results):
    """An ablation is set against its whole method, and any other system against both controls."""
    names, users = list(results), list(results[CONTROL]["ranks"])
    gained = [gains([found["ranks"][user] for user in users]) for found in results.values()]
    resampled = Resampled.of(np.stack(gained, axis=1), users)
    heads = [head for metric in METRICS for head in (metric.upper(), "Difference")]
    print(f"\n| System | Against | {' | '.join(heads)} |\n{'|---' * (len(heads) + 2)}|")
    for at, system in enumerate(names):
        whole = system.partition(":")[0]
        others = [whole] if whole != system and whole in names else [CONTROL, ONLINE]
        for other in (other for other in others if other != system):
            own, gain = resampled.scores(at), resampled.difference(at, names.index(other))
            cells = [
                f"{own[m]:.3f} | {gain[m]:+.3f} [{low:+.3f}, {high:+.3f}]"
                for m in METRICS
                for low, high in [gain["ci95"][m]]
            ]
            print(f"| `{system}` | `{other}` | {' | '.join(cells)} |")


def show_usage(results):
    columns = ("calls", "cached", "invalid", "failures", "ungrounded")
    print(f"\n| System | {' | '.join(map(str.title, columns))} |\n{'|---' * (len(columns) + 1)}|")
    for system, found in results.items():
        if total := sum(map(Counter, found["usage"].values()), Counter()):
            print(f"| `{system}` | {' | '.join(f'{total[column]:,}' for column in columns)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lm", metavar="MODEL", help="as for tidemem replay --lm")
    parser.add_argument("--rank-lm", metavar="MODEL", help="another model to rank")
    parser.add_argument("--log", default="steam-2018", help="a folder in TIDEMEM_DATA")
    parser.add_argument("--systems", default=SYSTEMS, help=f"to set beside {CONTROL}")
    parser.add_argument("--ablations", action="store_true", help="add each paper's")
    parser.add_argument("--users", type=int, default=100)
    parser.add_argument("--warm-up", type=int, help="events to write (default: each method's)")
    arguments = parser.parse_args()
    if arguments.users < 2:
        parser.error("an interval takes two users or more")
    systems = dict.fromkeys(
        [CONTROL, ONLINE, *arguments.systems.split(","), *ABLATIONS * arguments.ablations]
    )
    results = {system: kept_or_measured(system, arguments) for system in systems}
    show_accuracy(results)
    show_usage(results)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))

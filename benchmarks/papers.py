"""Run the papers' protocol on a real model, and print its accuracy and its failures.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/papers.py MODEL [--systems A,B] [--log L]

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
from tidemem.inference.models import Limits, Model, Models, open_model
from tidemem.inference.standing import Standing
from tidemem.operators.lm.known_answers import check_models
from tidemem.replay.evaluation.metrics import gains
from tidemem.replay.evaluation.options import Candidates, Options
from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.report.bootstrap import Resampled
from tidemem.replay.run import replay
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import Settings

CONTROL = "plain-llm"
SYSTEMS = "memrec,atomrec,steam"
METRICS = ("hr@1", "ndcg@5")
SETTINGS = Settings(seed=42)  # this and the warm-ups are those of `tidemem paper`
WARM_UPS = {"steam": 3}
# Shorter notes and lists, for one core. The control's ten titles still fit.
SHORT = (
    "note_characters=100",
    "context_tokens=600",
    "facets=3",
    "propagate_to=2",
    "link_candidates=5",
    "retrieved=5",
    "cascade=0",
)
KEPT = Path("runs/papers")


@cache
def checked(where):
    model = open_model(where, "TIDEMEM_LM_API_KEY", cache_folder(), Limits())
    verdict = check_models(Models(model), [method_named("memrec")], SETTINGS, Account())
    print(*verdict.remarks, sep="\n", file=sys.stderr)
    return model


def measure(where, log, options):
    """What one system teaches the client of the model is not passed on to the next."""
    model, files = checked(where), Path(os.environ["TIDEMEM_DATA"]) / log
    fresh = Model(model.backend, model.cache, standing=Standing(model.standing.scoring))
    encoder = CachedEncoder(SentenceEncoder(SETTINGS.encoder), cache_folder())
    began, (system,) = time.process_time(), options.systems
    with open_dataset(files / "interactions.parquet", files / "items.parquet") as dataset:
        done = replay(dataset, options, SETTINGS, encoder, models=Models(fresh))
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
        warm_up=arguments.warm_up or WARM_UPS.get(system.partition(":")[0], 1),
        changes=() if arguments.full_size else SHORT,
    )
    how = stable_id(arguments.lm, str(options.users), str(options.warm_up), *options.changes)
    path = KEPT / f"{arguments.log}-{system.replace(':', '-')}-{how}.json"
    if not path.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(arguments.lm, arguments.log, options)))
    found = json.loads(path.read_text())
    took = f"{system} took {found['cpu_seconds']:.0f} s of CPU."
    print(took, *found["warnings"], sep="\n  ", file=sys.stderr)
    return found


def show_accuracy(results):
    users, control = list(results[CONTROL]["ranks"]), list(results).index(CONTROL)
    gained = [gains([found["ranks"][user] for user in users]) for found in results.values()]
    resampled = Resampled.of(np.stack(gained, axis=1), users)
    heads = [head for metric in METRICS for head in (metric.upper(), f"Against `{CONTROL}`")]
    print(f"\n| System | {' | '.join(heads)} |\n{'|---' * (len(heads) + 1)}|")
    for at, system in enumerate(results):
        own, gain, cells = resampled.scores(at), resampled.difference(at, control), []
        for metric in METRICS:
            paired = "{:+.3f} [{:+.3f}, {:+.3f}]".format(gain[metric], *gain["ci95"][metric])
            cells.append("{:.3f} [{:.3f}, {:.3f}]".format(own[metric], *own["ci95"][metric]))
            cells.append("" if at == control else paired)
        print(f"| `{system}` | {' | '.join(cells)} |")


def show_usage(results):
    columns = ("calls", "cached", "invalid", "failures", "ungrounded")
    print(f"\n| System | {' | '.join(map(str.title, columns))} |\n{'|---' * (len(columns) + 1)}|")
    for system, found in results.items():
        if total := sum(map(Counter, found["usage"].values()), Counter()):
            print(f"| `{system}` | {' | '.join(f'{total[column]:,}' for column in columns)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lm", metavar="MODEL", help="as for tidemem replay --lm")
    parser.add_argument("--log", default="beauty-2014", help="a folder in TIDEMEM_DATA")
    parser.add_argument("--systems", default=SYSTEMS, help=f"to set beside {CONTROL}")
    parser.add_argument("--users", type=int, default=200)
    parser.add_argument("--warm-up", type=int, help="events to write (default: each paper's)")
    parser.add_argument("--full-size", action="store_true", help="keep each method's defaults")
    arguments = parser.parse_args()
    if arguments.users < 2:
        parser.error("an interval takes two users or more")
    systems = dict.fromkeys([*arguments.systems.split(","), CONTROL])
    results = {system: kept_or_measured(system, arguments) for system in systems}
    show_accuracy(results)
    show_usage(results)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))

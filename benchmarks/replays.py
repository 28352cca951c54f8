"""Run the replays behind docs/benchmarks.md, and print their tables.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/replays.py [NAME...]

Results are kept in runs/benchmarks, and a replay that has one there is not run again.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPLAYS = {
    "beauty": ("beauty-2014", ""),
    "yelp": ("yelp-2019", ""),
    "beauty-strict-loo": ("beauty-2014", "--protocol strict-loo"),
}
KEPT = Path("runs/benchmarks")


def measure(log, flags):
    data = Path(os.environ["TIDEMEM_DATA"]) / log
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "tidemem.cli", "replay", data / "interactions.parquet"]
        command += ["--items", data / "items.parquet"]
        command += ["--out", f"{scratch}/run", "--json", *flags.split()]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"the replay of {log} failed")
        size = sum(path.stat().st_size for path in Path(scratch).rglob("*"))
    costs = {"seconds": seconds, "peak_bytes": usage.ru_maxrss * 1024, "run_bytes": size}
    return json.loads(printed) | costs


def show(name, results):
    print(
        f"\n{name}: {results['scored']:,} events scored, {results['seconds']:.0f} s, "
        f"peak {results['peak_bytes'] / 1e9:.2f} GB, RUN {results['run_bytes'] / 1e6:.0f} MB\n"
    )
    metrics = ("hr@10", "ndcg@10")
    print(f"| System | {' | '.join(metrics).upper()} |\n|---|---|---|")
    for system, found in results["systems"].items():
        cells = ("{:.4f} [{:.4f}, {:.4f}]".format(found[m], *found["ci95"][m]) for m in metrics)
        print(f"| `{system}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    KEPT.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or REPLAYS:
        path = KEPT / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(*REPLAYS[name])))
        show(name, json.loads(path.read_text()))

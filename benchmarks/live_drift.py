"""An abrupt change on Yelp, planted in the log and then live, in the same log on a topic.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/live_drift.py [OUT]

It prints the table in docs/benchmarks.md, and keeps both runs under OUT.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from broker import Broker, free_port

EXPERIMENT = ("drift", "--scenario=abrupt", "--systems=tidemem", "--replace")


def tidemem(*words):
    command = [sys.executable, "-m", "tidemem.cli", *map(str, words), "--json"]
    return json.loads(subprocess.check_output(command))


def shown(estimate):
    low, high = estimate["ci95"]
    return f"{estimate['value']:.3f} [{low:.3f}, {high:.3f}]"


def main(out):
    data = Path(os.environ["TIDEMEM_DATA"]) / "yelp-2019"
    files = (data / "interactions.parquet", "--items", data / "items.parquet")
    offline = tidemem(*EXPERIMENT, *files, "--out", out / "offline")["drift"]
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder), free_port(), {}) as broker:
        tidemem("publish", *files, "--kafka", broker.address)
        flags = ("--kafka", broker.address, "--until-caught-up", "--every=600")
        when = ("--change-at", offline["change_at"])
        live = tidemem(*EXPERIMENT, "--live", *flags, *when, "--out", out / "live")["drift"]

    print("| HR@10 | Step | In the log | Live | The first within the second's interval |")
    print("|---|---|---|---|---|")
    curves = [run["systems"]["tidemem"]["curve"] for run in (offline, live)]
    for group in ("changed", "control"):
        for steps in zip(*curves, strict=True):
            first, second = (step["accuracy"][group] for step in steps)
            within = "yes" if second["ci95"][0] <= first["value"] <= second["ci95"][1] else "**no**"
            print(
                f"| {group} | {steps[0]['since']} | {shown(first)} | {shown(second)} | {within} |"
            )
    for name, run in (("In the log", offline), ("Live", live)):
        system = run["systems"]["tidemem"]
        print(
            f"{name}: {run['changed_users']:,} changed users, {run['control_users']:,} controls; "
            f"drop {shown(system['drop'])}; settled at {shown(system['settled']['ratio'])}; "
            f"detector's recall {shown(run['detector']['recall'])}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/live-drift"))

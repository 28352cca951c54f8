"""An abrupt change on Yelp, planted in the log and then live, in the same log on a topic.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/live_drift.py [OUT]

It prints the two results side by side, and keeps both runs under OUT.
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


def main(out):
    data = Path(os.environ["TIDEMEM_DATA"]) / "yelp-2019"
    files = (data / "interactions.parquet", "--items", data / "items.parquet")
    offline = tidemem(*EXPERIMENT, *files, "--out", out / "offline")["drift"]
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder), free_port(), {}) as broker:
        tidemem("publish", *files, "--kafka", broker.address)
        flags = ("--kafka", broker.address, "--until-caught-up", "--every=600")
        when = ("--change-at", offline["change_at"])
        live = tidemem(*EXPERIMENT, "--live", *flags, *when, "--out", out / "live")["drift"]
    print_tables(offline, live)


def print_tables(offline, live):
    systems = [run["systems"]["tidemem"] for run in (offline, live)]
    print("| | In the log | Live |\n|---|---|---|")
    users = (f"{run['changed_users']:,} and {run['control_users']:,}" for run in (offline, live))
    print_row("Changed users and controls", *users)
    for name, estimates in {
        "HR@10 of the changed": (system["accuracy"]["changed"] for system in systems),
        "HR@10 of the controls": (system["accuracy"]["control"] for system in systems),
        "Drop": (system["drop"] for system in systems),
        "Settled ratio": (system["settled"]["ratio"] for system in systems),
        "The detector's recall": (run["detector"]["recall"] for run in (offline, live)),
    }.items():
        print_row(name, *compared(*estimates))

    print("\n| Step | Changed, in the log | Live | Controls, in the log | Live |")
    print("|---" * 5 + "|")
    for steps in zip(*(system["curve"] for system in systems), strict=True):
        changed, control = (
            compared(*(step["accuracy"][group] for step in steps))
            for group in ("changed", "control")
        )
        print_row(steps[0]["since"], *changed, *control)


def compared(offline, live):
    """The live figure is bold if its interval leaves out the log's value."""
    low, high = live["ci95"]
    return shown(offline), shown(live) if low <= offline["value"] <= high else f"**{shown(live)}**"


def shown(estimate):
    return "{:.3f} [{:.3f}, {:.3f}]".format(estimate["value"], *estimate["ci95"]).replace("0.", ".")


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/live-drift"))

"""Run the benchmarks in speed/, and write their table into docs/performance.md.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/bench.py [NAME ...]

The terminal also gets each row's target. Each benchmark runs in a process of its own. Results are
kept in runs/bench/, so names run only some again.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

from tidemem.state.devices import cores

ROOT = Path(__file__).resolve().parents[1]
ORDER = (
    "reading",
    "ingestion",
    "serving",
    "kafka",
    "lm_",
    "linking",
    "encoding",
    "scaling",
)  # by how a name begins
BEGIN, END = "<!-- bench: begin -->", "<!-- bench: end -->"
COLUMNS = ("what", "ours", "beside", "result", "target", "verdict")
VERDICTS = {True: "met", False: "**missed**", None: ""}
# Not as __main__, and with the path that the file would have as a script.
MEASURE = """
import importlib, json, pathlib, sys
script, kept = map(pathlib.Path, sys.argv[1:])
sys.path[0], sys.argv = str(script.parent), [str(script)]
rows = importlib.import_module(script.stem).measure()
kept.write_text(json.dumps(rows, default=lambda number: number.item()))
"""


def main(arguments=None, root=ROOT):
    scripts = {path.stem: path for path in sorted(root.glob("benchmarks/speed/*.py"), key=place)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(scripts)}")
    names = parser.parse_args(arguments).names or list(scripts)
    if unknown := [name for name in names if name not in scripts]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(scripts)}")
    if not Path(os.environ.get("TIDEMEM_DATA", ""), "beauty-2014").is_dir():
        parser.error("set TIDEMEM_DATA to the folder of logs that docs/benchmarks.md describes")
    page, results = root / "docs" / "performance.md", root / "runs" / "bench"
    around(page)  # a page with no markers fails now, and not after the first benchmark
    results.mkdir(parents=True, exist_ok=True)

    failed = []
    for name in [name for name in scripts if name in names]:
        print(f"Running {name}", file=sys.stderr, flush=True)
        if not run(scripts[name], results / f"{name}.json", root):
            failed.append(name)
        before, after = around(page)
        shown = table(scripts, results, COLUMNS[:-2])
        page.write_text(f"{before}{BEGIN}\n{shown}\n{END}{after}", "utf-8")
    print(table(scripts, results, COLUMNS))
    if failed:
        sys.exit(f"not measured: {', '.join(failed)}")


def place(script):
    known = [script.stem.startswith(start) for start in ORDER]
    return [*known, True].index(True), script.stem


def around(page):
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    return (before, after) if end else sys.exit(f"{page} must have {BEGIN} and then {END}")


def run(script, kept, root):
    """A failure drops the earlier result, which would otherwise pass for a new one."""
    kept.unlink(missing_ok=True)
    began, rows = time.monotonic(), kept.with_suffix(".rows")
    code = subprocess.run([sys.executable, "-c", MEASURE, script, rows], cwd=root).returncode
    seconds = round(time.monotonic() - began)
    if is_measured := code == 0 and rows.exists():
        result = {"hardware": hardware(), "seconds": seconds, "rows": json.loads(rows.read_text())}
        kept.write_text(json.dumps(result, indent=2))
    rows.unlink(missing_ok=True)
    print(f"{script.stem} {'took' if is_measured else 'failed after'} {seconds} s", file=sys.stderr)
    return is_measured


def table(names, results, columns):
    rows, machines = [], {}
    for name in names:
        if not (kept := results / f"{name}.json").exists():
            rows.append([f"`{name}`", "**not measured**", *[""] * (len(columns) - 2)])
            continue
        result = json.loads(kept.read_text())
        machines.setdefault(result["hardware"], []).append(f"`{name}`")
        judged = (row | {"verdict": VERDICTS[row["met"]]} for row in result["rows"])
        rows += [[row[key] for key in columns] for row in judged]
    where = [
        f"Measured on {machine}{': ' + ', '.join(own) if len(machines) > 1 else ''}.\n"
        for machine, own in machines.items()
    ]
    heads = list(map(str.capitalize, columns))
    return "\n".join([*where, line(heads), "|---" * len(heads) + "|", *map(line, rows)])


def line(cells):
    texts = ("" if cell is None else str(cell).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(texts)} |"


def hardware():
    described = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    model = re.search(r"^model name\s*: (.+)$", described, re.MULTILINE)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{model[1] if model else platform.processor()} ({platform.machine()}), "
        f"{cores()} core{'s' * (cores() > 1)}, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


if __name__ == "__main__":
    main()

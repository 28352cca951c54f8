"""Print the table of accuracy against calls in docs/language-models.md, or draw its plot.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/lm_spend.py MODEL [--log L] [--sweep]

Replies are cached, so a second run pays only for prompts that have changed. --plot needs Chromium.
"""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import duckdb
import numpy as np
from playwright.sync_api import sync_playwright
from plotly.subplots import make_subplots

from tidemem.inference.cache import CachedEncoder, cache_folder
from tidemem.inference.encoder import SentenceEncoder
from tidemem.inference.models import Limits, Model, Models, open_model
from tidemem.replay.evaluation.metrics import gains
from tidemem.replay.evaluation.options import Candidates, Options
from tidemem.replay.evaluation.protocols import schedule, time_at
from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.report.bootstrap import Resampled
from tidemem.replay.run import replay
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import DEFAULT_ENCODER, Settings

ARMS = ((0, "surprise"), (0.1, "surprise"))
# At 1, every user with a new event gets a call, so chance has no user to pass over.
SWEEP = ((0.01, "surprise"), (0.01, "random"), (0.1, "random"), (1, "surprise"))
METRICS = ("ndcg@10", "hr@10")
SLICE = """
    SELECT events.* FROM read_parquet($events) events JOIN read_parquet($items) USING (item_id)
    WHERE $category IN ('', categories[1]) QUALIFY count(*) OVER (PARTITION BY user_id) >= 10
    ORDER BY timestamp, user_id, item_id"""
CATEGORIES = {"beauty-2014": "Makeup"}  # of a log too large to replay for each arm
PLOT = Path(__file__).parents[1] / "docs" / "lm-spend.svg"
STYLES = {"surprise": ("#0072b2", "circle"), "random": ("#d55e00", "diamond")}
BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")


@dataclass(frozen=True, slots=True)
class Metered(Model):
    """An account counts cached replies and their tokens too, so a rerun reports the same spend."""

    accounts: list = field(default_factory=list)

    def charged_to(self, account):
        self.accounts.append(account)
        return Model.charged_to(self, account)


@contextmanager
def regulars(name):
    data = Path(os.environ["TIDEMEM_DATA"]) / name
    files = {"events": str(data / "interactions.parquet"), "items": str(data / "items.parquet")}
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "regulars.parquet")
        duckdb.sql(SLICE, params=files | {"category": CATEGORIES.get(name, "")}).write_parquet(
            str(log)
        )
        with open_dataset(log, Path(files["items"]), only_logged_items=True) as dataset:
            yield dataset


def measure(dataset, model, arms, users, changes):
    """A row for each arm. All of the spend goes to the users who are scored."""
    encoder = CachedEncoder(SentenceEncoder(DEFAULT_ENCODER), cache_folder())
    metered, rows, gained = Metered(model.backend, model.cache), [], []
    for rate, choice in arms:
        options = Options(
            systems=("tidemem",),
            candidates=Candidates("uniform", 99),  # so few events would have too few hits in all
            score_from=time_at(dataset, dataset.summary.events // 5),
            only_logged_items=True,
            users=users,
            changes=(f"calls_per_event={rate}", f"choose_by={choice}", *changes),
        )
        events = schedule(dataset, options, Settings().seed).reflected_events
        done = replay(dataset, options, Settings(), encoder, models=Models(metered))
        account, usage = metered.accounts[-1], done.results.lm
        spend = {"calls": account.calls, "tokens": account.tokens, "failures": usage.failures}
        rows.append({"rate": rate, "choice": choice, "per_event": account.calls / events, **spend})
        gained.append(gains(done.outcome.ranks["tidemem"]))
        print(f"{rate} by {choice}: {usage.calls} calls were not cached", file=sys.stderr)
    resampled = Resampled.of(np.stack(gained, axis=1), [e.user_id for e in done.outcome.events])
    size, name = dataset.summary, model.backend.name
    worded = sum(note.writer == name for note in done.view.memory.notes.values())
    print(
        f"{size.events:,} events, {size.users:,} users and {size.items:,} items. "
        f"{resampled.users} scored users have {events:,} events, and {resampled.events:,} are "
        f"scored. In the last arm {name} worded {worded} notes.\n"
    )
    return [
        row | {"scores": resampled.scores(at), "gain": resampled.difference(at, 0)}
        for at, row in enumerate(rows)
    ]


def show(rows):
    heads = ["Allowed", "Chosen by", "Calls", "Calls per event", "Tokens", "Failures"]
    heads += [head for metric in METRICS for head in (metric.upper(), "Against no calls")]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for row in rows:
        cells = [row["rate"], row["choice"] if row["rate"] else "", row["calls"]]
        cells += [f"{row['per_event']:.3f}", f"{row['tokens']:,}", row["failures"]]
        for metric in METRICS:
            bounds = (row["gain"][metric], *row["gain"]["ci95"][metric])
            gain = "{:+.3f} [{:+.3f}, {:+.3f}]".format(*bounds) if row["rate"] else ""
            cells += [f"{row['scores'][metric]:.3f}", gain]
        print(f"| {' | '.join(map(str, cells))} |")


def plot(rows):
    """A log scale has no zero, so no calls stands one step below the least."""
    free, none = rows[0], 0.001
    titles = [f"{m.upper()}, less {free['scores'][m]:.3f} with no calls" for m in METRICS]
    figure = make_subplots(cols=len(METRICS), subplot_titles=titles, shared_yaxes=True)
    for column, metric in enumerate(METRICS, 1):
        for choice, (colour, symbol) in STYLES.items():
            own = [free, *(row for row in rows[1:] if row["choice"] == choice)]
            if own == [free]:
                continue
            gain = np.array([row["gain"][metric] for row in own])
            low, high = np.array([row["gain"]["ci95"][metric] for row in own]).T
            figure.add_scatter(
                x=[row["per_event"] or none for row in own],
                y=gain,
                error_y={"array": high - gain, "arrayminus": gain - low, "thickness": 1.5},
                marker={"color": colour, "symbol": symbol, "size": 9},
                name=f"Chosen by {choice}".replace("by random", "at random"),
                showlegend=column == 1,
                row=1,
                col=column,
            )
    figure.update_xaxes(
        title="Calls per event, as measured",
        type="log",
        range=np.log10([none / 1.5, 1.5]),
        tickvals=[none, 0.01, 0.1, 1],
        ticktext=["0", "0.01", "0.1", "1"],
    )
    figure.update_yaxes(zerolinecolor="#555", zerolinewidth=1)
    figure.update_yaxes(title="Paired difference, 95% interval", col=1)
    figure.update_annotations(font_size=14)
    margin, legend = {"l": 70, "r": 10, "t": 35, "b": 10}, {"orientation": "h", "y": -0.25}
    return figure.update_layout(template="plotly_white", margin=margin, legend=legend)


def svg(figure, chromium):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.set_content(figure.to_html(div_id="plot"), timeout=0)
        url = page.evaluate("Plotly.toImage('plot', {format: 'svg', width: 760, height: 340})")
    return unquote(url.partition(",")[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lm", metavar="MODEL", help="as for tidemem replay --lm")
    parser.add_argument("--log", default="steam-2018", help="a folder in TIDEMEM_DATA")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--plot", action="store_true", help=f"draw {PLOT.name}")
    parser.add_argument("--users", type=int, default=150, help="how many are scored")
    parser.add_argument("--sweep", action="store_true", help="add other rates, and random choice")
    arguments = parser.parse_args()
    if arguments.users < 2:
        parser.error("an interval takes two users or more")
    chromium = next(filter(None, map(shutil.which, BROWSERS)), None)
    if arguments.plot and not chromium:
        sys.exit(f"drawing needs one of {', '.join(BROWSERS)} on PATH")
    model = open_model(arguments.lm, "TIDEMEM_LM_API_KEY", cache_folder(), Limits())
    arms = sorted(ARMS + SWEEP, key=lambda arm: arm[0]) if arguments.sweep else ARMS
    with regulars(arguments.log) as dataset:
        rows = measure(dataset, model, arms, arguments.users, arguments.set)
    show(rows)
    if arguments.plot:
        PLOT.write_text(svg(plot(rows), chromium))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))

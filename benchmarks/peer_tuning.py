"""Try a peer's settings on the tenth of a log before its scored window, which is cut off.

    peer_tuning.py steam als factors=64,128 alpha=5,20 [--sample N]

Every combination is tried, as a change to peers/settings.toml. It needs what peer.py needs.
"""

import argparse
import itertools
import json

import numpy as np
import pyarrow.parquet as pq
from peers.logs import FOLDERS, PEERS, files, peer_for
from threadpoolctl import threadpool_limits

from tidemem.replay.api import replay


def tuning_log(log):
    """The events before the scored window, and the time at which their last part begins."""
    events = pq.read_table(files(log)[0])
    times = events["timestamp"].to_numpy()
    first, end = np.sort(times)[[len(times) * 7 // 10, len(times) * 4 // 5]]
    return events.filter(times < end), float(first)


def try_settings(log, peer, trials, sample):
    events, first = tuning_log(log)
    rankers = {json.dumps(changes): peer_for(log, peer, **changes) for changes in trials}
    with threadpool_limits(1):
        tables = replay(
            events, files(log)[1], systems=(), rankers=rankers, score_from=first, sample=sample
        )
    for name, found in tables.results["systems"].items():
        scores = f"HR@10 {found['hr@10']:.4f}  NDCG@10 {found['ndcg@10']:.4f}"
        print(f"{scores}  {rankers[name].seconds.total():4.0f} s  {name}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("log", choices=FOLDERS)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("changes", nargs="*", metavar="SETTING=VALUE,...")
    parser.add_argument("--sample", type=int, help="score only so many events")
    given = parser.parse_args()
    pairs = (change.partition("=")[::2] for change in given.changes)
    grid = {key: json.loads(f"[{values}]") for key, values in pairs}
    trials = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
    try_settings(given.log, given.peer, trials, given.sample)

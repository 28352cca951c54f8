"""The flags of `tidemem paper`."""

from argparse import ArgumentParser

from tidemem.cli.commands.replay import flags as replay
from tidemem.replay.evaluation.options import BASELINES

SUMMARY = "run a paper's protocol, and print its figures beside ours"
_EVERY_PAPER: dict[str, object] = {"protocol": "loo", "candidates": "uniform:9", "seed": 42}
_BESIDE = ",".join(("plain-llm", *BASELINES))
_PAPERS: dict[str, dict[str, object]] = {
    "memrec": {"systems": f"memrec,{_BESIDE}", "users": 1000},
    "atomrec": {"systems": f"atomrec,memrec,{_BESIDE}", "users": 1000},
    "steam": {
        "systems": f"steam,{_BESIDE}",
        "users": 100,
        "simulate": True,
        "diversity": True,
    },
}


def add_flags(command: ArgumentParser) -> None:
    papers = command.add_subparsers(dest="paper", required=True)
    for name, defaults in _PAPERS.items():
        summary = "`replay`, with the paper's defaults: " + ", ".join(
            f"{key} {value}" for key, value in (_EVERY_PAPER | defaults).items()
        )
        replay.add_flags(paper := papers.add_parser(name, description=summary, allow_abbrev=False))
        paper.set_defaults(**_EVERY_PAPER, **defaults)

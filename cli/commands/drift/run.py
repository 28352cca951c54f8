"""Runs `tidemem drift`."""

from argparse import Namespace

from tidemem.cli.commands.replay.run import options_of, replay_as_flagged, show_ending
from tidemem.cli.commands.shadow.run import follow
from tidemem.cli.display.drift import drift_report
from tidemem.cli.display.lm_results import show_lm_results
from tidemem.cli.display.results import authorship
from tidemem.cli.display.terminal import show, show_json
from tidemem.replay.drift.scenarios import load_scenario


def run(arguments: Namespace) -> None:
    if arguments.live:
        follow(arguments, load_scenario(arguments.scenario))
        return
    options = options_of(arguments, load_scenario(arguments.scenario))
    if (done := replay_as_flagged(arguments, options)) is None:
        return
    results, drift = done.results, done.results.drift
    if arguments.json:
        show_json(results)
        return
    assert drift is not None
    show(*drift_report(drift, results.candidates))
    if results.memory:
        show(authorship(results.memory.writer))
    show_lm_results(results)
    show_ending(done, arguments.out)

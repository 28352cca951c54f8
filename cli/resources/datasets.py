"""The dataset that a command's flags name."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from tidemem.cli.display.terminal import warn
from tidemem.replay.keywords import record_of
from tidemem.replay.progress import Progress
from tidemem.replay.readers.dataset import Dataset, open_dataset
from tidemem.replay.readers.reading import ReadOptions


@contextmanager
def dataset_of(arguments: Namespace, progress: Progress) -> Iterator[Dataset]:
    """Read the log and its items, and print their warnings."""
    with open_dataset(
        arguments.log,
        arguments.items,
        reading=record_of(ReadOptions, vars(arguments)),
        only_logged_items=getattr(arguments, "only_logged_items", False),
        progress=progress,
    ) as dataset:
        warn(*dataset.warnings())
        yield dataset

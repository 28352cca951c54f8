"""The dataset that a command's flags name."""

from argparse import Namespace
from contextlib import AbstractContextManager

from tidemem.replay.progress import Progress
from tidemem.replay.readers.dataset import Dataset, open_dataset
from tidemem.replay.readers.reading import Reading


def dataset_of(
    arguments: Namespace, progress: Progress, *, only_logged_items: bool = False
) -> AbstractContextManager[Dataset]:
    reading = Reading(
        columns=arguments.columns,
        item_columns=arguments.item_columns,
        date_format=arguments.date_format,
        timezone=arguments.timezone,
        encoding=arguments.encoding,
        separator=arguments.separator,
        quotes=not arguments.no_quotes,
        members=tuple(arguments.member),
        query=arguments.query,
        rejects=arguments.rejects,
        max_rejects=arguments.max_rejects,
    )
    return open_dataset(
        arguments.log,
        arguments.items,
        reading=reading,
        only_logged_items=only_logged_items,
        progress=progress,
    )

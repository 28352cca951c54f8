"""The papers' data sets, in their own forms. The contents here are invented."""

import numpy as np
import pytest

from tidemem.replay.evaluation.past import Past
from tidemem.replay.papers.diversity import diversity
from tidemem.replay.readers.dataset import open_dataset
from tidemem.schemas.wire import Item
from tidemem.state.vectors import pack

FLAGS = "|0|0|0|0|0|1|0|0|1" + "|0" * 10
FORMS = {
    "100K": ("7\t12\t4\t881250949\n", f"12|Café Noon (1995)|01-Jan-1995||x{FLAGS}\n", "latin-1"),
    "1M": ("7::12::4::881250949\n", "12::Café Noon (1995)::Comedy|Drama\n", "latin-1"),
    "latest": (
        "userId,movieId,rating,timestamp\n7,12,4.0,881250949\n",
        "movieId,title,genres\n12,Café Noon (1995),Comedy|Drama\n",
        "utf-8",
    ),
}


def read(folder, log, items, encoding):
    (folder / "log").write_text(log)
    (folder / "items").write_text(items, encoding)
    with open_dataset(folder / "log", folder / "items") as dataset:
        events = dataset.select("SELECT user_id, item_id, rating, timestamp FROM events")
        return list(events), dataset.items


@pytest.mark.parametrize("form", FORMS)
def test_movielens(tmp_path, form):
    film = Item("12", "Café Noon (1995)", categories=("Comedy", "Drama"))
    assert read(tmp_path, *FORMS[form]) == ([("7", "12", 4, 881250949)], [film])


def test_instructrec(tmp_path):
    log = "user_id\titem_id\trating\ttimestamp\n0\t0\t5\t1\n"
    items = 'item_id\tasin\ttitle\tdescription\n0\t0001\t"A ""Tale"""\tnan\n'
    assert read(tmp_path, log, items, "utf-8") == ([("0", "0", 5, 1)], [Item("0", 'A "Tale"')])


def test_diversity_of_known_lists():
    items = [Item(id_, categories=(kind,)) for id_, kind in zip("abcd", "xxyz", strict=True)]
    vectors = [pack(np.eye(3, dtype=np.float32)[axis]) for axis in (0, 0, 1, 2)]
    assert diversity(["abcd"], Past(items, vectors, 3).catalogue) == pytest.approx(
        {"categories_per_slot": 0.75, "intra_list_distance": 5 / 6, "category_entropy": 1.5}
    )

"""A view whose events stay in a temporary file, beside one that holds them."""

import random
import sqlite3

import pytest
from builders import Driver, shelf, tables_of, tasteful_log

from tidemem.operators.explain.explanation import explain
from tidemem.operators.pruning.absorb import absorb
from tidemem.schemas.errors import InputError
from tidemem.schemas.tables import Table
from tidemem.state.view import View
from tidemem.streams import view_builder
from tidemem.streams.relearn import relearn
from tidemem.streams.view_builder import ViewBuilder


@pytest.fixture(scope="module")
def pipeline():
    pipeline = Driver(shelf())
    pipeline.send_daily(tasteful_log())
    return pipeline


def test_rows_in_any_order_give_the_lists_and_ranker_that_a_whole_view_does(pipeline, monkeypatch):
    monkeypatch.setattr(view_builder, "_ABSORBED_AT_ONCE", 7)
    rows = [row for table in Table for row in pipeline.view.rows(table)]
    whole, builder = View(pipeline.encoder.dimension), ViewBuilder(pipeline.encoder.dimension)
    for row in random.Random(0).sample(rows, len(rows)):
        whole.put(row)
        builder.put(row)
    absorb(whole, settings := pipeline.settings)
    built = builder.build(settings)
    assert (tables_of(built), built.sizes()) == (tables_of(whole), whole.sizes())
    for user in ("u0", "u1", "nobody"):
        assert explain(user, 5, built, settings) == explain(user, 5, whole, settings)
    assert relearn(built, settings, int) == relearn(whole, settings, int)


def test_a_full_disk_is_named(pipeline, monkeypatch):
    def tiny(*given, **options):
        (sql := connect(*given, **options)).execute("PRAGMA max_page_count = 4")
        return sql

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", tiny)
    builder = ViewBuilder(8)
    with pytest.raises(InputError, match=r"disk is full. Set TMPDIR"):
        list(map(builder.put, pipeline.view.events.rows()))

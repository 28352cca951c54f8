import json

import pytest
from awkward import EVENTS, HEADER, RECORDS, ROWS, parquet, read, save, text, workbook

from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.readers.reading import ReadOptions
from tidemem.schemas.errors import InputError

FORMS = {
    "csv": text(separator=";").encode("utf-16"),
    "json": json.dumps(RECORDS),
    "python": "\n".join(map(repr, RECORDS)),
    "parquet": parquet(**dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))),
    "xlsx": workbook(Log=[HEADER, *ROWS]),
    "parts": {"a.csv": text(ROWS[:1]), "b.json": json.dumps(RECORDS[1:])},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_query_sees_any_file_as_it_is_written(form):
    assert read(FORMS[form], query="FROM log").events == EVENTS


def test_a_query_guesses_no_dates_and_adds_no_quotes_to_mixed_ids():
    rows = [{"user_id": id_, "item_id": "i", "timestamp": "01-02-2024"} for id_ in (7, "a")]
    with pytest.raises(InputError, match="--date-format day-first"):
        read(json.dumps(rows), query="FROM log")
    events = read(json.dumps(rows), query="FROM log", date_format="day-first").events
    assert [event.user_id for event in events] == ["7", "a"]


def test_a_broken_row_under_a_query_is_still_counted():
    assert read(text() + "u,i\n", query="FROM log").rejects == [(5, "2 fields under 4 columns")]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELEC 1", "--query failed: Parser Error"),
        ("FROM orders", "orders does not exist.*Its tables are: log"),
        ("SELECT nobody FROM log", "nobody"),
        ("SELECT user_id::INT FROM log", "Could not convert"),
        ("SELECT user_id FROM log", "the result of --query has the columns user_id"),
        ("FROM log WHERE false", "the result of --query has no rows"),
        ("DROP VIEW log", "one SELECT"),
    ],
)
def test_a_wrong_query_is_refused_with_the_cause(query, cause):
    with pytest.raises(InputError, match=cause):
        read(text(), query=query)


def test_a_query_reads_only_the_files_that_the_fingerprint_covers(tmp_path):
    with pytest.raises(InputError, match="disabled"):
        read(text(), query=f"FROM '{save(tmp_path / 'other.csv', text())}'")

    def fingerprint(second, query="FROM a UNION FROM b"):
        folder = save(tmp_path / "log", {"a.csv": text(), "b.csv": second})
        with open_dataset(folder, reading=ReadOptions(query=query)) as dataset:
            return dataset.fingerprint

    others = [fingerprint(text(ROWS[:1])), fingerprint(text(), "FROM b UNION FROM a")]
    assert len({fingerprint(text()), *others}) == 3

"""Compressed files, archives, folders and workbooks."""

import bz2
import gzip
import json
import lzma
import pickle
import zipfile

import pyarrow as pa
import pytest
from awkward import EVENTS, HEADER, RECORDS, ROWS, read, save, tarred, text, workbook, zipped

from tidemem.replay.readers.formats import open_scan
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.sources import SourceFinder
from tidemem.schemas.errors import InputError
from tidemem.schemas.wire import Item

CSV = text().encode()
ITEMS = "item_id,title\n1e5,Tea\n"
PARTS = {
    "part-10.json": json.dumps(RECORDS[1:]),
    "part-2.csv.gz": gzip.compress(text(ROWS[:1]).encode(), mtime=0),
    "part-3.csv": text([]),
    "more/products.csv": ITEMS,
    "more/users.csv": "user_id,name,created\nZoë,Zoë,2020-01-01\n",
    "README": "user id, item id, time\n",
    "__MACOSX/._part-2.csv": b"\0\5\26\7",
}
PACKED = {
    "gzip": gzip.compress(CSV, mtime=0),
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV, preset=0),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "zip": zipped({"log": CSV}),
    "tar": tarred({"a": text(ROWS[:1]), "b": text(ROWS[1:])})[:2560],  # without its padding
    "gzipped tar": gzip.compress(tarred({"log": CSV}), mtime=0),
    "a zip in a zip": zipped({"in": zipped({"log": CSV}), "z": ""}, zipfile.ZIP_STORED),
    "xlsx": workbook(Log=[HEADER, *ROWS]),
}


@pytest.mark.parametrize("form", PACKED)
def test_an_archive_is_read_whole_or_refused_wherever_it_is_cut(form):
    whole = PACKED[form]
    assert read(whole).events == EVENTS
    for size in {*range(16, len(whole), len(whole) // 10), min(1024, len(whole) - 1)}:
        with pytest.raises(InputError, match="cut off"):
            read(whole[:size])


@pytest.mark.parametrize("pack", [dict, zipped, tarred])
def test_parts_are_one_log_and_items_beside_them_are_its_items(pack):
    found = read(pack(PARTS))
    assert found[:3] == (EVENTS, [Item("1e5", "Tea")], [])
    assert "users.csv (neither a log nor items)" in found.warnings
    assert read(pack(PARTS), members=("part-2*",))[:2] == (EVENTS[:1], [])
    assert read(CSV, pack(PARTS)).items == found.items


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (PACKED["gzip"][:-9], "bad is cut off"),
        ("user_id,item_id\nu,i\n", "bad has the columns.*--member"),
        (text(header=()), "bad has no header"),
        (json.dumps(RECORDS)[:-1], "bad is cut off"),
    ],
    ids=["gzip", "columns", "header", "array"],
)
def test_a_broken_part_is_an_error_not_a_shorter_log(part, cause):
    with pytest.raises(InputError, match=cause):
        read({"good": CSV, "bad": part})
    assert read({"good": CSV, "bad": part}, members=("good",)).events == EVENTS


def test_a_publishers_other_tables_stay_out_of_the_log():
    review = {"user_id": "u", "business_id": "b", "date": "2024-01-01", "review_id": "r"}
    yelp = {
        "review.json": review,
        "tip.json": review | {"review_id": None, "compliment_count": 0},
        "business.json": {"business_id": "b", "name": "Café"},
        "checkin.json": {"business_id": "b", "date": "2024-01-01, 2024-01-02"},
    }
    found = read(tarred({name: json.dumps(row) for name, row in yelp.items()}))
    assert ([e.event_id for e in found.events], found.items) == (["r"], [Item("b", "Café")])
    movielens = {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,2,4,881250949\n",
        "tags.csv": "userId,movieId,tag,timestamp\n1,2,funny,881250950\n",
        "movies.csv": "movieId,title\n2,Noon\n",
        "links.csv": "movieId,imdbId\n2,0114709\n",
    }
    found = read(zipped(movielens))
    assert ([e.rating for e in found.events], found.items) == ([4], [Item("2", "Noon")])


def test_a_workbooks_visible_sheets_are_its_tables():
    book = workbook(
        lambda book: setattr(book["Old"], "sheet_state", "hidden"),
        Notes=[["Exported by hand"]],
        Log=[HEADER, *ROWS, ("two\nlines",), ("u",)],
        Old=[HEADER, *ROWS],
        Items=[("item_id", "title"), ("1e5", "Tea")],
    )
    found = read(book)
    assert found[:2] == (EVENTS, [Item("1e5", "Tea")])
    assert [line for line, _ in found.rejects] == [5, 6]
    assert "Old (a hidden sheet)" in found.warnings


def test_a_compressed_text_is_read_with_no_unpacked_copy(tmp_path):
    (source,) = SourceFinder(tmp_path).find([path := save(tmp_path / "log", PACKED["gzip"])])
    assert [row for b in open_scan(source, ReadOptions())(None) for row in b.lines] == [2, 3, 4]
    assert [*tmp_path.iterdir()] == [path]


def test_a_members_path_is_never_written_to(tmp_path):
    assert read(tarred({str(tmp_path / "escaped"): CSV})).events == EVENTS
    assert not (tmp_path / "escaped").exists()


def test_a_pickle_is_named_and_never_opened():
    with pytest.raises(InputError, match="a pickle, which is never opened"):
        read(pickle.dumps(RECORDS))

"""Separators, encodings, headers and column names."""

import csv
import io
import json

import pytest
from awkward import EVENTS, HEADER, RECORDS, ROWS, read, text, timed, workbook
from hypothesis import given
from hypothesis import strategies as st

from tidemem.replay.readers.formats import open_scan
from tidemem.replay.readers.reading import ReadOptions
from tidemem.replay.readers.sources import TableSource
from tidemem.schemas.errors import InputError
from tidemem.schemas.wire import Item

CSV = text()
ATOMIC = ("user_id:token", "item_id:token", "timestamp:float", "rating:float")
IN_ORDER = dict(zip(HEADER, "1234", strict=True))
SAME = {
    "decimal commas": text(separator=";").replace(".", ","),
    "bars": text(separator="|"),
    "spaces": text(separator=" "),
    "a declared separator": "sep=^\n" + text(separator="^"),
    "windows-1252": CSV.encode("cp1252"),
    "utf-16 with no mark": CSV.encode("utf-16-be"),
    "utf-32": CSV.encode("utf-32"),
    "old mac line ends": CSV.replace("\n", "\r"),
    "a title": 'Sales; by "user, item\nCustomer ID,1234\nDate,2024-03-01\n,,,\n' + CSV,
    "a code fence": f"```csv\n{CSV}```\n",
    "a separator after each row": text([(*row, "") for row in ROWS]),
    "a separator after the header": text(header=(*HEADER, "")),
    "two files joined": text(ROWS[:1]) + "\ufeff" + text(ROWS[1:]),
    "other spellings": text(header=("USERID", "Item-Id ", "Time Stamp (UTC)", "RATING")),
    "other names": text(header=("Customer ID", "SKU", "created_at", "Stars")),
    "an id beside a name": text(
        [(*r, "x") for r in ROWS], ("uid", "book_id", "ts", "rating", "book")
    ),
    "a repeated unused column": text([(*row, 1, 2) for row in ROWS], (*HEADER, "n", "n")),
    "an order's id": text([(*row, 1) for row in ROWS], (*HEADER, "order_id")),
    "a date and a clock": text(timed("{:%d.%m.%Y,%H:%M}".format), ("user,item,date,time,rating",)),
    "recbole": text(header=ATOMIC, separator="\t"),
    "a json array": json.dumps(RECORDS),
    "an indented array in windows-1252": json.dumps(RECORDS, indent=1, ensure_ascii=False).encode(
        "cp1252"
    ),
    "a comma after the last": json.dumps(RECORDS)[:-1] + ",\n]\n",
    "a fenced array": f"```json\n{json.dumps(RECORDS)}\n```",
    "indented objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "json with other names": json.dumps(RECORDS).replace("r_id", "rId").replace("item_", "product"),
    "json arrays": "\n".join(map(json.dumps, [HEADER, *ROWS])),
    "python literals": "\n".join(map(repr, RECORDS)),
    "xlsx": workbook(Log=[["Sales"], [], HEADER, *timed(lambda at: at.replace(tzinfo=None))]),
}


@pytest.mark.parametrize("form", SAME)
def test_an_ordinary_file_gives_the_same_events_as_a_clean_one(form):
    assert read(SAME[form])[:3] == (EVENTS, [], [])


SETTLED = {
    "no header.*--columns user_id,item_id,timestamp,rating": (
        text(header=()),
        {"columns": IN_ORDER},
    ),
    "log has no header": ("\n".join(map(json.dumps, ROWS)), {"columns": IN_ORDER}),
    "has the columns Wer, Was.*--columns user_id=COLUMN": (
        text(header=("Wer", "Was", "Wann", "rating")),
        {"columns": {"user_id": "wer", "item_id": "Was", "timestamp": "3"}},
    ),
    "item_id could be the column 'product_id' or 'sku'.*--columns": (
        text([(*row, 1) for row in ROWS], ("user", "sku", "date", "rating", "product_id")),
        {"columns": {"item_id": "sku"}},
    ),
    "--separator": (text(separator="~"), {"separator": "~"}),
    "not closed.*--no-quotes": (
        text([(*row, '"so') for row in ROWS], (*HEADER, "note"), "\t"),
        {"quotes": False},
    ),
}


@pytest.mark.parametrize("message", SETTLED)
def test_an_ambiguous_file_is_refused_with_the_flag_that_settles_it(message):
    log, flags = SETTLED[message]
    with pytest.raises(InputError, match=message):
        read(log)
    assert read(log, **flags)[:3] == (EVENTS, [], [])


@pytest.mark.parametrize("log", [CSV, {"part.csv": CSV}], ids=["file", "folder"])
def test_a_flag_that_names_no_column_is_refused(log):
    with pytest.raises(InputError, match="--columns names"):
        read(log, columns={"rating": "Sterne"})


def test_a_guessed_encoding_is_told_and_another_script_is_never_guessed():
    assert "read as Windows-1252" in read(CSV.encode("cp1252")).warnings
    log = CSV.replace("Zoë", "Зинаида").encode("cp1251")
    with pytest.raises(InputError, match="--encoding"):
        read(log)
    found = read(log, "item_id,title\n1e5,Чай\n", encoding="cp1251")
    assert (found.events[0].user_id, found.items[0].title) == ("Зинаида", "Чай")


@pytest.mark.parametrize("row", ["A2SUAM1J3GNN3B,0000013714", "0000013714,A2SUAM1J3GNN3B"])
def test_amazons_bare_ratings_are_known_by_their_ids_in_either_order(row):
    (seen,) = read(f"{row},5.0,1252800000\n").events
    assert (seen.user_id, seen.item_id, seen.rating) == ("A2SUAM1J3GNN3B", "0000013714", 5)


@pytest.mark.parametrize(
    ("log", "line", "cause"),
    [
        (CSV + "Total,1488703,5116868100,12.5\n", 5, "a row of totals"),
        ("u,i,1704067200,1\n" + CSV, 1, "a row of data above the header"),
        (CSV + "u,i,1704067200,4,5\n", 5, "5 fields under 4 columns"),
        (json.dumps([*RECORDS, 7], indent=0), 4, "the record is 7; expected a JSON object"),
    ],
    ids=["totals", "above", "comma", "array"],
)
def test_what_is_not_an_event_is_rejected_with_its_line(log, line, cause):
    assert read(log)[:3] == (EVENTS, [], [(line, cause)])


def test_rows_swallowed_by_two_stray_quotes_are_told():
    log = 'user_id,item_id,timestamp,text\na,i,1704067200,"so\nb,i,1704067200,a 12"\n'
    assert "line 2: a quoted field holds lines that look like rows" in read(log).warnings


@pytest.mark.parametrize("separator", ",;|\t")
@pytest.mark.parametrize("said", ["plain", "a{}b", 'a 12" pan', "two\nlines"])
def test_quotes_around_every_cell_are_dropped_and_those_within_kept(tmp_path, separator, said):
    said, rejects = said.format(separator), tmp_path / "rejects.csv"
    rows = [(*HEADER[:3], "text"), ("u", "i", "1", said), ("u", "i", "never", "")]
    csv.writer(log := io.StringIO(), delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    (seen,) = read(log.getvalue(), rejects=rejects).events
    assert (seen.user_id, seen.text) == ("u", said)
    assert '""never""' in rejects.read_text()


def test_a_score_of_words_is_not_taken_for_a_rating():
    (seen,) = read("user_id,item_id,timestamp,score\nu,i,1,high\n").events
    assert seen.rating is None


ITEMS = {
    "other names": "Catalogue\nID;Product Name;Genre\n007;Café;Home|Tea\n".encode("cp1252"),
    "a pandas list": "item_id,title,categories\n007,Café,\"['Home', 'Tea']\"\n",
    "recbole words": "item_id:token\tmovie_title:token_seq\tclass:token_seq\n007\tCafé\tHome Tea\n",
    "recbole names": "item_id:token\ttitle:token\tcategories:token_seq\n007\tCafé\t'Home', 'Tea'\n",
    "an array": '[{"SKU": "007", "name": "Café", "category": ["Home", "Tea"], "price": NaN}]',
    "zeros shown by a cell's format": workbook(
        lambda book: setattr(book["Items"]["A2"], "number_format", "000"),
        Items=[("item_id", "title", "categories", "brand"), (7, "Café", "Home, Tea", "#N/A")],
    ),
}


@pytest.mark.parametrize("form", ITEMS)
def test_items_come_in_the_same_forms(form):
    assert read(CSV, ITEMS[form]).items == [Item("007", "Café", categories=("Home", "Tea"))]


def test_items_with_no_header_lose_no_row():
    found = read(CSV, "a,Book\nb,Bike\n", item_columns={"item_id": "1", "title": "2"})
    assert found.items == [Item("a", "Book"), Item("b", "Bike")]


def test_words_in_the_data_are_not_taken_for_the_header():
    (item,) = read(CSV, "item_id,kind,tag\na,Book,Review\n").items
    assert item == Item("a", attributes={"kind": "Book", "tag": "Review"})


CELLS = st.sampled_from(["a", "", " b ", '"c"', '"d,e"', '"f""g"', 'h"', ' "i"', '"j"k', '"', "é"])


@given(st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=3), st.booleans())
def test_a_block_gives_the_same_rows_scanned_as_row_by_row(tmp_path_factory, rows, quotes):
    path = tmp_path_factory.getbasetemp() / "block.csv"
    path.write_text(text(rows, HEADER[:3]), "utf-8")

    def parsed():
        try:
            batches = [
                *open_scan(TableSource("log", path, path, path.parent), ReadOptions(quotes=quotes))(
                    None
                )
            ]
        except InputError as error:
            return str(error)
        return [([*batch.lines], [*batch.fields()], batch.bad_rows) for batch in batches]

    scanned = parsed()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tidemem.replay.readers.delimited.DelimitedScan._scanned", lambda *_: None)
        assert parsed() == scanned


@given(st.lists(st.lists(CELLS, min_size=2, max_size=4), max_size=5), st.booleans())
def test_every_line_is_in_a_row_or_a_bad_row_unless_the_file_is_refused(
    tmp_path_factory, rows, quotes
):
    folder = tmp_path_factory.getbasetemp()
    (path := folder / "lines.csv").write_text(log := text([("u", *r) for r in rows]), "utf-8")
    try:
        batches = [
            *open_scan(TableSource("log", path, path, folder), ReadOptions(quotes=quotes))(None)
        ]
    except InputError as error:
        batches = str(error)
    if isinstance(batches, str):
        assert "a quoted field is not closed" in batches
        return
    found = [(line, b.text_of(at)) for b in batches for at, line in enumerate(b.lines)]
    found += [(row.line, row.text) for batch in batches for row in batch.bad_rows]
    assert (
        "".join(row.removesuffix("\n") + "\n" for _, row in sorted(found)) == log.partition("\n")[2]
    )


@pytest.mark.parametrize("following", [3, 70_000], ids=["short", "past a block"])
def test_a_quote_that_is_never_closed_refuses_the_file_wherever_it_is(following):
    rows = "u,i,1704067200,4\n"
    with pytest.raises(InputError, match="line 302: a quoted field is not closed"):
        read(text([]) + rows * 300 + 'u,i,1704067200,"4\n' + rows * following)


def test_a_misplaced_quote_costs_only_its_own_row():
    found = read(text([('"a"b', "i", 1, 1), *ROWS]))
    assert (found.events, [line for line, _ in found.rejects]) == (EVENTS, [2])


def test_a_line_is_told_rightly_after_blank_lines_and_texts_of_several_lines():
    log = 'user_id,item_id,timestamp,text\n\nu,i,1,"a\n\n3,b"\n\nu,i\nu,j,2,\nu,k,soon,\nu,l,3,\n'
    found = read(log)
    assert (found.events[0].text, [line for line, _ in found.rejects]) == ("a\n\n3,b", [7, 9])

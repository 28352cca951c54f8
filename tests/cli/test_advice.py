"""Every flag that a message suggests works when it is followed."""

import json
import re
import shlex
from pathlib import Path

import pytest
from awkward import save, text

CASES = Path(__file__).parents[1] / "replay/cases"
LOG = "user_id,item_id,timestamp\na,x,1704067200\nb,x,1704067201\nc,y,1704067202\n"
BARE = LOG.partition("\n")[2]
RECORDS = [{"user": user, "item": item, "ts": 1704067200} for user, item in ("ax", "bx", "cy")]
FLAG = re.compile(r"(?:[Gg]ive|as in|try) (--[a-z-]+(?:[ =](?!if )(?:'[^\n]*'|[^\s']*[^\s'.]))?)")
ADVISED = {
    "no header": (BARE, None),
    "row numbers": ("".join(f"{n},{row}\n" for n, row in enumerate(BARE.split())), None),
    "two rivals": (
        text([(u, u, i, "z", 1) for u, i in ("ax", "bx", "cy")], ("uid,user,sku,isbn,ts",)),
        None,
    ),
    "day or month": (re.sub(r"170\d+", "01/02/2024", LOG), None),
    "serial dates": (re.sub(r"170\d+", "45300", LOG), None),
    "an open quote": (LOG.replace("\n", ',"so\n').replace('p,"so', "p,note"), None),
    "rows in an object": (json.dumps({"count": 3, "data": RECORDS}), None),
    "another key": (LOG, "item_id,code,title\n1,x,Tea\n2,y,Pot\n"),
    "a key beside an asin": (
        LOG.replace("item_id", "book_id"),
        "asin,book_id,title\nB,x,T\nC,y,P\n",
    ),
}


def followed(tidemem, *words):
    """Run `validate`, adding each flag that it suggests, and return its last summary."""
    for _ in range(3):
        code, out, err = tidemem("validate", *words, "--json")
        if not (flag := FLAG.search(" ".join(err.split()))):
            break
        words += tuple(shlex.split(flag[1]))
    assert code == 0, err
    return json.loads(out)


@pytest.mark.parametrize("fault", ADVISED)
def test_a_suggested_flag_gives_the_right_log(tidemem, tmp_path, fault):
    log, items = ADVISED[fault]
    flags = ["--items", save(tmp_path / "items", items)] if items else []
    found = followed(tidemem, save(tmp_path / "log", log), *flags)
    counts = [found[name] for name in ("events", "users", "items", "items_with_metadata")]
    assert counts == [3, 3, 2, 2 if items else 0]


@pytest.mark.parametrize(("name", "events", "users"), [("flat.csv", 13, 4), ("nested.json", 3, 1)])
def test_the_advice_for_ga4_finds_every_user_and_the_finer_time(tidemem, name, events, users):
    found = followed(tidemem, CASES / "ga4" / name)
    assert (found["events"], found["users"], found["last"] % 1000) == (events, users, 0)


def test_no_columns_are_suggested_for_mind_whose_items_are_in_lists(tidemem):
    code, _, err = tidemem("validate", CASES / "mind")
    assert (code, "--query" in err, "--columns" in err) == (2, True, False)


def test_validate_counts_kinds_and_names_unknown_ones_and_unused_columns(tidemem, tmp_path):
    rows = [("u", "i", n, kind, 9) for n, kind in enumerate(["view", "view", "wave", ""])]
    log = save(tmp_path / "log", text(rows, ("user_id,item_id,timestamp,kind,shop",)))
    _, out, err = tidemem("validate", log, "--json")
    found = json.loads(out)
    assert (found["kinds"], found["unused_columns"]) == ({"view": 2, "wave": 1}, ["shop"])
    assert "count as plain choices: wave." in err
    shown = " ".join(tidemem("validate", log)[1].split())
    assert "Unused shop" in shown
    assert "Kinds view 2, wave 1, no kind 1" in shown

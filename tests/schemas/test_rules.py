import pytest

from tidemem.schemas.errors import InputError
from tidemem.schemas.rules import BUILT_IN, load_rules


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_rules_keep_sixteen_neighbours(name):
    rules = load_rules(name)
    assert (rules.name, rules.k, rules.min_users, rules.min_items) == (name, 16, 4, 6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[rules]]\nwhen = [["price", ">", 1]]\nmultiply = 2', "price"),
        ("[[rules]]\nmultiplier = 2", "multiplier"),
        ('[[rules]]\nonly = "users"', "needs multiply"),
        ("[[rules]]\nmultiply = nan", "multiply"),
        ("k = 3\nrules = []", "must not exceed k"),
        ("rules = [", "not valid"),
    ],
)
def test_a_bad_rules_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_rules(str(tmp_path / "mine.toml"))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="generic, books"):
        load_rules("book")

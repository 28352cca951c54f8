import pickle

from hypothesis import given
from hypothesis import strategies as st

from tidemem.schemas.tables import Event, Lineage, Table, Write
from tidemem.state.owned.events import Lineages
from tidemem.state.view import View

USER, ID = st.sampled_from(["ann", "bob", ""]), st.sampled_from("123")
LINEAGE = st.builds(Lineage, st.sampled_from(["user:ann", "item:a"]), USER, ID, ID)


@given(st.lists(st.tuples(LINEAGE, st.booleans()), max_size=40))
def test_a_table_agrees_with_a_dict(changes):
    table, plain = Lineages(), {}
    for row, is_put in changes:
        assert (table.put(row) if is_put else table.remove(row.key)) == plain.pop(row.key, None)
        plain |= {row.key: row} if is_put else {}
    assert (table, len(table)) == (plain, len(plain))
    assert set(table.of_users(["ann"])) == {r for r in plain.values() if r.user_id == "ann"}
    assert table.user_ids() == {row.user_id for row in plain.values()}


def test_deleted_rows_leave_none_of_their_bytes():
    view = View(4)
    rows = [Event("mallory", "secret", "rare-item", 1.0, 2.0, 7)]
    rows += [Lineage(owner, *rows[0].key, "hers") for owner in ("user:mallory", "item:tea")]
    for row in (Event("ann", "e", "tea", 0.0, None, 0), *rows):
        view.put(row)
    marks = {b"mallory", b"secret", b"rare-item", b"hers"}

    def held():
        content = pickle.dumps((view.events, view.lineage, view.users, view.shared))
        return {mark for mark in marks if mark in content}

    assert held() == marks
    view.apply(
        Write(Table.EVENTS if type(r) is Event else Table.LINEAGE, r.key, None) for r in rows
    )
    assert (held(), list(view.events)) == (set(), [("ann", "e")])

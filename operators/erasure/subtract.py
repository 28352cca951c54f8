"""An erasure in a live view, which takes out one user's part and derives nothing anew."""

from collections.abc import Sequence

import numpy as np

from tidemem.operators.erasure.expiry import drop_mentions
from tidemem.operators.erasure.retract import drop_visitors, retract, unlist
from tidemem.operators.pruning.absorb import deleted_by
from tidemem.operators.pruning.item_updates import updates_of
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Forgotten, Table, Write, user_hash
from tidemem.state.view import View


def subtract(writes: Sequence[Write], view: View, settings: Settings) -> None:
    """Carry out an erasure's part of the writes, in a view that has every user.

    Call it before they apply, so that the view finds nothing to derive anew for.
    """
    covers = view.forgotten.covers
    if erased := [e for e in deleted_by(writes, view) if covers(e.user_id, e.timestamp)]:
        retract(updates_of(erased, view, settings.feedback), view.shared)
    for event in erased:
        view.withdraw(event.key)
    for write in writes:
        if write.table == Table.MERGES and write.row is None:
            view.merges.remove(write.key)
        elif isinstance(write.row, Forgotten) and write.row.done:
            drop_traces(write.row, view)


def drop_traces(marker: Forgotten, view: View) -> None:
    """Once the user's events are retracted, drop their id and the items that only they named."""
    users, rows = view.users, view.shared.rows
    named = {key: id_ for key, id_ in users.names.items() if user_hash(id_) == marker.user_hash}
    drop_visitors(list(named), view.shared)
    drop_mentions(named.values(), view, -np.inf)
    for key, user_id in named.items():
        if user_id not in view.events.user_ids():  # later events are a new user's
            users.unload(user_id)
            del users.names[key]
    steps = users.histories.edges.rows
    unused = np.flatnonzero(rows.counters["events"][: len(view.catalogue)] == 0)
    unused = unused[~np.isin(unused, steps["target"][steps["counted"]])]  # as by an impression
    view.release_unnamed(unused.tolist())
    released = np.array([item for item in unused if not view.catalogue.numbers.ids[item]], "i4")
    if len(released):
        unlist(released, rows)

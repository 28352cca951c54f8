"""A few users of a run's memory: their notes, what fed each, and their recommendations."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct

from tidemem.operators.explain.explanation import Explanation, SourceEvent, explain, source_event
from tidemem.replay.report.glimpses import Glimpses, glimpses
from tidemem.replay.report.runs import Run
from tidemem.replay.runs.saved_run import open_memory
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.tables import Table, user_owner
from tidemem.state.view import View

_RECOMMENDATIONS = 5
_LATEST_EVENTS = 200
_TELLING_HISTORY = 8  # events; fewer seldom show a memory changing

_EventId = tuple[str, str]  # the user's id, and the event's


class Feeding(Struct, frozen=True):
    event: SourceEvent
    notes: list[str]  # the user's notes that it fed, some perhaps retired since


class ExploredUser(Struct, frozen=True):
    explanation: Explanation
    feedings: list[Feeding]  # in time order
    earlier_feedings: int  # left out
    changed: bool | None  # false for a control; null where the run records no group


class Explorer(Struct, frozen=True):
    run: str
    users: list[ExploredUser]
    glimpses: Glimpses


def explore(runs: Sequence[Run], named: Sequence[str], sampled: int) -> Explorer | None:
    """Of the first run with a memory only, as opening a large one takes many seconds."""
    run = next((run for run in runs if run.results.memory), None)
    if named and run is None:
        raise InputError("--user needs a run with a memory; replay with tidemem among --systems")
    if run is None or not (named or sampled):
        return None
    memory = open_memory(run.folder)
    view = memory.view
    sizes = zip(view.users.numbers.ids, view.users.histories.edges.size.tolist(), strict=False)
    lengths = {user_id: events for user_id, events in sizes if events}
    if unknown := [user_id for user_id in named if user_id not in lengths]:
        raise InputError(
            f"{run.folder} has no user {unknown[0]!r}; name first the run that is to be explored"
        )
    scored = set(run.users)

    def turn(user_id: str) -> tuple[bool, int, int]:
        return user_id not in scored, -min(lengths[user_id], _TELLING_HISTORY), stable_hash(user_id)

    drawn = heapq.nsmallest(sampled, lengths.keys() - set(named), key=turn)
    user_ids = list(dict.fromkeys([*named, *drawn]))
    fed = _fed_notes(run, user_ids, view)
    users = []
    for user_id in user_ids:
        feedings = _feedings(fed[user_owner(user_id)], view)
        explanation = explain(user_id, _RECOMMENDATIONS, view, memory.settings)
        latest = feedings[-_LATEST_EVENTS:]
        earlier = len(feedings) - len(latest)
        users.append(ExploredUser(explanation, latest, earlier, run.changed.get(user_id)))
    return Explorer(run.name, users, glimpses([user.explanation for user in users], view))


def _fed_notes(
    run: Run, user_ids: Sequence[str], view: View
) -> dict[str, dict[_EventId, set[str]]]:
    """By owner and event. A model may write to one user's notes on another's event."""
    fed = {user_owner(user_id): defaultdict[_EventId, set[str]](set) for user_id in user_ids}
    for event in view.events.of_users(user_ids):
        fed[user_owner(event.user_id)][event.user_id, event.event_id] = set()
    for row in (*_rows(run, Table.LINEAGE, list(fed)), *_rows(run, Table.EDITS, list(fed))):
        if row["note_id"]:
            fed[row["owner"]][row["user_id"], row["event_id"]].add(row["note_id"])
    for owner, by_event in fed.items():
        for note in view.memory.of(owner):
            for source in note.sources:
                by_event[source.user_id, source.event_id].add(note.id)
    return dict(fed)


def _rows(run: Run, table: Table, owners: list[str]) -> list[dict[str, str]]:
    path = run.folder / "memory" / f"{table}.parquet"
    try:
        with path.open("rb") as file:
            rows = pq.ParquetFile(file).read(["owner", "user_id", "event_id", "note_id"])
        return list(rows.filter(pc.is_in(rows["owner"], pa.array(owners, pa.string()))).to_pylist())
    except (OSError, KeyError, pa.ArrowException) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None


def _feedings(by_event: dict[_EventId, set[str]], view: View) -> list[Feeding]:
    events = [event for key in by_event if (event := view.events.get(key))]
    return [
        Feeding(source_event(event, view), sorted(by_event[event.user_id, event.event_id]))
        for event in sorted(events, key=lambda e: (e.timestamp, e.key))
    ]

"""An erasure across partitions: read its rows from their owners, and send them its changes."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from msgspec import Struct

from tidemem.schemas.batching import batched
from tidemem.schemas.messages import Erasure
from tidemem.schemas.tables import (
    BY_USER_ID,
    Key,
    Merge,
    Row,
    Table,
    user_hash,
    user_owner,
)
from tidemem.state.markers import Markers
from tidemem.state.view import View
from tidemem.streams.kafka.cluster import Cluster
from tidemem.streams.kafka.codec import Pair, decode_key, decode_pair, encode_write, key_prefix
from tidemem.streams.kafka.partitioner import partition_of_row
from tidemem.streams.kafka.rpc_requests import (
    RowsCitingNotes,
    RowsNamingUser,
    RowsOfOwners,
    RowsRequest,
)
from tidemem.streams.kafka.topics import CHANGELOG
from tidemem.streams.kafka.worker.tables import RocksStore
from tidemem.streams.stage import Effects, Send, Stage, StageContext, Topic
from tidemem.streams.stages.erase import ERASED_TABLES

_AT_ONCE = 500  # ids in a call, or rows in an amendment: they fit a message, however long
_NOTE_IDS_AT_ONCE = 50_000  # they are short

AskForRows = Callable[[int, RowsRequest], Awaitable[list[Pair]]]


class Amendment(Struct, frozen=True):
    """Writes that an erasure has the rows' owner make."""

    generation: int
    writes: list[Pair]


def amend(batch: Sequence[Amendment], context: StageContext) -> Effects:
    """Store what an erasure changes. One that comes again after its erasure changes nothing."""
    current = (
        amendment
        for amendment in batch
        if amendment.generation == context.view.forgotten.generation
    )
    return Effects(writes=[decode_pair(*pair) for each in current for pair in each.writes])


AMEND = Stage(Topic.AMENDMENTS, Amendment, amend, ERASED_TABLES, batch=64)


def with_amendments(effects: Effects, generation: int) -> Effects:
    """Return the `erase` stage's effects, with the writes to other partitions as amendments."""
    by_owner: defaultdict[str, list[Pair]] = defaultdict(list)
    for write in effects.writes:
        if write.table != Table.FORGOTTEN:
            owner = user_owner(write.key[0]) if write.table in BY_USER_ID else write.key[0]
            by_owner[owner].append(encode_write(write))
    sends = [
        Send(AMEND.source, owner, Amendment(generation, some))
        for owner, own in by_owner.items()
        for some in batched(own, _AT_ONCE)
    ]
    markers = [write for write in effects.writes if write.table == Table.FORGOTTEN]
    return Effects(sends + effects.sends, markers)


class ErasureReader:
    """Gathers the rows for an erasure's next step from the workers that own them."""

    def __init__(self, cluster: Cluster, forgotten: Markers, ask: AskForRows) -> None:
        self._cluster, self._forgotten, self._ask = cluster, forgotten, ask
        self._relieved_in = 0  # a generation
        self._ids: set[str] = set()  # of those being erased, which save a search for their hashes

    async def rows_to_erase(self, writers: Iterable[Topic], asked: Iterable[Erasure]) -> list[Row]:
        """Return the rows for the next step, once their writers and the last step are done."""
        generation, under_way = self._forgotten.generation, dict(self._forgotten.under_way)
        if not under_way:
            self._ids.clear()
            return []
        writers = writers if self._relieved_in != generation else ()
        await self._cluster.retrying(partial(self._cluster.barrier, (*writers, AMEND.source)))
        self._relieved_in, hashed = generation, under_way[min(under_way)].user_hash
        self._ids.update(erasure.user_id for erasure in asked)
        user_id = next((id_ for id_ in self._ids if user_hash(id_) == hashed), "")
        partitions = self._cluster.partition_counts[CHANGELOG]
        rows = await _gather(RowsNamingUser(hashed, user_id), self._ask, partitions)
        self._ids.update(row.guest_id for row in rows if isinstance(row, Merge))
        return rows


async def _gather(named: RowsNamingUser, ask: AskForRows, partitions: int) -> list[Row]:
    """Return every row that a step of the erasure may read or change."""
    found: dict[tuple[Table, Key], Any] = {}

    async def add(calls: Iterable[tuple[int, RowsRequest]]) -> None:
        for pairs in await asyncio.gather(*(ask(*call) for call in calls)):
            found.update(((w.table, w.key), w.row) for w in (decode_pair(*p) for p in pairs))

    async def everywhere(asked: RowsRequest) -> None:
        await add((number, asked) for number in range(partitions))

    async def citing(table: Table, note_ids: Iterable[str]) -> None:
        for some in batched(list(note_ids), _NOTE_IDS_AT_ONCE):
            await everywhere(RowsCitingNotes(table, frozenset(some)))

    async def of_owners(table: Table, owners: Iterable[str]) -> None:
        await add(_calls_for(table, owners, partitions))

    def rows(table: Table) -> list[Any]:
        return [row for place, row in found.items() if place[0] == table]

    await everywhere(named)
    asked: set[str] = set()
    while reworded := {edit.note_id for edit in rows(Table.EDITS) if edit.rewords} - asked:
        asked |= reworded
        await citing(Table.EDITS, reworded)
    own = {note.id for note in rows(Table.NOTES)}
    await citing(Table.NOTES, own | {edit.note_id for edit in rows(Table.EDITS)})
    await of_owners(Table.NOTES, {row.owner for row in rows(Table.EDITS) + rows(Table.NOTES)})
    return list(found.values())


async def with_events(user_ids: Iterable[str], ask: AskForRows, partitions: int) -> set[str]:
    """Return those of the users who have an event."""
    calls = _calls_for(Table.EVENTS, user_ids, partitions, only_first=True)
    found = await asyncio.gather(*(ask(*call) for call in calls))
    return {decode_key(key)[-2] for pairs in found for key, _ in pairs}


def _calls_for(
    table: Table, owners: Iterable[str], partitions: int, *, only_first: bool = False
) -> Iterator[tuple[int, RowsOfOwners]]:
    homes = defaultdict(list)
    for owner in set(owners):
        homes[partition_of_row(table, (owner,), partitions)].append(owner)
    for number, own in homes.items():
        for some in batched(own, _AT_ONCE):
            yield number, RowsOfOwners(table, some, only_first)


def view_of(rows: Iterable[Row], beside: View) -> View:
    """Return a view of only these rows, with another view's catalogue and markers."""
    view = View(beside.catalogue.dimension, beside.catalogue)
    view.forgotten = beside.forgotten
    for row in rows:
        view.put(row)
    return view


def rows_for(asked: RowsRequest, store: RocksStore, partition: int) -> Iterator[Pair]:
    """Yield the rows of one partition that a request asks for."""
    match asked:
        case RowsNamingUser(hashed, user_id):
            is_them = lru_cache(1)(lambda id_: user_hash(id_) == hashed)
            for table in BY_USER_ID:
                theirs = key_prefix(table, user_id) if user_id else key_prefix(table)
                pairs = store.scan(partition, theirs)
                yield from (pair for pair in pairs if is_them(decode_key(pair[0])[1]))
            for table in (Table.NOTES, Table.EDITS, Table.MERGES):
                yield from store.citing(partition, table, [hashed])
        case RowsCitingNotes(table, ids):
            yield from store.citing(partition, table, ids)
        case RowsOfOwners(table, owners, only_first):
            for owner in owners:
                pairs = store.scan(partition, key_prefix(table, owner))
                yield from islice(pairs, 1 if only_first else None)

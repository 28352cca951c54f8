"""Applying a worker's committed rows to its own partitions, on its disk and in its view."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from tidemem.schemas.tables import Table, Write, is_user, user_owner
from tidemem.streams.kafka.codec import decode_row, key_prefix
from tidemem.streams.kafka.partitioner import partition_of_row
from tidemem.streams.kafka.shared.shared_log import SharedLog
from tidemem.streams.kafka.worker.lease import PartitionLease, Transaction
from tidemem.streams.kafka.worker.tables import RocksStore


class Ownership:
    """Tracks the partitions that this worker serves, and applies their committed rows."""

    def __init__(self, store: RocksStore, log: SharedLog, changelog: str) -> None:
        self.lease: PartitionLease | None = None  # while its partitions are being served
        self.on_stored: Callable[[Iterable[Write]], Iterable[Write]] = iter
        self.store, self._log, self._view, self._changelog = store, log, log.view, changelog

    def serves(self, partition: int) -> bool:
        return self.lease is not None and partition in self._view.owned

    async def take_up(self, lease: PartitionLease, partitions: Collection[int]) -> None:
        """Begin to serve the partitions. Their tables must be recovered, and the view caught up."""
        lease.require()
        self.store.writing = frozenset(partitions)
        unshared = await self._log.lock.run(partial(self._take_up, set(partitions)))
        if unshared:
            await lease.commit(self._log.batch_of_copies(unshared))
        lease.require()
        self.lease = lease

    def give_up(self) -> None:
        self.lease, self.store.writing = None, frozenset()

    async def keep(self, committed: Transaction) -> None:
        """Write a committed transaction's rows to RocksDB and to the view."""
        await self._log.lock.run(partial(self._keep, committed))

    def _keep(self, committed: Transaction) -> None:
        for tp, rows in committed.outgoing.items():
            if tp.topic == self._changelog:
                self.store.write(tp.partition, rows, committed.ends[tp])
        self._view.apply_stored(self.on_stored(committed.writes))

    def _take_up(self, partitions: set[int]) -> list[Write]:
        self._view.owned = partitions
        self._view.reload()
        return list(self._unshared_notes(partitions))

    def _unshared_notes(self, partitions: set[int]) -> Iterator[Write]:
        """Yield what the shared log lacks, or has in excess, since a change of method."""
        view, copies = self._view, self._log.followed.copies[Table.NOTES]
        left = {
            key
            for key in copies
            if is_user(key[0]) and partition_of_row(Table.NOTES, key, view.partitions) in partitions
        }
        for number in partitions if view.settings.method.shares_users_notes else ():
            for _, value in self.store.scan(number, key_prefix(Table.NOTES, begins=user_owner(""))):
                left.discard((note := decode_row(Table.NOTES, value)).key)
                if copies.get(note.key) != note:
                    yield Write(Table.NOTES, note.key, note)
        yield from (Write(Table.NOTES, key, None) for key in left)

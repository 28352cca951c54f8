"""The stages' queues, and the one thread that stores every change in the order it was made.

Memory runs ahead of the disk, but the disk always holds a whole prefix of the changes: a batch's
input leaves the queue in the transaction that stores its outputs and rows.
"""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from tidemem.schemas.errors import InputError, writing_to
from tidemem.schemas.tables import Write
from tidemem.streams.lag import Lag
from tidemem.streams.local.database import Database, Queued, open_database
from tidemem.streams.stage import Send, Topic
from tidemem.streams.topology import STAGE_OF

_T = TypeVar("_T")


class Journal:
    """The stages' queues in memory, backed by the data folder."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(1, "journal")
        self._lock = threading.Lock()
        self._queues = {topic: deque[Queued]() for topic in STAGE_OF}
        self._taken = {topic: dict[int, Queued]() for topic in STAGE_OF}
        self._unstored: tuple[list[int], list[Queued], list[Write]] = ([], [], [])
        self._failure: BaseException | None = None
        self.last_id = database.last_queued()
        for queued in database.queued():
            self._queues[queued.topic].append(queued)

    def waiting(self, topic: Topic) -> int:
        with self._lock:
            return len(self._taken[topic]) + len(self._queues[topic])

    def untaken(self, topic: Topic) -> int:
        return len(self._queues[topic])

    def take(self, topic: Topic, most: int) -> list[Queued]:
        """Return a queue's next records. They count as waiting until a `change` has them done."""
        with self._lock:
            queue = self._queues[topic]
            taken = [queue.popleft() for _ in range(min(most, len(queue)))]
            self._taken[topic] |= {queued.id: queued for queued in taken}
        return taken

    def is_past(self, topic: Topic, id_: int) -> bool:
        """Return whether the topic's records up to that id are all done."""
        with self._lock:
            return all(first.id > id_ for first in itertools.islice(self._all(topic), 1))

    def lag(self) -> dict[Topic, Lag]:
        now, lag = time.time(), {}
        with self._lock:
            for topic, queue in self._queues.items():
                times = [first.sent_at for first in itertools.islice(self._all(topic), 1)]
                # An erasure is queued anew at each step, so it carries the time that it began.
                if topic == Topic.ERASURES:
                    times += [queued.record.asked_at or now for queued in self._all(topic)]
                waited = round(now - min([now, *times]), 1)
                lag[topic] = Lag(len(self._taken[topic]) + len(queue), waited)
        return lag

    def change(
        self, sends: Sequence[Send], writes: Sequence[Write] = (), done: Sequence[Queued] = ()
    ) -> None:
        """Apply a batch's results to the queues at once, and to the disk at the next `flush`."""
        now = time.time()
        with self._lock:
            finished, queued, written = self._unstored
            for record in done:
                # One that is no longer taken has been dropped. Only the disk has a dead letter.
                taken = self._taken.get(record.topic, {}).pop(record.id, None)
                if taken or record.topic == Topic.DEAD_LETTERS:
                    finished.append(record.id)
            for sent in sends:
                if sent.topic in self._queues or sent.topic == Topic.DEAD_LETTERS:
                    self.last_id += 1
                    queued.append(Queued(self.last_id, *sent, now))
                if sent.topic in self._queues:
                    self._queues[sent.topic].append(queued[-1])
            written += writes

    def flush(self) -> Future[None]:
        return self.after_storing(lambda database: None)

    def drop(self, topic: Topic, is_unwanted: Callable[[Any], bool]) -> None:
        """Take records off a queue unrun. The next `flush` stores that."""
        with self._lock:
            dropped = {queued.id for queued in self._all(topic) if is_unwanted(queued.record)}
            self._queues[topic] = deque(q for q in self._queues[topic] if q.id not in dropped)
            self._taken[topic] = {n: q for n, q in self._taken[topic].items() if n not in dropped}
            self._unstored[0].extend(dropped)

    def after_storing(self, work: Callable[[Database], _T]) -> Future[_T]:
        """Use the database, once it holds every change made so far."""

        def stored_first() -> _T:
            self._store()
            return work(self._database)

        return self._thread.submit(stored_first)

    def close(self) -> None:
        self._thread.shutdown()

    def _all(self, topic: Topic) -> Iterator[Queued]:
        return itertools.chain(self._taken[topic].values(), self._queues[topic])

    def _store(self) -> None:
        if self._failure:  # a later change must not be stored without the one that failed
            raise self._failure
        with self._lock:
            changes, self._unstored = self._unstored, ([], [], [])
        if any(changes):
            try:
                with self._database.transaction():
                    self._database.store(*changes)
            except BaseException as error:
                self._failure = error
                raise


class FolderLedger:
    """The ledger of `--budget`, in which earlier starts count as the other processes."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        spent = journal.after_storing(lambda database: database.fact("spent", tuple[int, int]))
        self._earlier: tuple[int, int] = spent.result() or (0, 0)

    def declare(self, calls: int, tokens: int) -> tuple[int, int]:
        spent = (self._earlier[0] + calls, self._earlier[1] + tokens)
        self._journal.after_storing(lambda database: database.set_fact("spent", spent)).result()
        return self._earlier


@contextmanager
def own_database(folder: Path) -> Iterator[Database]:
    """Open a data folder that no other server has. The lock goes with the process."""
    with ExitStack() as stack:
        with writing_to(folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / "lock", blocking=False, thread_local=False))
            except Timeout:
                raise InputError(
                    f"another server is using {folder}; stop it, or choose another --data-dir"
                ) from None
        yield stack.enter_context(open_database(folder))

"""The loop over a log in memory, whose faults are markers in a list."""

import asyncio
from collections import Counter, defaultdict
from contextlib import nullcontext

import pytest
from builders import Driver, event, shelf, tasteful_log
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tidemem.inference.lm import LmUnavailableError
from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.messages import Envelope
from tidemem.schemas.tables import Table
from tidemem.streams import loop
from tidemem.streams.loop import PartitionsRevokedError, run_lane, run_stages
from tidemem.streams.stage import Effects, Lane, Send, Stage, Topic
from tidemem.streams.tasks import Watch
from tidemem.streams.topology import LANES, STAGE_OF
from tidemem.streams.view_lock import StaleGenerationError

FAULTS = (None, "overtaken", "model down", "evicted", "evicted at the commit", "slow commit")


class FakeLog:
    """Each run of a batch meets the next fault. An eviction rewinds to what is committed."""

    def __init__(self, worker, faults=(), lanes=LANES, most=1000):
        self.context, self.faults, self.lanes, self.most = worker, iter(faults), lanes, most
        self.topics, self.committed, self.taken = defaultdict(list), Counter(), Counter()
        self.lease, self.commits, self.moved, self.is_before_erasure = 0, [], Watch(), False

    def send(self, topic, key, record):
        self.topics[topic].append(Send(topic, key, record))

    def drain(self):
        async def drained():
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(run_lane(n, self, self.context, 0)) for n in self.lanes]
                await self.until(
                    lambda: all(self.committed[t] == len(self.topics[t]) for t in STAGE_OF)
                )
                for task in tasks:
                    task.cancel()

        asyncio.run(asyncio.wait_for(drained(), 20))

    def view(self):
        return self.context.view

    def waiting(self, topic):
        return len(self.topics[topic]) - self.taken[topic]

    def has_batch(self, stage):
        return self.waiting(stage.source) >= stage.batch

    def take(self, lane):
        if isinstance(lane, Topic):  # as a driver asks
            return [sent.record for sent in self.topics.pop(lane, [])]
        sends = []
        for stage in lane.stages:
            own = self.topics[stage.source][self.taken[stage.source] :][
                : min(stage.batch, self.most)
            ]
            self.taken[stage.source] += len(own)
            sends += own
        return FakeBatch(self, sends)

    async def until(self, holds):
        await self.moved.until(holds)

    def evict(self):
        self.lease, self.taken = self.lease + 1, Counter(self.committed)
        self.moved.notify()
        raise PartitionsRevokedError


class FakeBatch:
    def __init__(self, log, sends):
        self.log, self.sends, self.lease = log, sends, log.lease

    def __len__(self):
        return len(self.sends)

    def running(self):
        return nullcontext()

    async def run(self, lane):
        self.fault = next(self.log.faults, None)
        if self.fault in ("overtaken", "model down"):
            raise StaleGenerationError if self.fault == "overtaken" else LmUnavailableError("down")
        if self.fault == "evicted" and self.lease == self.log.lease:
            self.log.evict()
        for _ in range(9 * (self.fault == "slow commit")):
            await asyncio.sleep(0)
        self.ran = run_stages(lane, self.sends, self.log.context, lambda s: stable_hash(s.key) % 2)

    async def predates_erasure(self):
        return self.log.is_before_erasure

    async def commit(self):
        log = self.log
        await asyncio.sleep(0)
        if self.lease != log.lease:
            raise PartitionsRevokedError
        if self.fault == "evicted at the commit":
            log.evict()
        for sent in self.ran.effects.sends:
            log.send(*sent)
        log.context.apply(self.ran.effects.writes)
        log.committed.update(sent.topic for sent in self.sends)
        log.commits.append(self.ran.records)
        log.moved.notify()

    async def until_done(self, topic):
        pass


@pytest.fixture(autouse=True, scope="module")
def no_wait_for_a_model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "_LM_RETRY_SECONDS", 0)
        yield


@settings(max_examples=15)
@given(st.lists(st.sampled_from(FAULTS), min_size=10, max_size=40), st.integers(1, 30))
def test_whatever_the_faults_each_event_counts_once_and_no_list_comes_twice(faults, most):
    log, pipeline, plain = tasteful_log(users=6, days=3), Driver(shelf(), FakeLog), Driver(shelf())
    pipeline.runtime.faults, pipeline.runtime.most = iter(faults), most
    for each in (pipeline, plain):
        each.send(*log, *log[::3], Envelope(b"{oops"))
        each.forget("u1")
    assert pipeline.tables()[Table.EVENTS] == plain.tables()[Table.EVENTS]
    assert pipeline.view.shared.rows.counters["events"].sum() == len(plain.view.events)
    lists = Counter((a.user_id, a.trigger) for a in pipeline.runtime.take(Topic.RECOMMENDATIONS))
    assert (set(lists.values()), len(pipeline.runtime.take(Topic.DEAD_LETTERS))) == ({1}, 1)


def test_a_local_event_is_answered_in_the_batch_that_validates_it_and_another_in_its_owners():
    pipeline = Driver(shelf(), FakeLog)
    users = {stable_hash(f"u{n}") % 2: f"u{n}" for n in range(9)}
    pipeline.runtime.commits.clear()
    pipeline.send(event(users[0], "tea0", 0), event(users[1], "tea1", 0))
    first = pipeline.runtime.commits[0]
    assert [len(first[t]) for t in (Topic.INTERACTIONS, Topic.INTERACTIONS_BY_USER)] == [2, 1]
    assert [query.user_id for query in first[Topic.QUERIES]] == [users[1]]
    assert [s.key for s in pipeline.runtime.topics[Topic.INTERACTIONS_BY_USER]] == [users[0]]


def echo(batch, worker):
    return Effects([Send(Topic.DRIFT, None, record) for record in batch])


def log_of(stage, faults, records, **changes):
    worker = Driver(shelf()).context
    worker = type(worker)(worker.view, replace(worker.settings, **changes), worker.encoder)
    log = FakeLog(worker, faults, [Lane((stage,))])
    for record in range(records):
        log.send(stage.source, "key", record)
    return log


@given(st.lists(st.sampled_from(FAULTS), max_size=12))
def test_batches_that_overlap_are_committed_in_order_and_skip_nothing(faults):
    log = log_of(Stage(Topic.REFLECTIONS, int, echo, batch=2, overlap=4), faults, 21)
    log.drain()
    assert log.take(Topic.DRIFT) == list(range(21))


def test_a_model_that_is_down_is_waited_for_but_not_by_a_replay_or_an_erasure():
    def drop_forgotten(batch, worker):
        return echo(batch[1:], worker)

    stage, down = (
        Stage(Topic.REFLECTIONS, int, echo, drop_forgotten=drop_forgotten),
        ["model down"] * 3,
    )
    for is_before_erasure, sent in ((False, [0, 1]), (True, [1])):
        log = log_of(stage, down, 2)
        log.is_before_erasure = is_before_erasure
        log.drain()
        assert log.take(Topic.DRIFT) == sent
    with pytest.raises(ExceptionGroup) as failure:
        log_of(stage, down, 2, answer_without_lm=False).drain()
    assert failure.group_contains(LmUnavailableError)


def test_a_stage_that_fails_ends_the_loop_and_commits_nothing():
    log = log_of(Stage(Topic.SAID, int, lambda batch, worker: 1 / 0), (), 1)
    with pytest.raises(ExceptionGroup) as failure:
        log.drain()
    assert (failure.group_contains(ZeroDivisionError), log.commits) == (True, [])

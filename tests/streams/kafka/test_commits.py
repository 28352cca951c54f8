import asyncio

from tidemem.streams.kafka.worker.commits import Commits


def test_batches_that_come_fast_share_a_commit_and_nothing_stays_gathered():
    asked = []

    async def commit(offsets):
        asked.append(offsets)

    async def work():
        commits = Commits(commit)
        running = asyncio.create_task(commits.run())
        for offsets in ({"a": 1}, {"b": 1}, {"a": 2}):
            commits.soon(offsets)
        while not asked:
            await asyncio.sleep(0.01)
        commits.soon({"a": 3})
        await commits.now({"b": 2})
        await commits.now({})
        running.cancel()

    asyncio.run(work())
    assert asked == [{"a": 2, "b": 1}, {"a": 3, "b": 2}]

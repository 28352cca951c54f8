"""Break three workers and their broker again and again, and check that each event counts once.

    .venv/bin/python benchmarks/soak.py [--faults 200] [--seed 0]

Events flow throughout, some of them twice. The seed fixes the faults, their victims and the events,
but not the instant at which each fault strikes. Now and then a user is forgotten as one does.
Workers use the tests' encoder, hold few users in memory, and write checkpoints often.
"""

import argparse
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from broker import Broker, free_port
from builders import TOPICS, event, shelf
from live import PATIENCE_SECONDS, Stack

from tidemem.schemas.messages import Erasure
from tidemem.schemas.tables import ERASER, user_hash
from tidemem.streams.stage import Topic

KINDS = {"kill": 5, "freeze": 5, "wiped disk": 4, "rebalance": 4, "broker restart": 2}  # weights
WORKERS, USERS, ITEMS_PER_TOPIC = 3, 2000, 30
EVENTS_AT_ONCE, PAUSE_SECONDS = 4, 0.2
FORGET_EVERY = 10  # faults


class Soak:
    def __init__(self, broker, stack, seed):
        self.broker, self.stack = broker, stack
        self.faults, self.traffic = random.Random(seed), random.Random(seed + 1)
        self.minutes, self.forgotten = itertools.count(), set()
        stack.create_topics().produce(Topic.ITEMS, shelf(each=ITEMS_PER_TOPIC))
        self.running = [self.start() for _ in range(WORKERS)]
        stack.runtime.await_workers(WORKERS)

    def start(self, data=None):
        return self.stack.start("--linger=0.5", data=data, CRAMPED="1", AN_HOUR="30")

    def strike(self, kind):
        victim = self.running[at := self.faults.randrange(WORKERS)]
        if kind == "broker restart":
            self.broker.kill()
            self.broker.start()
            self.flow_until(lambda: all(w.get("/ready").status == 200 for w in self.running))
        elif kind == "freeze":
            victim.process.send_signal(signal.SIGSTOP)
            self.flow_until(lambda: self.workers() == (WORKERS - 1, True))
            self.flow_for(self.faults.uniform(0, 3))
            victim.process.send_signal(signal.SIGCONT)
        else:
            victim.process.send_signal(signal.SIGTERM if kind == "rebalance" else signal.SIGKILL)
            if (code := victim.exit_code()) != (0 if kind == "rebalance" else -signal.SIGKILL):
                sys.exit(f"a worker exited with {code}:\n{victim.log}")
            if kind == "wiped disk":
                shutil.rmtree(victim.data)
            self.running[at] = self.start(victim.data)
            self.flow_until(lambda: "Loaded" in self.running[at].log)
        # The next fault may come while the workers are still recovering from this one.
        self.flow_until(lambda: self.workers() == (WORKERS, True))
        self.flow_for(self.faults.uniform(0, 4))

    def forget(self):
        self.stack.run(self.stack.cluster.barrier((Topic.INTERACTIONS, Topic.INTERACTIONS_BY_USER)))
        user, until = self.faults.choice(self.stack.sent)["user_id"], time.time()
        self.forgotten.add(user)
        self.stack.sent = [row for row in self.stack.sent if row["user_id"] != user]
        self.stack.runtime.send(Topic.ERASURES, ERASER, Erasure(user_hash(user), until, user))
        self.stack.runtime.flush()

    def workers(self):
        return self.stack.run(self.stack.cluster.workers())

    def flow_for(self, seconds):
        end = time.monotonic() + seconds
        self.flow_until(lambda: time.monotonic() > end)

    def flow_until(self, holds):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            rows = [row for row in self.events() if row["user_id"] not in self.forgotten]
            self.stack.send(rows + self.stack.sent[-50:][:1])
            for worker in self.running:
                if worker.process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(
                        "\n".join(["a worker ended, or hung:", *(w.log for w in self.running)])
                    )
            if holds():
                return
            time.sleep(PAUSE_SECONDS)

    def events(self):
        for _ in range(EVENTS_AT_ONCE):
            user = int(USERS * self.traffic.random() ** 2)
            topic = TOPICS[(user + (self.traffic.random() < 0.3)) % len(TOPICS)]
            item = f"{topic}{self.traffic.randrange(ITEMS_PER_TOPIC)}"
            yield event(f"u{user}", item, next(self.minutes) / 1440)

    def verify(self):
        self.stack.deadline = time.monotonic() + 2 * PATIENCE_SECONDS
        tables = self.stack.verify()
        held = [worker.partitions[0] for worker in self.running]
        for worker in self.running:  # all at once, so that no partition moves
            worker.process.kill()
        for worker, partitions in zip(self.running, held, strict=True):
            worker.exit_code()
            self.stack.verify_disk(worker, partitions)
        if tracebacks := [worker.log for worker in self.stack.workers if "Traceback" in worker.log]:
            sys.exit(tracebacks[0])
        return len(tables["events"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    flags, began = parser.parse_args(), time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="tidemem-soak-") as folder,
        Broker(Path(folder), free_port()) as broker,
        Stack(broker.address, Path(folder)) as stack,
    ):
        soak = Soak(broker, stack, flags.seed)
        kinds = soak.faults.choices(list(KINDS), list(KINDS.values()), k=flags.faults)
        soak.flow_for(5)
        for at, kind in enumerate(kinds, 1):
            print(f"{time.monotonic() - began:5.0f} s: fault {at}, {kind}", file=sys.stderr)
            if at % FORGET_EVERY == 0:
                soak.forget()
            soak.strike(kind)
        events = soak.verify()
        stack.workers.clear()  # so that their logs are not shown
    print(
        f"{flags.faults} faults ({dict(Counter(kinds))}) and {len(soak.forgotten)} erasures in "
        f"{(time.monotonic() - began) / 60:.0f} min: each of {events:,} events counts once"
    )


if __name__ == "__main__":
    main()
